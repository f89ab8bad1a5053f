"""Gives the results of element-wise operators eager's strides.

torch's tracing guesses them, and errs where operands overlap themselves, need a cast, or disagree on the order
of their axes. Eager's choice depends only on how sizes and strides compare. So the operator runs on miniatures
of its operands, a few elements along each axis, and the traced result takes the order of axes that comes out.
"""

from __future__ import annotations

import contextvars
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dispatch.python import no_python_dispatcher
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

# This leaves room for another stride between two that follow each other without a gap.
LEAST_LENGTH = 3
is_within = contextvars.ContextVar("is_within", default=False)


def numbers(sizes: Sequence[Any]) -> list[Any]:
    """As they are in the traced call, and `None` where the data decide."""
    return [each.node.hint if isinstance(each, torch.SymInt) else each for each in sizes]


def is_plain(tensor: Any) -> bool:
    if tensor.device.type != "cpu" or tensor.layout != torch.strided:
        return False
    return all(numbers(tensor.shape)) and None not in numbers(tensor.stride())


def dense_strides(shape: Sequence[Any], outwards: Sequence[int]) -> list[Any]:
    steps = itertools.accumulate((shape[axis] for axis in outwards), operator.mul, initial=1)
    return [stride for _, stride in sorted(zip(outwards, steps, strict=False))]


def is_row_major(tensor: Any) -> bool:
    shape = numbers(tensor.shape)
    return numbers(tensor.stride()) == dense_strides(shape, range(len(shape))[::-1])


def miniature(tensor: Any, lengths: Mapping[int, int]) -> Any:
    """Its strides keep their order, their ties and zeros, and whether they leave gaps."""
    shape, strides = numbers(tensor.shape), numbers(tensor.stride())
    small, ends, reach = {0: 0}, {1: 1}, 1
    for stride, length in sorted(zip(strides, shape, strict=True)):
        least = max(small.values()) + 1
        small.setdefault(stride, max(ends.get(stride, least + (least in ends.values())), least))
        ends.setdefault(stride * length, small[stride] * lengths[length])
        reach += small[stride] * (lengths[length] - 1)
    ones = torch.ones(reach, dtype=tensor.dtype, device="cpu")
    return ones.as_strided([lengths[n] for n in shape], [small[by] for by in strides])


def eagers_result(overload: Any, arguments: Any, tensors: list[Any]) -> Any:
    """On miniatures, or `None` if ATen lacks the operator for these dtypes."""
    others = sorted({n for each in tensors for n in numbers(each.shape)} - {1})
    lengths = {1: 1} | {n: min(n, LEAST_LENGTH + at) for at, n in enumerate(others)}

    def shrink(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return miniature(value, lengths)
        return {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}.get(type(value), value)

    with _disable_current_modes(), no_python_dispatcher():
        positional, named = tree_map(shrink, arguments)
        try:
            return overload(*positional, **named)
        except RuntimeError:
            return None


def laid_out_like(model: Any, result: Any) -> Any:
    order = sorted(range(model.dim()), key=lambda axis: (model.stride(axis), model.shape[axis]))
    shape, traced = numbers(result.shape), numbers(result.stride())
    # A cast keeps any stride on an axis of length 1, and so does its trace.
    keeps_units = [*model.stride()] != dense_strides(model.shape, order)
    axes = zip(shape, traced, dense_strides(shape, order), strict=True)
    if all(own == wanted or length == 1 and keeps_units for length, own, wanted in axes):
        return result
    strides = dense_strides(result.shape, order)
    return torch.ops.aten.copy(result.new_empty_strided(result.shape, strides), result)


def as_in_eager(overload: Any, spelling: Callable[..., Any] | None) -> Callable[..., Any]:
    """A decomposition of `overload`, which goes on to `spelling` if there is one."""

    def decomposition(*positional: Any, **named: Any) -> Any:
        tensors = [it for it in tree_leaves((positional, named)) if isinstance(it, torch.Tensor)]
        if is_within.get() or not all(map(is_plain, tensors)) or all(map(is_row_major, tensors)):
            return spelling(*positional, **named) if spelling else NotImplemented
        token = is_within.set(True)
        try:
            result = overload(*positional, **named)
        finally:
            is_within.reset(token)
        model = eagers_result(overload, (positional, named), tensors)
        return result if model is None else laid_out_like(model, result)

    return decomposition


def is_elementwise(overload: Any) -> bool:
    if not isinstance(overload, torch._ops.OpOverload) or overload._schema.is_mutable:
        return False
    results = overload._schema.returns
    is_new = len(results) == 1 and results[0].alias_info is None
    return is_new and (
        torch.Tag.pointwise in overload.tags or overload is torch.ops.aten._to_copy.default
    )


def corrected(table: Mapping[Any, Any]) -> dict[Any, Any]:
    """`table` of decompositions, with one for each element-wise operator."""
    overloads = filter(is_elementwise, torch._decomp.decomposition_table)
    return {**table, **{each: as_in_eager(each, table.get(each)) for each in overloads}}
