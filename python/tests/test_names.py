"""A Python kernel means what its module means, whatever has become of the file."""

import ast
import functools
import importlib.util
import itertools
import linecache
import math
import pickle
import sys
import textwrap

import numpy as np
import pytest
import torch

import tilex

x = np.array([1, 2, 4], np.float32)
numbers = itertools.count()


def kernel_text(body, name="k", decorator="@tilex.kernel"):
    return f'{decorator}\ndef {name}(x: "T[N]", y: "Out[T[N]]"):\n    y[...] = {body}\n'


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes a module and imports it. `module.edit` changes its file."""

    def load(name, text):
        path = tmp_path / f"{name}.py"
        path.write_text("import math, tilex\n" + text)
        spec = importlib.util.spec_from_file_location(name, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, name, module)
        spec.loader.exec_module(module)
        module.path = path
        module.edit = lambda old, new: path.write_text(path.read_text().replace(old, new, 1))
        return module

    return load


class Notebook(dict):
    """Runs cells as IPython does: a statement at a time, with the text in `linecache`."""

    def __init__(self, **names):
        super().__init__(__name__="__main__", tilex=tilex, **names)

    def run(self, text):
        file, text = f"<cell {next(numbers)}>", textwrap.dedent(text)
        linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
        for statement in ast.parse(text).body:
            exec(compile(ast.Module([statement], []), file, "exec"), self)
        return self.get("k")


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.edit("def above", kernel_text("x * 100", "other") + "\n\ndef above"),
        lambda m: (m.edit("v * 2", "v * 200"), m.edit("v + 1", "v - 10"), m.edit("(x))", "(-x))")),
        lambda m: m.edit("by=3", "by=30"),
        lambda m: m.edit("def above", "def ( above"),
        lambda m: m.path.write_text(""),
        lambda m: m.path.unlink(),
    ],
)
def test_a_kernel_runs_what_was_imported(load, change):
    above, below = "def above(v): return v * 2\n", "def below(v, by=3): return (v + 1) * by\n"
    module = load("edited", above + kernel_text("below(above(x))") + below)
    change(module)
    assert module.k(x).tolist() == [9, 15, 27]


@pytest.mark.parametrize(
    "old, new", [("v * by", "v + by"), ("by=2", "by=20"), ("T[N]", "T[M]"), ("def f", "def gg")]
)
def test_a_helper_that_was_edited_before_it_was_read(load, old, new):
    text = 'def f(v: "T[N]", by=2): return v * by\n'
    helpers = load("helpers", text + "def same(v): return v + math.pi\n")
    helpers.edit(old, new)
    helpers.edit("def ", "# Every line moves.\n\ndef ")
    module = load("moved", "import helpers\n" + kernel_text("helpers.same(x)"))
    assert np.allclose(module.k(x), x + math.pi)
    with pytest.raises(tilex.Error, match="helpers.py has changed since it was imported, and `f`"):
        load("changed", "import helpers\n" + kernel_text("helpers.f(x)"))


WIDE = "def f(v):\n    t: f64 = v\n    return (t + 1e-9) - t\n"


def is_wide(helper):
    y = Notebook(helper=helper).run(kernel_text("helper(x)"))(x)
    assert np.allclose(y, 1e-9, atol=1e-15) or not y.any()
    return y.all()


def test_a_local_annotation_is_the_one_that_was_imported(tmp_path, monkeypatch):
    path, refusal = tmp_path / "annotated.py", "may have changed since `f` was imported"
    path.write_text(WIDE)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("annotated")
    first = module.f
    path.write_text(WIDE.replace("f64", "f32") + "\n")
    with pytest.raises(tilex.Error, match=refusal):
        is_wide(first)
    assert not is_wide(importlib.reload(module).f)
    with pytest.raises(tilex.Error, match=refusal):
        is_wide(first)
    path.write_text(WIDE + "\n\n")
    assert not is_wide(module.f)
    assert is_wide(importlib.reload(module).f)


def test_a_local_annotation_outside_the_import_system(load):
    module = load("below", kernel_text("f(x)") + WIDE)
    module.edit("f64", "f32")
    assert np.allclose(module.k(x), 1e-9, atol=1e-15)
    cells = Notebook()
    cells.run(WIDE)
    assert is_wide(cells["f"])
    unread = load("unread", WIDE)
    unread.edit("f64", "f32")
    with pytest.raises(tilex.Error, match=r"write a cast, such as `t = f64\(v\)`"):
        is_wide(unread.f)


def test_a_number_in_another_module_is_read_at_the_def(load):
    settings = load("settings", "BY = 2\n")
    module = load("user", "import settings\n" + kernel_text("x * settings.BY"))
    settings.BY = 3
    assert module.k(x).tolist() == [2, 4, 8]


@pytest.mark.parametrize(
    "body, names",
    [
        ("log(x)", {"log": np.log2}),
        ("log(x)", {"log": math.log10}),
        ("exp(x)", {"exp": functools.partial(np.power, 2)}),
        ("exp(x)", {"exp": torch.exp2}),
        ("sigmoid(x)", {"sigmoid": torch.nn.functional.hardsigmoid}),
        ("tanh(x)", {"tanh": torch.nn.Hardtanh()}),
        ("sin(x)", {"sin": functools.cache(lambda v: v)}),
        ("erf(x)", {"erf": tilex.ops.gelu}),
        ("x + max(x)", {"max": min}),
        ("f32(x)", {"f32": np.float16}),
        ("zeros(N, f32)", {"f32": torch.float64}),
    ],
)
def test_a_name_that_means_something_else_is_refused(body, names):
    phrase = f"uses `{next(iter(names))}`, which Python has bound to"
    with pytest.raises(tilex.Error, match=phrase):
        Notebook(**names).run(kernel_text(body))
    notebook = Notebook()
    kernel = notebook.run(kernel_text(body))
    kernel.explain()
    notebook.update(names)
    with pytest.raises(tilex.Error, match=phrase):
        kernel(x)


def test_a_default_that_means_something_else_is_refused():
    notebook = Notebook(log=np.log2)
    notebook.run("def apply(v, f=log): return f(v)")
    with pytest.raises(tilex.Error, match="uses `log`, which Python has bound to `log2`"):
        notebook.run(kernel_text("apply(x)"))


def test_a_namesake_keeps_the_meaning_of_the_language():
    names = dict(log=np.log, exp=torch.exp, sqrt=math.sqrt, abs=np.abs, f32=np.float32, mean=0.5)
    notebook = Notebook(sigmoid=torch.nn.functional.sigmoid, **names)
    kernel = notebook.run(kernel_text("f32(sqrt(abs(log(exp(x))))) + sigmoid(0) + mean(x)"))
    assert np.allclose(kernel(x), np.sqrt(x) + 0.5 + x.mean())
    for _ in range(2):
        notebook.run(kernel_text("tanh(x)", "tanh"))
        assert np.allclose(notebook["tanh"](x), np.tanh(x))


@pytest.mark.parametrize("was_called", [False, True])
def test_a_helper_that_is_defined_again_takes_effect(was_called):
    notebook = Notebook()
    notebook.run("def inner(v): return v * 2\ndef helper(v): return inner(v) + 1")
    kernel = notebook.run(kernel_text("abs(helper(x))"))
    assert not was_called or kernel(x).tolist() == [3, 5, 9]
    for cell, expected in [
        ("def inner(v): return v * 3", [4, 7, 13]),
        ("BY = -5\ndef helper(v): return v * BY", [5, 10, 20]),
        ("def abs(v): return v", [-5, -10, -20]),
        ("helper = inner", [3, 6, 12]),
        ("del helper\nabs = 0", [3, 6, 12]),
    ]:
        notebook.run(cell)
        assert pickle.loads(pickle.dumps(kernel))(x).tolist() == kernel(x).tolist() == expected


def test_a_helper_of_a_reloaded_module_takes_effect(load):
    helpers = load("helpers", "def f(v): return v * 2\n")
    kernel = load("user", "import helpers\n" + kernel_text("helpers.f(x)")).k
    assert kernel(x).tolist() == [2, 4, 8]
    helpers.edit("v * 2", "v * 20")
    helpers.__spec__.loader.exec_module(helpers)
    assert kernel(x).tolist() == [20, 40, 80]


def test_a_helper_whose_code_is_replaced_takes_effect():
    notebook = Notebook()
    kernel = notebook.run("def f(v): return v * 2\n" + kernel_text("f(x)"))
    assert kernel(x).tolist() == [2, 4, 8]
    notebook.run("old = f\ndef f(v): return v * 3\nold.__code__, f = f.__code__, old")
    assert kernel(x).tolist() == [3, 6, 12]


def test_each_trip_of_a_loop_makes_its_own_kernel():
    notebook = Notebook(kernels=[])
    notebook.run("""
        def twice(v): return v * 2
        def thrice(v): return v * 3
        for f, by in ((twice, 1), (thrice, 10)):
            def g(v): return v * by

            @tilex.kernel
            def k(x: "T[N]", y: "Out[T[N]]"):
                y[...] = g(f(x))

            kernels.append(k)
    """)
    assert [kernel(x).tolist() for kernel in notebook["kernels"]] == [[2, 4, 8], [30, 60, 120]]
