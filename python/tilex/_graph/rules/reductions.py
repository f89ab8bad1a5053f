"""Reductions, norms, scans, sorting and pooling."""

from __future__ import annotations

import itertools

import torch

from .. import nodes
from ..layout import Shape, count
from ..nodes import Kind, Rule, Unsupported
from ..writer import Operation, Tile, wide

SPELLINGS = {"amax": "max", "amin": "min"}


def axes_of(op: Operation, rank: int) -> tuple[int, ...]:
    dims = op["dim"] if isinstance(op["dim"], list | tuple | None) else [op["dim"]]
    if rank == 0 or dims == [] and op.name in ("any", "all"):
        raise Unsupported("it reduces no axis")
    return tuple(sorted({axis % rank for axis in dims or range(rank)}))


def kept(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(1 if axis in axes else length for axis, length in enumerate(shape))


def reduction(op: Operation) -> Tile:
    name = SPELLINGS.get(op.name, op.name)
    if op["other"] is not None:
        raise Unsupported("it is the element-wise overload")
    dtype = {"any": torch.bool, "all": torch.bool}.get(
        name, op.dtype if name in ("sum", "mean", "prod") else None
    )
    x = op.tensor(op["self"], dtype)
    axes, name = axes_of(op, len(x.shape)), f"arg{name}" if op.pick else name
    if name.startswith("arg") and op["dim"] is None:
        return op.result(f"{name}({x})", ())
    return op.result(
        f"{name}({x}, axis={axes[0] if len(axes) == 1 else axes}, keepdims={bool(op['keepdim'])})"
    )


def centred(op: Operation, x: Tile, axes: tuple[int, ...]) -> tuple[Tile, Tile]:
    """The mean, and the distances from it. A second pass takes out the error of the first."""
    let, shape, over = op.writer.let, kept(x.shape, axes), f"axis={axes}, keepdims=True"
    rough = let(f"mean({x}, {over})", shape)
    distances = let(f"{x} - {rough}", x.shape)
    error = let(f"mean({distances}, {over})", shape)
    return let(f"where(isfinite({rough}), {rough} + {error}, {rough})", shape), let(
        f"{distances} - {error}", x.shape
    )


def variance(op: Operation) -> Tile:
    # A deviation may fit in f32 where its square does not.
    root = "sqrt" * op.name.startswith("std")
    x = op.tensor(op["self"], torch.float64 if root else wide(op.dtype))
    axes = axes_of(op, len(x.shape))
    mean, distances = centred(op, x, axes)
    if op.pick:
        return op.writer.reshaped(op.result(mean.name, mean.shape), mean.shape, op.shape)
    correction = op.number(1 if op["correction"] is None else op["correction"], wide(op.dtype))
    freedom = (
        f"maximum({op.writer.length(count([x.shape[axis] for axis in axes]))} - {correction}, 0)"
    )
    return op.result(
        f"{root}(sum({distances} * {distances}, axis={axes}, keepdims={bool(op['keepdim'])}) / {freedom})"
    )


def layer_norm(op: Operation) -> Tile:
    own, normalised = nodes.shape(op["input"]), len(op["normalized_shape"])
    dtype, let = wide(nodes.fake(op["input"]).dtype), op.writer.let
    shape = (*own[:-normalised], count(own[-normalised:]))
    mean, distances = centred(op, op.tensor(op["input"], dtype, shape), (len(shape) - 1,))
    scale = let(
        f"rsqrt(mean({distances} * {distances}, axis=-1, keepdims=True) + {op.number(op['eps'], dtype)})",
        mean.shape,
    )
    if op.pick:
        return op.writer.reshaped(
            op.result((mean, scale)[op.pick - 1].name, mean.shape), mean.shape, op.shape
        )
    result = let(f"{distances} * {scale}", shape)
    for key, sign in (("weight", "*"), ("bias", "+")):
        if op[key] is not None:
            result = let(f"{result} {sign} {op.tensor(op[key], dtype, shape[-1:])}", shape)
    return op.writer.reshaped(op.result(result.name, shape), shape, own)


def softmax(op: Operation) -> Tile:
    axis, x, let = op.axis(), op.tensor(op["self"], wide(op.dtype)), op.writer.let
    over, shape = f"axis={axis}, keepdims=True", kept(x.shape, (axis,))
    top = let(f"max({x}, {over})", shape)
    shifted = let(f"{x} - {top}", x.shape)
    powers = let(f"exp({shifted})", x.shape)
    total = let(f"sum({powers}, {over})", shape)
    if op.name == "_log_softmax":
        return op.result(f"{shifted} - log({total})")
    shares = f"{powers} * (1 / {total})"
    return op.result(f"where({top} == -inf, 0, {shares})" if op.name == "_safe_softmax" else shares)


def scan(op: Operation) -> Tile:
    axis = op.axis()
    return op.result(f"{op.name}({op.tensor(op['self'], op.dtype)}, axis={axis})")


def order(op: Operation) -> Tile:
    axis, x = op.axis(), op.tensor(op["self"])
    if op.name == "topk":
        k = op.writer.length(op.shape[axis])
        return op.result(f"topk({x}, {k}, axis={axis}, largest={op['largest']})[{op.pick}]")
    return op.result(f"{'arg' * op.pick}sort({x}, axis={axis}, descending={op['descending']})")


def pool(op: Operation) -> Tile:
    def pair(key: str, usual: list[int]) -> list[int]:
        return [*(op[key] or usual)] * (2 // len(op[key] or usual))

    window, is_mean = pair("kernel_size", []), op.name == "avg_pool2d"
    strides, padding, dilation = pair("stride", window), pair("padding", [0]), pair("dilation", [1])
    if op.pick or op["ceil_mode"] or not op.dtype.is_floating_point:
        raise Unsupported("it gives positions, rounds its size up, or pools integers")
    if is_mean and any(padding) and not op["count_include_pad"]:
        raise Unsupported("its windows differ in size")
    x, writer = op.tensor(op["self"]), op.writer
    if any(padding):
        widths = ((0, 0),) * (len(x.shape) - 2) + tuple((each, each) for each in padding)
        x = writer.let(f"pad({x}, {widths}, value={0 if is_mean else '-inf'})", x.shape)
    total = None
    for tap in itertools.product(*map(range, window)):
        starts = [at * gap for at, gap in zip(tap, dilation, strict=True)]
        slices = [
            f"{start}:{start} + {writer.length((n - 1) * step + 1)}:{step}"
            for start, n, step in zip(starts, op.shape[-2:], strides, strict=True)
        ]
        part = f"reshape({x}[..., {', '.join(slices)}], {writer.lengths(op.shape)})"
        total = writer.let(
            part
            if total is None
            else f"{total} + {part}"
            if is_mean
            else f"maximum({total}, {part})",
            op.shape,
        )
    return op.result(
        f"{total} / {op['divisor_override'] or count(window)}" if is_mean else str(total)
    )


PLAIN = "sum mean prod amax amin max min any all argmax argmin"
RULES = {
    **dict.fromkeys(PLAIN.split(), Rule(Kind.REDUCTION, reduction)),
    **dict.fromkeys(("var", "var_mean", "std", "std_mean"), Rule(Kind.REDUCTION, variance)),
    **dict.fromkeys(("_softmax", "_log_softmax", "_safe_softmax"), Rule(Kind.REDUCTION, softmax)),
    **dict.fromkeys(("cumsum", "cumprod"), Rule(Kind.LAST, scan)),
    **dict.fromkeys(("sort", "topk"), Rule(Kind.LAST, order)),
    **dict.fromkeys(
        ("max_pool2d_with_indices", "avg_pool2d"), Rule(Kind.LAST, pool, stored=("self",))
    ),
    "native_layer_norm": Rule(Kind.REDUCTION, layer_norm),
}
