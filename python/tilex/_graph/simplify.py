"""Removes copies that nothing needs from a graph."""

from __future__ import annotations

import torch
from torch.fx import Graph, Node

from . import nodes
from .layout import count
from .rules.calls import ATTENTION


def unrepeated(node: Node) -> Node | None:
    """If `node` is a copy that only repeats each head of some tensor, that with its repeats along axis 2."""
    copy = node
    while nodes.name(copy) in nodes.RESHAPES:
        copy = nodes.viewed(copy)
    if (
        nodes.name(copy) != "clone"
        or len(nodes.shape(copy)) != 5
        or nodes.name(copy.args[0]) != "expand"
    ):
        return None
    batch, heads, repeats, *rest = nodes.shape(copy)
    is_repeated = nodes.place(copy.args[0]).strides[2] == 0 and nodes.shape(node) == (
        batch,
        heads * repeats,
        *rest,
    )
    return copy.args[0] if is_repeated else None


def share_heads(graph: Graph) -> None:
    """Attention takes fewer heads of keys than of queries, so it need not wait for a copy that repeats them."""
    for node in [
        each for each in graph.nodes if each is nodes.source(each) and nodes.name(each) == ATTENTION
    ]:
        keys, values = map(unrepeated, node.args[1:3])
        if keys is None or values is None or nodes.shape(keys)[2] != nodes.shape(values)[2]:
            continue
        for position, repeated in enumerate((keys, values), 1):
            with graph.inserting_before(node):
                first = graph.call_function(torch.ops.aten.select.int, (repeated, 2, 0))
            first.meta["val"] = nodes.fake(repeated).select(2, 0)
            node.update_arg(position, first)


def drop_empty_parts(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.cat.default):
        dtype = nodes.fake(node).dtype
        parts = [
            each
            for each in node.args[0]
            if count(nodes.shape(each)) != 0 or nodes.fake(each).dtype != dtype
        ]
        node.update_arg(0, parts or node.args[0])


def simplify(graph: Graph) -> None:
    share_heads(graph)
    drop_empty_parts(graph)
    graph.eliminate_dead_code()
