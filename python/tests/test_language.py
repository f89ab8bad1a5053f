"""What makes a kernel feel like Python: its names, `assert`, `print` and profiles."""

import re
from pathlib import Path

import numpy as np
import pytest

import tilex
from tilex import language


def test_the_module_has_every_name_with_a_docstring(root):
    table = (root / "xir/src/front/builtins.rs").read_text()
    names = {*re.findall(r'"(\w+)" => ', table)}
    assert len(names) > 50
    for name in names - {"range"} | {*tilex._signature.DTYPE_NAMES, "Out", "InOut", "Const"}:
        assert name in language.__all__ and getattr(language, name).__doc__, name


def test_outside_a_kernel_pythons_names_stay_and_the_others_say_so():
    assert (language.sum([1, 2]), language.max(1, 2), language.bool(3)) == (3, 2, True)
    with pytest.raises(TypeError, match="`exp`.*inside a kernel"):
        language.exp(1.0)


def test_an_assert_gives_its_message():
    kernel = tilex.compile("""
        def k(x: T[N], y: Out[T[N]]):
            assert N % 2 == 0, "pairs, please"
            for i in parallel(N):
                assert x[i] >= 0, "100% {not} negative"
                y[i] = x[i]
    """)
    with pytest.raises(ValueError, match="pairs, please"):
        kernel(np.ones(3))
    with pytest.raises(ValueError, match=re.escape("100% {not} negative")):
        kernel(np.array([1, -1]))


@pytest.mark.parametrize("backend", ["interp", "llvm"])
def test_only_the_interpreter_prints(capsys, backend):
    source = """
        def k(x: T[R, N], y: Out[T[R]]):
            for r in parallel(R):
                print("row", r, x[r], x.shape, T)
                y[r] = sum(x[r])
    """
    assert tilex.compile(source, backend=backend)(np.array([[1, 2], [3, 4]])).tolist() == [3, 7]
    lines = ["row 0 [1, 2] (2, 2) i64", "row 1 [3, 4] (2, 2) i64"]
    assert capsys.readouterr().out.splitlines() == (lines if backend == "interp" else [])


@pytest.mark.parametrize("variable", ["PERF_BUILDID_DIR", "TILEX_PERF_MAP", "UNRELATED"])
def test_perf_is_told_the_names_of_kernels(run_python, monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    process = run_python("""
        import os, numpy, tilex
        tilex.ops.softmax(numpy.ones(3))
        print(os.getpid())
    """)
    listing = Path(f"/tmp/perf-{process.strip()}.map")
    assert listing.exists() == (variable != "UNRELATED")
    if listing.exists():
        text = listing.read_text()
        listing.unlink()
        assert re.fullmatch(r"([0-9a-f]+ [0-9a-f]+ .*softmax.*\n)+", text)
