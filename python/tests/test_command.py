"""The package's `tilex` command, and the files that NumPy writes for it."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

TWO = "def two(x: T[*R], a: Out[T[*R]], b: Out[T[*R]]):\n    a[...] = x\n    b[...] = x\n"


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "two.tile").write_text(TWO)
    return [sys.executable, "-m", "tilex", "run", "two.tile", "-o", "a=a.npy", "-o", "b=b.npy"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_partial_file(command, number):
    np.save("x.npy", np.ones(1 << 19, np.float32))
    os.mkfifo("b.npy")
    before = set(os.listdir())

    # The child would inherit a signal that is ignored here.
    previous = signal.signal(number, signal.SIG_DFL)
    child = subprocess.Popen([*command, "x=x.npy"])
    signal.signal(number, previous)
    # The pipe holds the command while `a.npy` is still under its temporary name.
    with open("b.npy", "rb") as pipe:
        assert pipe.read(1) and len(set(os.listdir()) - before) == 1
        child.send_signal(number)
        assert child.wait() == -number
    assert set(os.listdir()) == before


def test_saving_over_an_input_during_the_run_is_an_error(command):
    np.save("x.npy", np.ones(1 << 19, np.float32))
    os.mkfifo("a.npy")
    os.mkfifo("b.npy")
    child = subprocess.Popen([*command, "x=x.npy"], stderr=subprocess.PIPE, text=True)
    with open("a.npy", "rb"):
        np.save("x.npy", np.zeros(4, np.float32))
        with open("b.npy", "rb"):
            assert "x.npy was changed" in child.communicate()[1]
    assert child.returncode == 1


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_array_of_an_npz_file(command, save):
    wide = np.asfortranarray(np.arange(60_000, dtype=">i4").reshape(200, 300))
    save("all.npz", np.float32(1.5), objects=np.array([{}]), **{"layer/wéight": wide})
    for name, expected in [("arr_0", 1.5), ("layer/wéight", wide)]:
        subprocess.run([*command, f"x=all.npz:{name}"], check=True)
        assert np.array_equal(np.load("a.npy"), expected)


def test_the_package_leaves_signals_alone_and_survives_a_limit_on_files(run_python):
    code = """
        import os, resource, signal
        import numpy as np

        os.environ["TILEX_CACHE_DIR"] = "cache"
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, lambda *_: print("handled"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (512, 512))
        import tilex

        print(tilex.ops.softmax(np.zeros((1, 2), np.float32)))
        signal.raise_signal(signal.SIGTERM)
    """
    assert run_python(code) == "[[0.5 0.5]]\nhandled\n"


def test_a_quick_look_against_a_python_peer_can_leave_the_dims_open(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEX_PEERS", sys.prefix)
    look = "measure softmax --set R=3 --set N=70 --against onnxruntime --open --quick -o out"
    for line in [look, "audit out --replay"]:
        subprocess.run([sys.executable, "-m", "tilex", *line.split()], check=True)
    experiment = json.loads((tmp_path / "out/experiment.json").read_text())
    assert experiment["cases"][0]["arms"][0]["open"] == ["R", "N"]
