"""The Python that the README, the manual and `examples/` show."""

import re
import subprocess
import sys

import pytest


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/tutorial.md"])
def test_the_manual(root, run_python, page):
    blocks = re.findall(r"```python\n(.*?)```", (root / page).read_text(), re.DOTALL)
    code = "\n".join(block for block in blocks if not re.match(r"# \S+\.tile", block))
    shown = re.findall(r"(?m)^print\(.*  # (.*)$", code)
    printed = run_python(code).splitlines()
    assert shown and all(line in printed for line in shown)


def test_the_tutorial_passes_ruff_and_pyright_as_they_come(root, tmp_path):
    (code,) = re.findall(
        r"```python\n(# draw\.py.*?)```", (root / "docs/tutorial.md").read_text(), re.DOTALL
    )

    def complaints(*command):
        done = subprocess.run(
            [sys.executable, "-m", *command], cwd=tmp_path, capture_output=True, text=True
        )
        return done.stdout + done.stderr if done.returncode else ""

    (tmp_path / "draw.py").write_text(code)
    assert not complaints("ruff", "check", "draw.py")
    # One run takes seconds, so it also has a file with a mistake.
    (tmp_path / "typo.py").write_text(code.replace("cumsum", "cumsun"))
    errors = re.findall(r".*error: .*", complaints("pyright", "--pythonpath", sys.executable))
    assert len(errors) == 1 and re.search("typo.py.*cumsun", errors[0]), errors


def test_the_language_model_on_a_tiny_llama(root, tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed

    set_seed(0)
    sizes = dict(hidden_size=48, intermediate_size=80, num_attention_heads=4, num_key_value_heads=2)
    config = LlamaConfig(vocab_size=50, num_hidden_layers=2, initializer_range=0.5, **sizes)
    LlamaForCausalLM(config).save_pretrained(tmp_path)
    words = Tokenizer(models.WordLevel({str(number): number for number in range(50)}, "0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    template = "{{ messages[0].content }}"
    PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template).save_pretrained(
        tmp_path
    )

    script = [sys.executable, root / "examples/python/language_model.py", "--rounds", "1"]
    done = subprocess.run([*script, "--model", tmp_path, "--prompt", "3 1 4"], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert b"the same 64 tokens" in done.stdout
