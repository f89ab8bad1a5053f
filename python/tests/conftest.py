import os
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
IS_FULL = os.environ.get("TILEX_TEST_FULL", "0") != "0"

# The tests must neither touch your cache nor pass because of what is in it.
os.environ.update(TILEX_CACHE_DIR="off", TILEX_CALIBRATION="off", TILEX_SPECIALISE_AFTER="off")
os.environ.pop("TILEX_NUM_THREADS", None)


@pytest.fixture(scope="session", autouse=True)
def entry_points(tmp_path_factory):
    """Gives the working tree those that installing it would, here and in new processes."""
    folder = tmp_path_factory.mktemp("installed")
    (information := folder / "tilex-0.dist-info").mkdir()
    (information / "METADATA").write_text("Name: tilex\nVersion: 0\n")
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = [
        f"[{group}]\n{name} = {value}\n"
        for group in groups
        for name, value in groups[group].items()
    ]
    (information / "entry_points.txt").write_text("".join(lines))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        yield


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def run_python(tmp_path):
    """Runs a script in a new process, and gives what it printed."""

    def run(code, *arguments):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(code))
        command = [sys.executable, script, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
