import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# The tests must neither touch your cache nor pass because of what is in it.
os.environ.update(TILEX_CACHE_DIR="off", TILEX_CALIBRATION="off", TILEX_SPECIALISE_AFTER="off")
os.environ.pop("TILEX_NUM_THREADS", None)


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
