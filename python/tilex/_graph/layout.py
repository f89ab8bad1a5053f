"""Sizes that may be formulas, and views of buffers."""

from __future__ import annotations

import contextvars
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

# An int, or a SymPy formula in the graph's open dims.
Size = Any
Shape = tuple[Size, ...]
# The values that the open dims had when the graph was traced.
HINTS = contextvars.ContextVar[dict[Any, int]]("HINTS")


def size(value: Any) -> Size:
    return tidy(value.node.expr if isinstance(value, torch.SymInt) else value)


def tidy(formula: Size) -> Size:
    return formula if isinstance(formula, int) else expanded(formula)


@functools.lru_cache(maxsize=4096)
def expanded(formula: Any) -> Size:
    formula = formula.expand()
    return int(formula) if formula.is_number else formula


def count(shape: Sequence[Size]) -> Size:
    return tidy(math.prod(shape))


def typical(formula: Size) -> int:
    """Its value in the traced call, for where only the order of two sizes matters."""
    return formula if isinstance(formula, int) else int(formula.xreplace(HINTS.get()))


def symbols(sizes: Sequence[Size]) -> set[Any]:
    return {each for size in sizes if not isinstance(size, int) for each in size.free_symbols}


def padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def without_units(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def groups(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The runs of axes that a reshape turns into each other, less those of length 1."""
    rest = [[axis for axis, length in enumerate(shape) if length != 1] for shape in (old, new)]
    while any(rest):
        runs: tuple[list[int], list[int]] = ([], [])
        counts = [1, 1]
        while any(rest) and (not all(runs) or counts[0] != counts[1]):
            side = int(typical(counts[1]) < typical(counts[0]))
            side = side if rest[side] else 1 - side
            runs[side].append(rest[side].pop(0))
            counts[side] = tidy(counts[side] * (old, new)[side][runs[side][-1]])
        yield runs


def narrowed(old: Shape, new: Shape, part: Shape) -> Shape | None:
    """What `part`, which broadcasts to `old`, becomes when that is reshaped to `new`, if any shape can say."""
    part = padded(part, len(old))
    if part == old or old == new:
        return new if part == old else part
    result = list(new)
    for sources, targets in groups(old, new):
        repeated = [part[axis] == 1 for axis in sources]
        if any(repeated) and not all(repeated):
            return None
        for axis in targets if any(repeated) else ():
            result[axis] = 1
    return tuple(result)


class Place(NamedTuple):
    """Elements of the buffer that a node of the graph owns."""

    owner: Any
    dtype: Any
    shape: Shape
    strides: Shape
    offset: Size = 0

    @classmethod
    def of(cls, owner: Any, view: Any, base: Any) -> Place:
        """`view` and `base` are fake tensors, and the second is the owner's."""
        shape, strides = tuple(map(size, view.shape)), tuple(map(size, view.stride()))
        offset = tidy(size(view.storage_offset()) - size(base.storage_offset()))
        return cls(owner, view.dtype, shape, strides, offset)

    @property
    def extent(self) -> Size:
        return tidy(1 + sum((n - 1) * by for n, by in zip(self.shape, self.strides, strict=True)))

    def viewed(self, shape: Shape) -> Place | None:
        """The same elements in another shape, if strides can say that."""
        if shape == self.shape:
            return self
        strides = [1] * len(shape)
        for sources, targets in groups(self.shape, shape):
            if not sources or any(
                self.strides[outer] != tidy(self.strides[inner] * self.shape[inner])
                for outer, inner in itertools.pairwise(sources)
            ):
                return None
            stride = self.strides[sources[-1]]
            for axis in reversed(targets):
                strides[axis], stride = stride, tidy(stride * shape[axis])
        return self._replace(shape=shape, strides=tuple(strides))

    def without_repeats(self) -> Place:
        pairs = zip(self.shape, self.strides, strict=True)
        return self._replace(shape=tuple(1 if stride == 0 else length for length, stride in pairs))
