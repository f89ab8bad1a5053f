"""Cuts a graph into segments that run natively, with the operators left to ATen between them."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from .. import _errors
from .._kernel import Kernel, Recipe, shared
from .._operator import KERNELS
from .._shapes import NAMES
from . import grouping, nodes
from .layout import HINTS, count, size, symbols
from .nodes import Kind, Rule, Unsupported
from .rules import RULES
from .rules.calls import REGISTERED
from .writer import Writer

DTYPES = {dtype for dtype in NAMES if dtype.itemsize > 1 or not dtype.is_floating_point}
MOST_AXES = 7
# These run on the host, and touch no elements.
WEIGHTLESS = {
    "as_strided",
    "aten::view.dtype",
    "_assert_async",
    "_assert_scalar",
    "_assert_tensor_metadata",
    "_local_scalar_dense",
    "sym_constrain_range_for_size",
}


class Step(NamedTuple):
    kernel: Kernel
    arguments: dict[str, Any]
    group: grouping.Group


class Segment(NamedTuple):
    nodes: list[Node]
    # Those that something outside it uses.
    outputs: list[Node]
    steps: list[Step]


class Cut:
    def __init__(self, module: GraphModule, threads: int) -> None:
        self.graph, self.threads = module.graph, threads
        # For each open dim: an input that gives it, and the question to ask if that is a tensor.
        self.dims: dict[Any, tuple[Node, Any, tuple[int, ...]]] = {}
        HINTS.set({})
        for node in self.graph.find_nodes(op="placeholder"):
            self.learn_dims(node)
        self.sees_storage = any(
            nodes.name(node).startswith("as_strided") for node in self.graph.nodes
        )
        # Why each operator is left to ATen.
        self.refused: dict[Node, str] = {}
        for node in self.graph.nodes:
            if self.computes(node) and (reason := self.objection(node)):
                self.refused.setdefault(nodes.source(node), reason)
        known = -1
        while known < len(self.refused):
            known = len(self.refused)
            self.rules = {
                node: self.rule(node) for node in self.graph.nodes if self.is_native(node)
            }
            self.order = [*self.in_order()]

    def learn_dims(self, node: Node) -> None:
        value, aten = nodes.fake(node), torch.ops.aten
        found: list[tuple[Any, Any, tuple[int, ...]]] = [(value, None, ())]
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            for question, answers in (
                (aten.sym_size.int, value.shape),
                (aten.sym_stride.int, value.stride()),
            ):
                found += [(each, question, (axis,)) for axis, each in enumerate(answers)]
        for each, question, axis in found:
            if isinstance(each, torch.SymInt) and each.node.expr.is_Symbol and each.node.has_hint():
                self.dims.setdefault(each.node.expr, (node, question, axis))
                HINTS.get()[each.node.expr] = each.node.hint

    def computes(self, node: Node) -> bool:
        if node.op != "call_function" or nodes.is_view(node) or nodes.is_number(node):
            return False
        return nodes.name(node) not in WEIGHTLESS and nodes.source(node).op == "call_function"

    def rule(self, node: Node) -> Rule:
        return REGISTERED if nodes.name(node) in KERNELS else RULES[nodes.name(node)]

    def is_native(self, node: Node) -> bool:
        return (
            self.computes(node) and nodes.source(node) not in self.refused and nodes.is_tensor(node)
        )

    def objection(self, node: Node) -> str | None:
        if nodes.name(node) not in RULES and nodes.name(node) not in KERNELS:
            return "tilex has no kernel for it"
        if not nodes.is_tensor(node):
            return None if isinstance(nodes.fake(node), list | tuple) else "it gives no tensor"
        used = [node, *nodes.source(node).all_input_nodes]
        for each in used + [nodes.base(each) for each in used]:
            value = nodes.fake(each)
            sizes = [size(value)] if isinstance(value, torch.SymInt) else []
            if isinstance(value, torch.Tensor):
                if value.device.type != "cpu" or value.layout != torch.strided:
                    return f"a tensor is on {value.device}, with the layout {value.layout}"
                if value.dtype not in DTYPES or value.dim() > MOST_AXES or value.is_neg():
                    return f"a tensor is {value.dtype} with {value.dim()} axes"
                if count(nodes.shape(each)) == 0:
                    return "a tensor has no elements"
                place = nodes.place(each)
                sizes = [*place.shape, *place.strides, place.offset]
            elif value is None:
                return "nothing is known of an argument"
            if not symbols(sizes) <= self.dims.keys():
                return "a size depends on the data"
        own = nodes.place(node)
        if own.without_repeats() != own:
            return "its result repeats elements"
        is_part = own.extent != count(own.shape) or size(nodes.fake(node).storage_offset()) != 0
        return "its result is part of a larger storage" if is_part and self.sees_storage else None

    def in_order(self) -> Iterator[Node | Segment]:
        """The segments, and the nodes that run on the host. A segment ends where such a node needs it."""
        runs: list[Node | list[Node]] = []
        segment: list[Node] = []
        # What comes of the open segment, and what the host or a later segment needs of any.
        pending: set[Node] = set()
        outputs: set[Node] = set()

        def need(node: Node) -> None:
            if nodes.is_view(node) or nodes.is_number(node):
                for each in node.all_input_nodes:
                    need(each)
            outputs.add(node)

        for node in self.graph.nodes:
            is_pending = any(each in pending for each in node.all_input_nodes)
            if node in self.rules:
                segment.append(node)
                pending.add(node)
                for _, operand in grouping.reads(node, self.rules[node]):
                    if nodes.base(operand) not in pending:
                        outputs.add(nodes.base(operand))
            elif nodes.is_view(node) or nodes.is_number(node):
                pending.update([node] * is_pending)
            elif not self.computes(node) or nodes.source(node) in self.refused:
                if nodes.name(node) == "_assert_tensor_metadata":
                    continue
                if is_pending:
                    runs.append(segment)
                    segment, pending = [], set()
                runs.append(node)
                for each in node.all_input_nodes:
                    need(each)
        for run in runs:
            if isinstance(run, Node):
                yield run
            elif own := [node for node in run if node in outputs]:
                steps = map(self.step, grouping.groups(run, set(own), self.rules))
                yield Segment(run, own, [step for step in steps if step])

    def step(self, group: grouping.Group) -> Step | None:
        root = group.members[0]
        try:
            if self.rules[root].kind is Kind.CALL:
                recipe, arguments = self.rules[root].write(root)
            else:
                code, arguments = Writer(dict.fromkeys(group.members), self.rules).kernel(root)
                recipe = Recipe("<graph>", code)
            return Step(
                shared(recipe._replace(threads=recipe.threads or self.threads)), arguments, group
            )
        except Unsupported as refusal:
            self.refused[nodes.source(refusal.node or root)] = str(refusal)
        except _errors.Error as error:
            self.refused[nodes.source(root)] = f"its kernel was refused: {error}"
        return None


def rebuilt(module: GraphModule, cut: Cut, replay: Any) -> GraphModule:
    """The graph with a call for each segment, which `replay` makes. Views that the host needs stay its own, so
    they alias as in eager."""
    graph, copies = torch.fx.Graph(), dict[Node, Node]()

    def copy(node: Node) -> Node:
        if node not in copies:
            copies[node] = graph.node_copy(node, copy)
        return copies[node]

    for each in cut.order:
        if isinstance(each, Node):
            copy(each)
            continue
        run, dims, inputs = replay(each)
        sizes = []
        for node, question, axis in (cut.dims[dim] for dim in dims):
            sizes.append(
                graph.call_function(question, (copy(node), *axis)) if question else copy(node)
            )
        results = graph.call_function(run, (sizes, [*map(copy, inputs)]))
        for number, output in enumerate(each.outputs):
            copies[output] = graph.call_function(operator.getitem, (results, number))
    return GraphModule(module, graph)
