"""Decides which values of a segment go to memory between kernels. Within a kernel, the planner decides what fuses.

A value shares the kernel of its users if they all have the same one, and each can take its kind of work.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from torch.fx import Node

from . import nodes
from .layout import count, without_units
from .nodes import Kind, Rule

# This keeps compile time short, and lets equal layers share their kernels.
MOST_MEMBERS = 48
# What the operands of each kind may be. Those of element-wise work inherit from its users.
OPERANDS = {
    Kind.REDUCTION: Kind.POINTWISE | Kind.REDUCTION | Kind.LOOKUP,
    Kind.JOIN: Kind.POINTWISE | Kind.JOIN,
    Kind.PRODUCT: Kind.POINTWISE,
    Kind.LOOKUP: Kind.POINTWISE,
    Kind.LAST: Kind.POINTWISE,
    Kind.CALL: Kind.NONE,
}


def reads(node: Node, rule: Rule) -> Iterator[tuple[str, Node]]:
    for key, operand in nodes.tensors(node):
        if key not in rule.unread:
            yield key, operand


def through_views(operand: Node, allowed: Kind) -> Kind:
    while nodes.is_view(operand):
        name, inner = nodes.name(operand), nodes.viewed(operand)
        if name not in nodes.RESHAPES:
            allowed &= Kind.POINTWISE if name in nodes.INDEX_MAPS else Kind.NONE
        elif without_units(nodes.shape(operand)) != without_units(nodes.shape(inner)):
            allowed &= Kind.POINTWISE | Kind.PRODUCT
        operand = inner
    return allowed


def kernels(
    segment: Sequence[Node], outputs: Collection[Node], rules: Mapping[Node, Rule]
) -> dict[Node, dict[Node, None]]:
    """By the node that each kernel stores, in the order in which they run: its members, last first."""
    members: dict[Node, dict[Node, None]] = {}
    owners: dict[Node, dict[Node, None]] = defaultdict(dict)
    allowed: dict[Node, Kind] = defaultdict(lambda: Kind.ANY)
    for node in reversed(segment):
        rule, users = rules[node], [*owners[node]]
        operands = [*reads(node, rule)]
        # What reads nothing costs less to make again than to load.
        is_shared = len(users) > 1 or any(len(members[user]) >= MOST_MEMBERS for user in users)
        if node in outputs or users and (rule.kind not in allowed[node] or is_shared and operands):
            users, allowed[node], members[node] = [node], Kind.ANY, {}
        for user in users:
            members[user][node] = None
            for key, operand in operands:
                kinds = Kind.NONE if key in rule.stored else OPERANDS.get(rule.kind, allowed[node])
                if rule.kind is Kind.POINTWISE and count(nodes.shape(operand)) != count(
                    nodes.shape(node)
                ):
                    kinds &= Kind.POINTWISE | Kind.REDUCTION
                base = nodes.base(operand)
                owners[base][user] = None
                allowed[base] &= through_views(operand, kinds)
    return dict(reversed(members.items()))
