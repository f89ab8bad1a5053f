"""`@tilex.kernel`: what it gathers, and where its diagnostics point."""

from __future__ import annotations

import functools
import math
import re
from pathlib import Path

import helpers_elsewhere
import numpy as np
import pytest
from helpers_elsewhere import shifted as renamed
from numpy import full, inf

import tilex

EPS = np.float32(0.25)
# A name in an annotation is a dim, whatever the module holds.
N = 1000
SHIFT = 1
x = np.array([1, 2, 3], np.float32)


def square(v, power=2):
    return v**power


@tilex.kernel
def everything(x: T[N], y: Out[T[N]], eps: f32 = EPS):
    """Uses all that a module can give."""
    y[...] = renamed(square(x)) + later(x) + eps + N + full(N, math.pi) + maximum(-inf, 0)


def later(v):
    return -v * LATER


LATER = 2


def test_helpers_and_constants():
    assert np.allclose(everything(x), x**2 + 10 - 2 * x + 0.25 + 3 + math.pi)
    assert everything.__name__ == "everything" and everything.__doc__.startswith("Uses all")


def test_a_closure_is_read_when_the_kernel_is_defined():
    kernels = []
    for factor in (2, 3):
        offset = factor * 10

        @tilex.kernel(backend="cranelift", threads=1)
        def scaled(x: "f32[N]", y: "Out[f32[N]]", plus: "f32" = offset):
            y[...] = x * factor + plus  # noqa: B023

        kernels.append(scaled)
    assert [kernel(x).tolist() for kernel in kernels] == [[22, 24, 26], [33, 36, 39]]


def test_each_function_keeps_its_own_meanings():
    def doubled(function):
        @functools.wraps(function)
        def wrapper(v):
            return 2 * function(v)

        return wrapper

    @doubled
    def exp(v):
        return v / N + SHIFT

    scalers = []
    for factor in (2, 5):

        def scale(v, by=-factor * 2):
            return v * by

        scalers.append(scale)
    first, second = scalers

    @tilex.kernel
    def mixed(x: T[N], y: Out[T[4, N]]):
        math_e = 7
        y[0] = exp(x)
        y[1] = helpers_elsewhere.grown(x) + renamed(x)
        y[2] = first(x) + second(x)
        y[3] = math_e + math.e + N

    assert np.allclose(mixed(x), [exp(x), np.exp(x) + x + 10, -14 * x, [10 + math.e] * 3])


def pointed_at(call):
    """The text from where the error points, to the end of that line."""
    with pytest.raises(tilex.Error) as raised:
        call()
    file, line, column = re.search(r"--> (.*):(\d+):(\d+)", str(raised.value)).groups()
    text = Path(file).read_text().splitlines()[int(line) - 1]
    assert re.search(rf"(?m)^{line} \| +{re.escape(text.strip()[:8])}", str(raised.value))
    return text[int(column) - 1 :]


def test_diagnostics_point_into_the_python_file():
    @tilex.kernel
    def misspelt(x: T[N], y: Out[T[N]]):
        y[...] = x + expp(x)

    @tilex.kernel
    def far(x: T[N], y: Out[T[N]]):
        y[...] = helpers_elsewhere.broken(x)

    @tilex.kernel
    def past(x: T[N], y: Out[T[N]], at: i64):
        y[...] = x[at]

    def define():
        @tilex.kernel
        def endless(y: Out[f32[N]]):
            while True:
                pass

    assert pointed_at(lambda: misspelt(x)) == "expp(x)"
    assert pointed_at(lambda: far(x)) == "nothing"
    assert pointed_at(lambda: past(x, 3)) in ("x[at]", "at]")
    assert pointed_at(define) == "while True:"


def test_what_cannot_be_gathered():
    def outer_array(y: Out[f32[N]]):
        y[...] = x

    unsaved = {}
    exec("def k(y): pass", unsaved)
    for phrase, function in [
        ("reads the array `x`", outer_array),
        ("keeps no source", unsaved["k"]),
        ("plain `def`", lambda y: y),
        ("takes a function", "def k(y): pass"),
    ]:
        with pytest.raises(tilex.Error, match=phrase):
            tilex.kernel(function)
