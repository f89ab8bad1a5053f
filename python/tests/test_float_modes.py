"""The caller's rounding mode changes no result."""

import contextlib
import ctypes
import ctypes.util
import platform

import numpy as np
import pytest

import tilex

# Upward, downward and towards zero.
MODES = [0x800, 0x400, 0xC00] if platform.machine() == "x86_64" else [1 << 22, 2 << 22, 3 << 22]

SCALE = """
THIRD = 1 / 3
def scale(x: T[N], y: Out[T[N]], a: f32, b: f32 = 0.7):
    y[...] = x * a + b * THIRD + 0.1
"""


@contextlib.contextmanager
def rounding(mode):
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    assert libm.fesetround(mode) == 0
    try:
        yield
    finally:
        libm.fesetround(0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mode", MODES)
def test_numbers_are_read_and_rounded_to_nearest(mode, dtype):
    x, a = np.linspace(-3, 3, 37, dtype=dtype), [0.3, 0.1, 2**24 + 1]
    texts = [str(each) for each in a]

    def results():
        bound = [tilex.compile(SCALE, set={"a": each})(x) for each in texts + a]
        return [y.tobytes() for y in bound + [tilex.compile(SCALE)(x, each) for each in a]]

    with rounding(mode):
        found = results()
    assert found == results()
    assert found[:3] == found[3:6] == found[6:]
