"""How arguments reach parameters, and outputs come back."""

import inspect
import json
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import tilex

SCALE = """
    def scale(x: T[*R, N], y: Out[T[*R, N]], by: f32 = 2.0):
        "Multiply by a number."
        y[...] = x * by
"""
scale = tilex.compile(SCALE)
x = np.arange(6, dtype=np.float32).reshape(2, 3)


def refused(kind, phrase):
    return pytest.raises(kind, match=phrase, check=lambda error: isinstance(error, tilex.Error))


def test_outputs_are_allocated_or_passed():
    assert np.array_equal(scale(x), x * 2) and scale(x).dtype == np.float32
    assert np.array_equal(scale(x, 3), scale(by=3.0, x=x))
    assert np.array_equal(scale(x, None, out=None), x * 2)
    for keywords in (lambda y: {"y": y}, lambda y: {"out": y}, lambda y: {"out": (y,)}):
        y = np.full_like(x, np.nan)
        assert scale(x, **keywords(y)) is y and np.array_equal(y, x * 2)


def test_several_outputs_and_a_dim_by_keyword():
    weight, expert = tilex.ops.route_topk(x, K=2)
    assert expert.tolist() == [[2, 1], [2, 1]] and expert.dtype == np.int32
    again = np.empty_like(weight)
    found = tilex.ops.route_topk(x, out=(again, None))
    assert found[0] is again and np.array_equal(again, weight) and np.array_equal(found[1], expert)


def test_inout_tensors_are_updated_and_not_returned():
    double = tilex.compile("def double(x: InOut[f32[R, N]]): x += x")
    y = x.copy()
    assert double(y) is None and np.array_equal(y, x * 2)


def test_a_parameter_may_be_called_out():
    kernel = tilex.compile("def k(out: f32[R, N], y: Out[f32[R, N]]): y[...] = out + 1")
    assert np.array_equal(kernel(out=x), x + 1)


def test_a_parameter_may_be_called_self():
    kernel = tilex.compile("def k(self: f32[R, N], y: Out[f32[R, N]]): y[...] = self + 1")
    assert np.array_equal(kernel(self=x), x + 1) and kernel.explain(self=x) == kernel.explain(x)


def test_scalars_of_any_library():
    for by in (np.float32(3), np.int64(3), np.array(3.0), 3):
        assert np.array_equal(scale(x, by), x * 3)
    assert scale(x, 2**70)[0, 1] == 2.0**70


def test_mistakes_in_a_call():
    y = np.empty_like(x)
    for kind, phrase, call in [
        (TypeError, "needs an argument for `x", lambda: scale()),
        (TypeError, "outputs go by keyword", lambda: scale(x, 2, y)),
        (TypeError, "`x` was passed twice", lambda: scale(x, x=x)),
        (TypeError, "`y` was passed twice", lambda: scale(x, y=y, out=y)),
        (TypeError, "`out` holds 2", lambda: scale(x, out=(y, y))),
        (TypeError, "no parameter or dim called `bye`", lambda: scale(x, bye=x)),
        (TypeError, "not a `list`", lambda: scale([1.0])),
        (TypeError, "`by` takes a number", lambda: scale(x, x)),
        (TypeError, "got a word", lambda: scale(x, "2")),
        (TypeError, "f64", lambda: scale(x, out=y.astype(np.float64))),
        (ValueError, "`y`", lambda: scale(x, out=y[:1])),
        (ValueError, "8", lambda: scale(np.ones([1] * 9, np.float32))),
        (IndexError, "index 6 at position 1", lambda: tilex.ops.take(x, np.array([0, 6]))),
        (MemoryError, "allocate|limit", lambda: scale(np.broadcast_to(x[0], (1 << 45, 3)))),
    ]:
        with refused(kind, phrase):
            call()
    divide = tilex.compile("def k(a: i64[N], y: Out[i64[N]]): y[...] = 1 // a")
    with refused(ZeroDivisionError, "by zero"):
        divide(np.array([1, 0]))


def test_sources(tmp_path):
    path = tmp_path / "two kernels.tile"
    text = "def a(x: f32[R, N], y: Out[f32[R, N]]):\r\n  y[...] = x + 1\r\n"
    path.write_text("\ufeff" + text + text.replace("def a", "def b").replace("1", "2"))
    for kernel in (tilex.compile(path, "b"), tilex.compile(f"{path}:b")):
        assert np.array_equal(kernel(x), x + 2)
    assert np.array_equal(tilex.compile("softmax")(x), tilex.ops.softmax(x))
    for kind, phrase, source in [
        (ValueError, "a, b", path),
        (OSError, "missing.tile", "missing.tile"),
        (ValueError, "softmax", "sofmax"),
        (ValueError, "<source>:1", "def k(:"),
        (TypeError, "tilex.kernel", len),
    ]:
        with refused(kind, phrase):
            tilex.compile(source)
    with refused(ValueError, "leave `name` out"):
        tilex.compile("rmsnorm", "layernorm")
    with refused(TypeError, "tilex.compile"):
        tilex.Kernel(SCALE)


def test_options(tmp_path):
    (tmp_path / "k.tile").write_text(textwrap.dedent(SCALE))
    command = [sys.executable, "-m", "tilex", "plan", tmp_path / "k.tile", "--json"]
    report = subprocess.run([*command, "--plan", "width=2"], capture_output=True, check=True).stdout
    (tmp_path / "plan.json").write_bytes(report)
    assert json.loads(report)["plan"]
    for options in [
        {"backend": "cranelift"},
        {"backend": "interp"},
        {"plan": "distribution=program,layout=soa", "threads": 1},
        {"plan": tmp_path / "plan.json"},
        {"set": {"N": 3, "T": "f32"}},
    ]:
        assert np.array_equal(tilex.compile(SCALE, **options)(x), x * 2)
    assert "width 2" in tilex.compile(SCALE, plan=tmp_path / "plan.json").explain()
    for phrase, options in [
        ("cranelift", {"backend": "gcc"}),
        ("width", {"plan": "width=3"}),
        ("threads", {"threads": -1}),
        ("`M`", {"set": {"M": 3}}),
        ("none.json", {"plan": "none.json"}),
    ]:
        with refused(tilex.Error, phrase):
            tilex.compile(SCALE, **options)


def test_a_kernel_describes_itself():
    assert (scale.__name__, scale.__doc__) == ("scale", "Multiply by a number.")
    assert list(inspect.signature(scale).parameters) == ["x", "by", "y", "out"]
    assert "y: Out[T[*R, N]]" in repr(scale)
    assert "scale" in scale.explain() and tilex.explain(scale, x.T) == scale.explain(x.T)
    assert scale.explain(x) != scale.explain(x.astype(np.float64))


def test_the_stubs_match_the_library(root):
    stubs = {"__name__": "tilex.ops", "__package__": "tilex"}
    text = (root / "python/tilex/ops.pyi").read_text()
    exec(text.replace(", type_check_only", "").replace("@type_check_only", ""), stubs)
    assert sorted(stubs["__annotations__"]) == dir(tilex.ops)
    for name, stub in stubs["__annotations__"].items():
        shown = inspect.signature(stub.__call__).parameters.values()
        real = inspect.signature(getattr(tilex.ops, name)).parameters.values()
        declared = [(p.name, p.kind, p.default) for p in shown if p.name not in ("self", "K")]
        assert declared == [(p.name, p.kind, p.default) for p in real], name
