"""Runs a segment through the native executor."""

from __future__ import annotations

import math
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node, map_arg
from torch.utils._sympy.printers import PythonPrinter

from .. import _errors, _native
from . import nodes
from .layout import Place, Size, size, symbols
from .segments import Segment
from .writer import Formula

CPU = torch.device("cpu")
# A compilation shows its progress once it has taken so many seconds.
PATIENCE = 1.0


class Replay:
    def __init__(
        self, segment: Segment, is_strict: bool, report: Callable[[Any, str], None] | None
    ) -> None:
        """`report` is given each kernel and its plan, at the first call."""
        self.segment, self.is_strict, self.report, self.is_compiled = (
            segment,
            is_strict,
            report,
            False,
        )
        self.table: dict[Size, int] = {}
        made = {step.group.members[0]: step.group.buffer for step in segment.steps}
        read = (each for step in segment.steps for each in step.arguments.values())
        owners = (each.owner for each in read if isinstance(each, Place))
        self.inputs = [*dict.fromkeys(owner for owner in owners if owner not in made)]
        numbers = {node: at for at, node in enumerate(self.inputs + segment.outputs)}
        # Each buffer's dtype, and the extents of its values.
        self.buffers: dict[int, tuple[Any, set[int]]] = {}
        for node, buffer in made.items():
            if buffer is not None:
                place = nodes.place(node)
                numbers[node] = len(self.inputs) + len(segment.outputs) + buffer
                _, extents = self.buffers.setdefault(buffer, (place.dtype, set()))
                extents.add(self.entry(place.extent))
        self.expected = [self.operand(nodes.place(node)) for node in self.inputs]
        self.outputs = [
            (nodes.fake(node).dtype, *self.operand(nodes.place(node))[1:])
            for node in segment.outputs
        ]

        kernels: dict[Any, int] = {}
        # By their text, in which -0.0 is not 0.
        forms: dict[str, tuple[int, Any]] = {}
        steps = []
        for kernel, arguments, _ in segment.steps:
            given = {key: value for key, value in arguments.items() if value is not None}
            operands = [(key, self.operand(value)) for key, value in given.items()]
            form = kernels.setdefault(kernel, len(kernels)), operands
            number, _ = forms.setdefault(repr(form), (len(forms), form))
            places = (each for each in given.values() if isinstance(each, Place))
            steps.append((number, [numbers[each.owner] for each in places]))
        self.graph = _native.Graph(
            [*kernels], self.expected, [form for _, form in forms.values()], steps
        )
        # ATen may need dims that no kernel does.
        used = [
            nodes.fake(each)
            for node in segment.nodes
            for each in nodes.source(node).all_input_nodes
        ]
        sizes = [size(each) for each in used if isinstance(each, torch.SymInt)]
        sizes += [
            length
            for each in used
            if isinstance(each, torch.Tensor)
            for length in map(size, each.shape)
        ]
        self.dims = sorted(symbols([*self.table, *sizes]), key=str)
        self.sizes = self.evaluator([*self.table])

    def evaluator(self, sizes: Sequence[Size]) -> Callable[..., list[int]]:
        function: Callable[..., list[int]] = sympy.lambdify(
            self.dims,
            [*sizes],
            [{"math": math, "torch": torch}],
            PythonPrinter(),
            docstring_limit=0,
        )
        return function

    def entry(self, size: Size) -> int:
        return self.table.setdefault(size, len(self.table))

    def operand(self, value: Any) -> Any:
        """As `graph.rs` reads it."""
        if isinstance(value, Place):
            layout = ([*map(self.entry, each)] for each in (value.shape, value.strides))
            return self.entry(value.offset), *layout
        return [self.entry(value.size)] if isinstance(value, Formula) else value

    def __call__(self, dims: list[int], inputs: list[Any]) -> list[Any]:
        sizes = self.sizes(*dims)
        pick = sizes.__getitem__
        outputs = [
            torch.empty_strided([*map(pick, shape)], [*map(pick, strides)], dtype=dtype, device=CPU)
            for dtype, shape, strides in self.outputs
        ]
        tensors = inputs + outputs
        tensors += [
            torch.empty(max(map(pick, extents)), dtype=dtype, device=CPU)
            for dtype, extents in self.buffers.values()
        ]
        try:
            end = len(self.segment.steps) if self.is_compiled else 0
            if misfits := self.graph.run(sizes, tensors, 0, end):
                for at in misfits:
                    tensors[at] = laid_out(tensors[at], [*map(pick, self.expected[at][2])])
                self.graph.run(sizes, tensors, 0, end)
            if end == 0:
                self.run_first(sizes, tensors)
            return outputs
        except _errors.Error as error:
            failure = error
        # No input has changed, so ATen can run the same nodes, and raise just what eager would.
        outputs = self.in_aten(dims, inputs)
        if self.is_strict:
            raise failure
        warnings.warn(f"tilex left part of a graph to ATen: {failure}", stacklevel=2)
        return outputs

    def run_first(self, sizes: list[int], tensors: list[Any]) -> None:
        """Stops at each kernel's first call, which compiles it."""
        steps, start, is_shown = self.segment.steps, time.monotonic(), False
        firsts = sorted({step.kernel: at for at, step in reversed([*enumerate(steps)])}.values())
        for done, (first, end) in enumerate(zip(firsts, [*firsts[1:], len(steps)], strict=True)):
            if time.monotonic() - start >= PATIENCE and sys.stderr and sys.stderr.isatty():
                print(
                    f"\rtilex: compiling kernel {done + 1} of {len(firsts)}",
                    end="",
                    file=sys.stderr,
                    flush=True,
                )
                is_shown = True
            if self.report:
                self.report(steps[first].kernel, self.graph.explain(sizes, tensors, first))
            self.graph.run(sizes, tensors, first, end)
        if is_shown:
            print("\r\033[K", end="", file=sys.stderr, flush=True)
        self.is_compiled = True

    def in_aten(self, dims: list[int], inputs: list[Any]) -> list[Any]:
        values = dict(zip(self.inputs, inputs, strict=True))
        own = {each for node in self.segment.nodes for each in (node, nodes.source(node))}

        def value(node: Node) -> Any:
            known = nodes.fake(node)
            if isinstance(known, torch.SymInt | int):
                return self.evaluator([size(known)])(*dims)[0]
            if node not in values and node not in own and not nodes.is_view(node):
                # Only its shape is read.
                return torch.empty(self.evaluator(nodes.shape(node))(*dims), dtype=known.dtype)
            if node not in values:
                values[node] = node.target(
                    *map_arg(node.args, value), **map_arg(node.kwargs, value)
                )
            return values[node]

        for node in self.segment.nodes:
            value(node)
        return [values[node] for node in self.segment.outputs]


def laid_out(tensor: Any, strides: list[int]) -> Any:
    """An operator of ATen may give other strides than it did when it was traced."""
    first = tuple(slice(1) if stride == 0 else slice(None) for stride in strides)
    copy = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=CPU)
    copy[first].copy_(tensor[first])
    return copy
