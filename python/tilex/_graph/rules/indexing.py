"""Lookups, scatters, and operators that join or pad tensors."""

from __future__ import annotations

from typing import Any

import torch

from .. import nodes
from ..layout import Shape, count, padded
from ..nodes import Kind, Rule, Unsupported
from ..writer import Operation, Tile, along


def positions(op: Operation, index: Any, shape: Shape | None = None) -> Tile:
    """For an operator that refuses a negative position, which the language counts from the end."""
    tile = op.tensor(index, shape=shape)
    op.writer.lines.append(f'assert all({tile} >= 0), "an index is negative"')
    return tile


def flat_positions(op: Operation, index: Any) -> Tile:
    return positions(op, index, (count(nodes.shape(index)),))


def select(op: Operation) -> Tile:
    table, axis, index = (
        (op["weight"], 0, op["indices"])
        if op.name == "embedding"
        else (op["self"], op.axis(), op["index"])
    )
    x, at = op.tensor(table), flat_positions(op, index)
    shape = x.shape[:axis] + at.shape + x.shape[axis + 1 :]
    return op.writer.reshaped(op.result(f"gather({x}, {at}, axis={axis})", shape), shape, op.shape)


def gather(op: Operation) -> Tile:
    axis = op.axis()
    index = positions(op, op["index"], padded(op.shape, 1))
    return op.writer.reshaped(
        op.result(f"gather({op.tensor(op['self'])}, {index}, axis={axis})", index.shape),
        index.shape,
        op.shape,
    )


def advanced(op: Operation) -> tuple[Tile, Tile, int, Shape]:
    """For tensors as subscripts: the operand with their axes merged, positions along that axis, the axis, and
    the shape of the subscripts."""
    writer, own = op.writer, nodes.shape(op["self"])
    axes = [axis for axis, index in enumerate(op["indices"]) if index is not None]
    indices = [op["indices"][axis] for axis in axes]
    if axes[-1] - axes[0] >= len(axes) or any(
        nodes.fake(each).dtype.itemsize == 1 for each in indices
    ):
        raise Unsupported("its subscripts are masks, or are not neighbours")
    rank = max(len(nodes.shape(each)) for each in indices)
    columns = zip(*(padded(nodes.shape(each), rank) for each in indices), strict=True)
    shape = tuple(next((n for n in lengths if n != 1), 1) for lengths in columns)
    total = None
    for axis, index in zip(axes, indices, strict=True):
        at, n = op.tensor(index, torch.int64), writer.length(own[axis])
        if len(axes) > 1:
            writer.lines.append(
                f'assert all((-{n} <= {at}) & ({at} < {n})), "an index is out of range"'
            )
            wrapped = f"where({at} < 0, {at} + {n}, {at})"
            at = writer.let(wrapped if total is None else f"{total} * {n} + {wrapped}", shape)
        total = at
    flat = writer.let(f"reshape({total}, {writer.lengths((count(shape),))})", (count(shape),))
    merged = (*own[: axes[0]], count(own[axes[0] : axes[-1] + 1]), *own[axes[-1] + 1 :])
    return op.tensor(op["self"], shape=merged), flat, axes[0], shape


def index(op: Operation) -> Tile:
    x, at, axis, _ = advanced(op)
    shape = x.shape[:axis] + at.shape + x.shape[axis + 1 :]
    return op.writer.reshaped(op.result(f"gather({x}, {at}, axis={axis})", shape), shape, op.shape)


def scattered(op: Operation, x: Tile, at: Tile, updates: object, axis: int, adds: bool) -> Tile:
    if adds and op.dtype == torch.bool:
        raise Unsupported("it adds bools")
    text = f"scatter({x}, {at}, {updates}, axis={axis}{', reduce=' + repr('sum') if adds else ''})"
    return op.writer.reshaped(op.result(text, x.shape), x.shape, op.shape)


def index_put(op: Operation) -> Tile:
    mask, values = op["indices"][0], op["values"]
    if (
        len(op["indices"]) == 1
        and nodes.fake(mask).dtype == torch.bool
        and count(nodes.shape(values)) == 1
        and not op["accumulate"]
    ):
        own = nodes.shape(mask)
        chosen = op.tensor(mask, shape=own + (1,) * (len(op.shape) - len(own)))
        return op.result(
            f"where({chosen}, {op.tensor(values, op.dtype, ())}, {op.tensor(op['self'])})"
        )
    x, at, axis, shape = advanced(op)
    spread, flat = (x.shape[:axis] + each + x.shape[axis + 1 :] for each in (shape, at.shape))
    own = nodes.shape(op["values"])
    values = op.tensor(op["values"], op.dtype, own[max(len(own) - len(spread), 0) :])
    updates = op.writer.whole(op.writer.reshaped(values, spread, flat), flat)
    return scattered(op, x, at, updates, axis, op["accumulate"])


def index_add(op: Operation) -> Tile:
    axis, x, at = op.axis(), op.tensor(op["self"]), flat_positions(op, op["index"])
    updates = op.tensor(op["source"], shape=x.shape[:axis] + at.shape + x.shape[axis + 1 :])
    if op["alpha"] not in (1, None):
        updates = op.result(f"{updates} * {op.number(op['alpha'], op.dtype)}", updates.shape)
    return scattered(op, x, at, updates, axis, op.name == "index_add")


def scatter(op: Operation) -> Tile:
    axis, at = op.axis(), positions(op, op["index"])
    if op["reduce"] or not at.shape or op["src"] is not None and nodes.shape(op["src"]) != at.shape:
        raise Unsupported("it has `reduce`, or its index and its updates differ in shape")
    updates = op.number(op["value"], op.dtype) if op["src"] is None else op.tensor(op["src"])
    return scattered(op, op.tensor(op["self"]), at, updates, axis, op.name == "scatter_add")


def replace_part(op: Operation) -> Tile:
    axis, x, writer = op.axis(), op.tensor(op["self"]), op.writer
    if op.name == "select_scatter":
        start, step, own = op.size(op["index"]), 1, nodes.shape(op["src"])
        part = op.tensor(op["src"], op.dtype, (*own[:axis], 1, *own[axis:]))
    else:
        start, step, part = op.size(op["start"] or 0), op["step"], op.tensor(op["src"], op.dtype)
    length = op.shape[axis]
    if not isinstance(start, int) or step != 1 or start < 0 and not isinstance(length, int):
        result = writer.let(x.name, op.shape)
        subscript = op.integer(op["index"]) if op.name == "select_scatter" else op.slice()
        writer.lines.append(f"{result}{along(axis, subscript)} = {op.tensor(op['src'], op.dtype)}")
        return result
    # A concatenation is written piece by piece, on all threads.
    start = start if start >= 0 else max(start + length, 0)
    end = start + part.shape[axis]
    before, after = (
        f"{x}{along(axis, each)}" for each in (f":{writer.length(start)}", f"{writer.length(end)}:")
    )
    pieces = [before] * (start != 0) + [part.name] + [after] * (end != length)
    return op.result(
        f"reshape(concatenate(({', '.join(pieces)},), axis={axis}), {writer.lengths(op.shape)})"
    )


def cat(op: Operation) -> Tile:
    tiles = [op.tensor(each, op.dtype).name for each in op["tensors"]]
    return op.result(f"concatenate(({', '.join(tiles)},), axis={op['dim']})")


def pad(op: Operation) -> Tile:
    widths = [op.size(each) for each in op["pad"]]
    if not all(isinstance(each, int) and each >= 0 for each in widths):
        raise Unsupported("a width is negative, or an open dim decides it")
    pairs = [*zip(widths[::2], widths[1::2], strict=True)] + [(0, 0)] * (
        len(op.shape) - len(widths) // 2
    )
    return op.result(
        f"pad({op.tensor(op['self'])}, {tuple(pairs[::-1])}, value={op.number(op['value'], op.dtype)})"
    )


def flip(op: Operation) -> Tile:
    rank = len(op.shape)
    steps = [
        "::-1" if axis in op["dims"] or axis - rank in op["dims"] else ":" for axis in range(rank)
    ]
    return op.result(f"{op.tensor(op['self'])}[{', '.join(steps) or '...'}]")


RULES = {
    "embedding": Rule(Kind.LOOKUP, select, stored=("weight",)),
    "index_select": Rule(Kind.LOOKUP, select, stored=("self",)),
    "gather": Rule(Kind.LOOKUP, gather, stored=("self",)),
    **dict.fromkeys(("index", "_unsafe_index"), Rule(Kind.LOOKUP, index, stored=("self",))),
    **dict.fromkeys(("index_put", "_unsafe_index_put"), Rule(Kind.LAST, index_put)),
    **dict.fromkeys(("index_add", "index_copy"), Rule(Kind.LAST, index_add)),
    **dict.fromkeys(("scatter", "scatter_add"), Rule(Kind.LAST, scatter)),
    **dict.fromkeys(("slice_scatter", "select_scatter"), Rule(Kind.LAST, replace_part)),
    "cat": Rule(Kind.JOIN, cat),
    "constant_pad_nd": Rule(Kind.JOIN, pad),
    "flip": Rule(Kind.JOIN, flip, stored=("self",)),
}
