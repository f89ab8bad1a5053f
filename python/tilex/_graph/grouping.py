"""Describes a segment to the planner, which decides what fuses and where values lie."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torch.fx import Node

from .. import _native
from . import nodes
from .layout import count, typical, without_units
from .nodes import Kind, Rule


class Group(NamedTuple):
    """The nodes of one kernel, from the one that it stores back to the first."""

    members: list[Node]
    # Why that one is stored, and in which buffer unless it is an output.
    reason: str
    buffer: int | None


def reads(node: Node, rule: Rule) -> Iterator[tuple[str, Node]]:
    for key, operand in nodes.tensors(node):
        if key not in rule.unread:
            yield key, operand


def views(node: Node, rule: Rule, key: str, operand: Node) -> Iterator[str]:
    """As `planner/src/graph` names them."""
    if key in rule.stored:
        yield "memory"
    if rule.kind is Kind.POINTWISE and count(nodes.shape(operand)) != count(nodes.shape(node)):
        yield "broadcast"
    while nodes.is_view(operand):
        name, inner = nodes.name(operand), nodes.viewed(operand)
        if name not in nodes.RESHAPES:
            yield "index_map" if name in nodes.INDEX_MAPS else "memory"
        elif without_units(nodes.shape(operand)) != without_units(nodes.shape(inner)):
            yield "reshape"
        operand = inner


def groups(
    segment: Sequence[Node], outputs: Collection[Node], rules: Mapping[Node, Rule]
) -> list[Group]:
    """In the order in which they run."""
    numbers = {node: at for at, node in enumerate(segment)}

    def described(node: Node) -> dict[str, Any]:
        rule, place = rules[node], nodes.place(node)
        operands = [
            {"source": numbers.get(nodes.base(each)), "views": [*views(node, rule, key, each)]}
            for key, each in reads(node, rule)
        ]
        return {
            "kind": rule.kind,
            "operands": operands,
            "is_output": node in outputs,
            "dtype": str(place.dtype),
            "extent": typical(place.extent),
        }

    planned = _native.plan_graph(json.dumps([*map(described, segment)]))
    return [Group([segment[at] for at in members], why, home) for members, why, home in planned]
