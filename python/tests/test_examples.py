"""The Python that the README and the manual show."""

import re
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/torch.md", "docs/tutorial.md"]
)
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
