"""Pretrained models compile whole, and a sequence's bits depend on nothing around it."""

import subprocess
import sys

import pytest
import torch
import transformers
from conftest import IS_FULL

import tilex

# Tracing takes most of the time, and the layers are all alike.
LAYERS = {} if IS_FULL else {"num_hidden_layers": 2}
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def inference():
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    torch.compiler.reset()
    torch.set_num_threads(1)
    with torch.no_grad():
        yield
    torch.set_num_threads(threads)


def strictly(function, **options):
    return torch.compile(
        function, backend=tilex.torch.backend, options={"strict": True}, fullgraph=True, **options
    )


def test_minilm():
    model = transformers.AutoModel.from_pretrained(
        "sentence-transformers/all-MiniLM-L6-v2", **LAYERS
    )
    fast, tokens, mask = (
        strictly(model),
        torch.randint(1000, 20000, (3, 40)),
        torch.ones(3, 40).long(),
    )
    mask[1, 13:] = 0
    batch = fast(tokens, mask).last_hidden_state
    torch.testing.assert_close(batch, model(tokens, mask).last_hidden_state, rtol=1e-4, atol=1e-4)
    torch.set_num_threads(2)
    assert torch.equal(fast(tokens[1:2, :13], mask[1:2, :13]).last_hidden_state[0], batch[1, :13])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16][: 1 + IS_FULL])
def test_smollm2(dtype):
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=dtype, **LAYERS)
    fast, tokens = strictly(model), torch.randint(1000, 20000, (3, 20))
    batch = fast(tokens).logits
    error = (batch - model(tokens).logits).norm() / batch.norm()
    assert error < (1e-5 if dtype == torch.float32 else 0.1)

    torch.set_num_threads(2)
    prefill = fast(tokens[1:2, :11])
    assert torch.equal(prefill.logits[0], batch[1, :11])
    for at in range(11, 20):
        # The second step shows that the cache grows, and no later one compiles.
        with torch.compiler.set_stance("fail_on_recompile" if at > 13 else "default"):
            step = fast(tokens[1:2, at : at + 1].clone(), past_key_values=prefill.past_key_values)
        assert torch.equal(step.logits[0, 0], batch[1, at])


def test_generate():
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32, **LAYERS)
    prompt = transformers.AutoTokenizer.from_pretrained(SMOLLM)(
        "A compiler is", return_tensors="pt"
    )
    expected = model.generate(**prompt, max_new_tokens=12, do_sample=False)
    model.forward = strictly(model.forward)
    assert torch.equal(model.generate(**prompt, max_new_tokens=12, do_sample=False), expected)


def test_measure_models(monkeypatch):
    monkeypatch.setenv("TILEX_PEERS", sys.prefix)
    command = [
        sys.executable,
        "-m",
        "tilex",
        "measure",
        "models",
        "--quick",
        "--cases",
        "MiniLM 1x16",
        "--arm",
        "eager",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "| MiniLM 1x16 | tilex |" in done.stdout and "| f32 | eager |" in done.stdout
