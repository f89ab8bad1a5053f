# mypy: disable-error-code="import-not-found"
"""The models of `tilex measure models`, each as a function of tensors."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
VIT = "google/vit-base-patch16-224"
# Decoding takes so many tokens, after a prompt of so many.
STEPS, PROMPT = 64, 16


@dataclass(frozen=True)
class Case:
    name: str
    group: str
    model: str
    shape: tuple[int, ...]
    # "f32", "bf16" or "q8_0".
    weights: str = "f32"

    @property
    def decodes(self) -> bool:
        return self.group == "decode"

    @property
    def peers(self) -> list[str]:
        if self.decodes:
            return ["llama.cpp"]
        return [
            "eager",
            "inductor",
            *(["onnxruntime", "openvino"] if self.weights == "f32" else ["inductor-f32"]),
        ]

    def tokens(self) -> Any:
        return torch.randint(1000, 20000, self.shape, generator=torch.Generator().manual_seed(0))

    def inputs(self) -> tuple[Any, ...]:
        if self.model == VIT:
            return (torch.randn(self.shape, generator=torch.Generator().manual_seed(0)),)
        mask = torch.ones(self.shape, dtype=torch.int64)
        mask[-1, -3:] = 0
        return (self.tokens(), mask) if self.model == MINILM else (self.tokens(),)

    def load(self, weights: str) -> Any:
        kinds = {
            MINILM: "AutoModel",
            SMOLLM: "AutoModelForCausalLM",
            VIT: "AutoModelForImageClassification",
        }
        dtype = torch.bfloat16 if weights == "bf16" else torch.float32
        return (
            getattr(transformers, kinds[self.model]).from_pretrained(self.model, dtype=dtype).eval()
        )


CASES = [
    Case("MiniLM 1x16", "f32", MINILM, (1, 16)),
    Case("MiniLM 8x128", "f32", MINILM, (8, 128)),
    Case("SmolLM2 1x1", "f32", SMOLLM, (1, 1)),
    Case("SmolLM2 1x256", "f32", SMOLLM, (1, 256)),
    Case("ViT 1x224x224", "f32", VIT, (1, 3, 224, 224)),
    Case("SmolLM2 bf16 1x1", "bf16", SMOLLM, (1, 1), "bf16"),
    Case("SmolLM2 bf16 1x256", "bf16", SMOLLM, (1, 256), "bf16"),
    Case("SmolLM2 bf16 decode", "decode", SMOLLM, (1, PROMPT + STEPS), "bf16"),
    Case("SmolLM2 Q8_0 decode", "decode", SMOLLM, (1, PROMPT + STEPS), "q8_0"),
]


class Forward(torch.nn.Module):  # type: ignore[misc]
    """One pass, with one result."""

    def __init__(self, case: Case, weights: str) -> None:
        super().__init__()
        self.model, self.kind = case.load(weights), case.model

    def forward(self, first: Any, mask: Any = None) -> Any:
        if self.kind == MINILM:
            return self.model(first, attention_mask=mask).last_hidden_state
        options = {"use_cache": False, "logits_to_keep": 1} if self.kind == SMOLLM else {}
        return self.model(first, **options).logits


class Quantised(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, linear: Any, operator: Any) -> None:
        import gguf

        super().__init__()
        blocks = gguf.quantize(linear.weight.detach().numpy(), gguf.GGMLQuantizationType.Q8_0)
        self.register_buffer("blocks", torch.from_numpy(blocks))
        self.operator = operator

    def forward(self, x: Any) -> Any:
        return self.operator(x, self.blocks)


def decoder(case: Case, backend: Any) -> Callable[[], Any]:
    """Feeds the same tokens one at a time, with a cache that grows, and gives the last logits."""
    import tilex.torch

    model, tokens = case.load(case.weights), case.tokens()
    prompt = model(tokens[:, :PROMPT]).past_key_values
    if case.weights == "q8_0":
        operator = tilex.torch.register(tilex.ops.linear_q8_0)
        for name, module in [*model.named_modules()]:
            if isinstance(module, torch.nn.Linear):
                model.set_submodule(name, Quantised(module, operator))
    step = torch.compile(model, backend=backend)
    each = [token.view(1, 1).clone() for token in tokens[0, PROMPT:]]

    def decode() -> Any:
        cache = copy.deepcopy(prompt)
        return [step(token, past_key_values=cache).logits for token in each][-1]

    return decode
