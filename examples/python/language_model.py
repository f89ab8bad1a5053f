"""Runs a Llama-style model with five of its operations replaced by tilex's, against eager PyTorch.

Needs torch and transformers. The model is downloaded on first use.
"""

import argparse
import contextlib
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.models.llama import modeling_llama as llama

from tilex import ops

Operations = dict[str, Callable[..., Any]]


def rotate(q: Any, k: Any, cos: Any, sin: Any) -> tuple[Any, Any]:
    # Each table holds its values twice over.
    half = cos.shape[-1] // 2
    c, s = cos[:, None, :, :half], sin[:, None, :, :half]
    return ops.rope(q, c, s), ops.rope(k, c, s)


EAGER: Operations = {
    "norm": llama.LlamaRMSNorm.forward,
    "rotary embedding": llama.apply_rotary_pos_emb,
    "SwiGLU": lambda gate, up: torch.nn.functional.silu(gate) * up,
    "embedding": torch.nn.Embedding.forward,
    "argmax": lambda logits: logits.argmax(-1),
}
TILEX: Operations = {
    "norm": lambda norm, x: ops.rmsnorm(x, norm.weight, norm.variance_epsilon),
    "rotary embedding": rotate,
    "SwiGLU": ops.swiglu,
    "embedding": lambda table, ids: ops.index_select(table.weight, 0, ids[0])[None],
    "argmax": lambda logits: ops.argmax(logits, -1),
}


def timed(operations: Operations, spent: Counter[str]) -> Operations:
    def wrap(name: str) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = time.perf_counter_ns()
            result = operations[name](*arguments)
            spent[name] += time.perf_counter_ns() - start
            return result

        return call

    return {name: wrap(name) for name in operations}


@contextlib.contextmanager
def installed(operations: Operations) -> Iterator[None]:
    def mlp(self: Any, x: Any) -> Any:
        return self.down_proj(operations["SwiGLU"](self.gate_proj(x), self.up_proj(x)))

    with (
        patch.object(llama.LlamaRMSNorm, "forward", operations["norm"]),
        patch.object(llama, "apply_rotary_pos_emb", operations["rotary embedding"]),
        patch.object(llama.LlamaMLP, "forward", mlp),
        patch.object(torch.nn.Embedding, "forward", operations["embedding"]),
    ):
        yield


def generate(model: Any, ids: Any, count: int, plain: Operations) -> tuple[list[int], Counter[str]]:
    """The greedy tokens, and the nanoseconds that went on each operation."""
    spent: Counter[str] = Counter()
    operations, tokens, cache = timed(plain, spent), [], None
    with installed(operations), torch.inference_mode():
        start = time.perf_counter_ns()
        for _ in range(count):
            step = model(ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
            ids, cache = operations["argmax"](step.logits), step.past_key_values
            tokens.append(int(ids))
        whole = time.perf_counter_ns() - start
    spent["all five"] = spent.total()
    # This is torch's work in both runs. It would grow if tilex's idle workers got in its way.
    spent["everything else"] = whole - spent["all five"]
    spent["end to end"] = whole
    return tokens, spent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt", default="Explain in a few sentences why the sky is blue.")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    chat = [{"role": "user", "content": options.prompt}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    ids = tokenizer(prompt, return_tensors="pt").input_ids

    for operations in (EAGER, TILEX):
        generate(model, ids, 2, operations)
    rounds = []
    for _ in range(options.rounds):
        expected, theirs = generate(model, ids, options.tokens, EAGER)
        tokens, ours = generate(model, ids, options.tokens, TILEX)
        if tokens != expected:
            print(f"the tokens differ:\n{expected}\n{tokens}", file=sys.stderr)
            return 1
        rounds.append((theirs, ours))

    print(f"{tokenizer.decode(tokens)}\n\nBoth give the same {len(tokens)} tokens.\n")
    print(f"{'median ms':18}{'eager':>9}{'tilex':>9}{'ratio':>7}")
    for name in [*EAGER, "all five", "everything else", "end to end"]:
        eager, own = (statistics.median(each[side][name] for each in rounds) for side in (0, 1))
        ratio = statistics.median(ours[name] / theirs[name] for theirs, ours in rounds)
        print(f"{name:18}{eager / 1e6:9.1f}{own / 1e6:9.1f}{ratio:7.2f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
