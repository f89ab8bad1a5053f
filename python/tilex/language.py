"""The names of the tile language, for editors and linters: `from tilex.language import *`.

A kernel needs none of them, since tilex reads its source. `T`, `U` and `J` are there as dtype
variables, and the other capitals as dims; declare more dims as `KV = dim()`. Outside a kernel, the
names that Python has too, such as `sum` and `print`, go on being Python's.
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ._notation import Notation, also_python, notation, outside_a_kernel

# fmt: off
__all__ = [  # noqa: RUF022
    "f16", "bf16", "f32", "f64", "f8e4m3", "f8e5m2", "i8", "i16", "i32", "i64", "u8", "u16",
    "u32", "u64", "bool", "Out", "InOut", "Const", "Tile", "dim", "inf", "nan", "T", "U", "J",
    "A", "B", "C", "D", "E", "F", "G", "H", "I", "K", "L", "M", "N", "O", "P", "Q", "R", "S", "V",
    "W", "X", "Y", "Z", "sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2", "log1p", "tanh",
    "sigmoid", "erf", "sin", "cos", "floor", "ceil", "trunc", "sign", "isnan", "isinf",
    "isfinite", "minimum", "maximum", "clamp", "where", "random", "prod", "mean", "argmax",
    "argmin", "zeros", "full", "arange", "gather", "scatter", "repeat", "reshape", "transpose",
    "concatenate", "stack", "pad", "bitcast", "cumsum", "cumprod", "sort", "argsort", "topk",
    "parallel", "abs", "round", "len", "sum", "max", "min", "any", "all", "print",
]
# fmt: on

# No checker can follow shapes or promotion.
Tile = Any
Operand = Any
Axes = int | tuple[int, ...] | None
Shape = Any
inf, nan = math.inf, math.nan


@notation
def f16() -> None:
    """A 16-bit float. Arithmetic on it is in `f32`."""


@notation
def bf16() -> None:
    """A bfloat16. Arithmetic on it is in `f32`."""


@notation
def f32() -> None:
    """A 32-bit float."""


@notation
def f64() -> None:
    """A 64-bit float."""


@notation
def f8e4m3() -> None:
    """An 8-bit float for storage, as `torch.float8_e4m3fn`."""


@notation
def f8e5m2() -> None:
    """An 8-bit float for storage, as `torch.float8_e5m2`."""


@notation
def i8() -> None:
    """A signed integer of 8 bits."""


@notation
def i16() -> None:
    """A signed integer of 16 bits."""


@notation
def i32() -> None:
    """A signed integer of 32 bits."""


@notation
def i64() -> None:
    """A signed integer of 64 bits."""


@notation
def u8() -> None:
    """An unsigned integer of 8 bits."""


@notation
def u16() -> None:
    """An unsigned integer of 16 bits."""


@notation
def u32() -> None:
    """An unsigned integer of 32 bits."""


@notation
def u64() -> None:
    """An unsigned integer of 64 bits."""


@notation
def T() -> None:
    """A dtype variable, which takes its value from the arguments."""


@notation
def U() -> None:
    """A dtype variable, which takes its value from the arguments."""


@notation
def J() -> None:
    """A dtype variable, which takes its value from the arguments."""


@notation
def Out() -> None:
    """A tensor that is written, as in `Out[f32[N]]`. What is left alone is zero."""


@notation
def InOut() -> None:
    """A tensor that is read and written, as in `InOut[f32[N]]`."""


@notation
def Const() -> None:
    """A scalar that is compiled in, as in `Const[i64]` or `Const[bool]`."""


if TYPE_CHECKING:

    @notation
    def bool() -> None:
        """True or false, in one byte."""
else:
    bool = builtins.bool


def dim() -> Any:
    """A name for the length of an axis."""
    return Notation()


A = B = C = D = E = F = G = H = I = K = L = M = dim()
N = O = P = Q = R = S = V = W = X = Y = Z = dim()


def sqrt(x: Operand) -> Tile:
    """The square root."""
    raise outside_a_kernel("sqrt")


def rsqrt(x: Operand) -> Tile:
    """`1 / sqrt(x)`."""
    raise outside_a_kernel("rsqrt")


def exp(x: Operand) -> Tile:
    """`e ** x`."""
    raise outside_a_kernel("exp")


def exp2(x: Operand) -> Tile:
    """`2 ** x`."""
    raise outside_a_kernel("exp2")


def expm1(x: Operand) -> Tile:
    """`exp(x) - 1`, accurate near zero too."""
    raise outside_a_kernel("expm1")


def log(x: Operand) -> Tile:
    """The natural logarithm."""
    raise outside_a_kernel("log")


def log2(x: Operand) -> Tile:
    """The logarithm to base 2."""
    raise outside_a_kernel("log2")


def log1p(x: Operand) -> Tile:
    """`log(1 + x)`, accurate near zero too."""
    raise outside_a_kernel("log1p")


def tanh(x: Operand) -> Tile:
    """The hyperbolic tangent."""
    raise outside_a_kernel("tanh")


def sigmoid(x: Operand) -> Tile:
    """`1 / (1 + exp(-x))`."""
    raise outside_a_kernel("sigmoid")


def erf(x: Operand) -> Tile:
    """The error function."""
    raise outside_a_kernel("erf")


def sin(x: Operand) -> Tile:
    """The sine, of radians."""
    raise outside_a_kernel("sin")


def cos(x: Operand) -> Tile:
    """The cosine, of radians."""
    raise outside_a_kernel("cos")


def floor(x: Operand) -> Tile:
    """Rounds down."""
    raise outside_a_kernel("floor")


def ceil(x: Operand) -> Tile:
    """Rounds up."""
    raise outside_a_kernel("ceil")


def trunc(x: Operand) -> Tile:
    """Rounds towards zero."""
    raise outside_a_kernel("trunc")


def sign(x: Operand) -> Tile:
    """-1, 0 or 1, and NaN for a NaN."""
    raise outside_a_kernel("sign")


def isnan(x: Operand) -> Tile:
    """Where `x` is a NaN."""
    raise outside_a_kernel("isnan")


def isinf(x: Operand) -> Tile:
    """Where `x` is either infinity."""
    raise outside_a_kernel("isinf")


def isfinite(x: Operand) -> Tile:
    """Where `x` is neither infinite nor a NaN."""
    raise outside_a_kernel("isfinite")


def minimum(a: Operand, b: Operand) -> Tile:
    """The lesser of each pair. NaN wins."""
    raise outside_a_kernel("minimum")


def maximum(a: Operand, b: Operand) -> Tile:
    """The greater of each pair. NaN wins."""
    raise outside_a_kernel("maximum")


def clamp(x: Operand, min: Operand | None = None, max: Operand | None = None) -> Tile:
    """`minimum(maximum(x, min), max)`."""
    raise outside_a_kernel("clamp")


def where(condition: Operand, a: Operand, b: Operand) -> Tile:
    """`a` where `condition` holds, and `b` elsewhere."""
    raise outside_a_kernel("where")


def random(seed: Operand, position: Operand) -> Tile:
    """Uniform `f32`s in [0, 1), which the two integers decide."""
    raise outside_a_kernel("random")


def prod(
    x: Operand, axis: Axes = None, keepdims: builtins.bool = False, init: Operand | None = None
) -> Tile:
    """The product."""
    raise outside_a_kernel("prod")


def mean(x: Operand, axis: Axes = None, keepdims: builtins.bool = False) -> Tile:
    """The sum divided by the count."""
    raise outside_a_kernel("mean")


def argmax(x: Operand, axis: int | None = None, keepdims: builtins.bool = False) -> Tile:
    """The position of the first NaN, else of the first maximum."""
    raise outside_a_kernel("argmax")


def argmin(x: Operand, axis: int | None = None, keepdims: builtins.bool = False) -> Tile:
    """The position of the first NaN, else of the first minimum."""
    raise outside_a_kernel("argmin")


def zeros(shape: Shape, dtype: Any = None) -> Tile:
    """A tile of zeros, `f32` by default."""
    raise outside_a_kernel("zeros")


def full(shape: Shape, value: Operand, dtype: Any = None) -> Tile:
    """`value`, broadcast to `shape`."""
    raise outside_a_kernel("full")


def arange(start: Operand, stop: Operand | None = None, step: Operand | None = None) -> Tile:
    """The `i64` values of that `range`."""
    raise outside_a_kernel("arange")


def gather(x: Operand, index: Operand, axis: int | None = None) -> Tile:
    """The elements of `x` at the positions that `index` gives along `axis`."""
    raise outside_a_kernel("gather")


def scatter(
    x: Operand,
    index: Operand,
    src: Operand,
    axis: int | None = None,
    reduce: str | None = None,
    include_self: builtins.bool = True,
) -> Tile:
    """`x`, with each element of `src` put, or combined, where `index` says."""
    raise outside_a_kernel("scatter")


def repeat(
    x: Operand, counts: Operand, axis: int | None = None, output_size: Operand | None = None
) -> Tile:
    """Each position along `axis`, as many times over as `counts` says."""
    raise outside_a_kernel("repeat")


def reshape(x: Operand, shape: Shape) -> Tile:
    """The same elements in another shape, in which one length may be -1."""
    raise outside_a_kernel("reshape")


def transpose(x: Operand, axes: Sequence[int] | None = None) -> Tile:
    """`x` with its axes in this order, by default reversed."""
    raise outside_a_kernel("transpose")


def concatenate(tiles: Sequence[Operand], axis: int = 0) -> Tile:
    """The tiles, one after another along `axis`."""
    raise outside_a_kernel("concatenate")


def stack(tiles: Sequence[Operand], axis: int = 0) -> Tile:
    """The tiles, one after another along a new axis."""
    raise outside_a_kernel("stack")


def pad(x: Operand, widths: Any, value: Operand = 0) -> Tile:
    """`x` within a border of `value`, given a pair `(before, after)` for each axis."""
    raise outside_a_kernel("pad")


def bitcast(x: Operand, dtype: Any) -> Tile:
    """The same bits as `dtype`. Where sizes differ, the last axis is rescaled."""
    raise outside_a_kernel("bitcast")


def cumsum(x: Operand, axis: int | None = None, dtype: Any = None) -> Tile:
    """The running sums."""
    raise outside_a_kernel("cumsum")


def cumprod(x: Operand, axis: int | None = None, dtype: Any = None) -> Tile:
    """The running products."""
    raise outside_a_kernel("cumprod")


def sort(x: Operand, axis: int = -1, descending: builtins.bool = False) -> Tile:
    """The elements in order. Ties keep theirs, and NaN is highest."""
    raise outside_a_kernel("sort")


def argsort(x: Operand, axis: int = -1, descending: builtins.bool = False) -> Tile:
    """The positions that `sort` takes its elements from."""
    raise outside_a_kernel("argsort")


def topk(
    x: Operand, k: Operand, axis: int = -1, largest: builtins.bool = True
) -> tuple[Tile, Tile]:
    """The `k` highest or lowest elements, best first, and their positions."""
    raise outside_a_kernel("topk")


def parallel(*extents: Operand) -> Iterable[Any]:
    """In a `for`: one independent program for each point."""
    raise outside_a_kernel("parallel")


@also_python
def abs(x: Any) -> Any:
    """The magnitude."""
    raise outside_a_kernel("abs")


@also_python
def round(x: Any, *python: Any) -> Any:
    """Rounds to the nearest integer, ties to even."""
    raise outside_a_kernel("round")


@also_python
def len(x: Any) -> Any:
    """The length of the first axis."""
    raise outside_a_kernel("len")


@also_python
def sum(
    x: Any,
    *python: Any,
    axis: Axes = None,
    keepdims: builtins.bool = False,
    init: Operand | None = None,
    **keywords: Any,
) -> Any:
    """The sum."""
    raise outside_a_kernel("sum")


@also_python
def max(
    x: Any,
    *python: Any,
    axis: Axes = None,
    keepdims: builtins.bool = False,
    init: Operand | None = None,
    **keywords: Any,
) -> Any:
    """The greatest element. NaN wins."""
    raise outside_a_kernel("max")


@also_python
def min(
    x: Any,
    *python: Any,
    axis: Axes = None,
    keepdims: builtins.bool = False,
    init: Operand | None = None,
    **keywords: Any,
) -> Any:
    """The least element. NaN wins."""
    raise outside_a_kernel("min")


@also_python
def any(
    x: Any, *python: Any, axis: Axes = None, keepdims: builtins.bool = False, **keywords: Any
) -> Any:
    """Whether some element is true."""
    raise outside_a_kernel("any")


@also_python
def all(
    x: Any, *python: Any, axis: Axes = None, keepdims: builtins.bool = False, **keywords: Any
) -> Any:
    """Whether every element is true."""
    raise outside_a_kernel("all")


@also_python
def print(*values: Any, **keywords: Any) -> Any:
    """Shows its arguments when the kernel runs under the interpreter."""
    raise outside_a_kernel("print")
