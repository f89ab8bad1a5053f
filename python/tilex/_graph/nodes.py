"""What the backend needs to know of an FX node."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from .layout import Place, Shape, size

RESHAPES = {"view", "_unsafe_view", "_reshape_alias", "unsqueeze", "squeeze", "alias", "detach"}
# The other views that a kernel can take of a value that is not in memory.
INDEX_MAPS = {"permute", "t", "transpose", "expand", "slice", "select"}
VIEWS = RESHAPES | INDEX_MAPS | {"split", "split_with_sizes", "unbind", "diagonal", "unfold"}
NUMBERS = (int, float, bool, torch.SymInt, torch.SymFloat, torch.SymBool)


class Kind(enum.StrEnum):
    """An operator's kind of work, as `planner/src/graph` defines them."""

    POINTWISE = enum.auto()
    REDUCTION = enum.auto()
    PRODUCT = enum.auto()
    LOOKUP = enum.auto()
    JOIN = enum.auto()
    LAST = enum.auto()
    CALL = enum.auto()


class Rule(NamedTuple):
    kind: Kind
    write: Callable[[Any], Any]
    # The arguments that have to be in memory, and those of which only the shape counts.
    stored: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()


class Unsupported(Exception):
    """Why an operator is left to ATen."""

    node: Node | None = None


def source(node: Node) -> Node:
    """The operator itself, where `node` takes one of its several results."""
    return node.args[0] if node.target is operator.getitem else node


def name(node: Node) -> str:
    """For an operator of torch's own, with no namespace or overload."""
    return operator_name(source(node).target) if node.op == "call_function" else ""


@functools.cache
def operator_name(target: Any) -> str:
    if not isinstance(target, torch._ops.OpOverload):
        return ""
    is_own = target.namespace in ("aten", "prims") and target is not torch.ops.aten.view.dtype
    return str(target._opname if is_own else target.name())


def arguments(node: Node) -> dict[str, Any]:
    """By the names of the operator's schema, with its defaults."""
    node = source(node)
    if "tilex_arguments" not in node.meta:
        declared = node.target._schema.arguments
        given = dict(zip((each.name for each in declared), node.args, strict=False))
        defaults = {each.name: each.default_value for each in declared}
        node.meta["tilex_arguments"] = defaults | given | dict(node.kwargs)
    found: dict[str, Any] = node.meta["tilex_arguments"]
    return found


def fake(node: Node) -> Any:
    return node.meta.get("val")


def is_tensor(value: Any) -> bool:
    return isinstance(value, Node) and isinstance(fake(value), torch.Tensor)


def is_number(node: Node) -> bool:
    """Whether it computes a number from numbers and sizes, and so has no effect."""
    is_pure = name(node) in ("", "sym_size", "sym_stride", "sym_numel", "sym_storage_offset")
    return node.op == "call_function" and isinstance(fake(node), NUMBERS) and is_pure


def is_view(node: Node) -> bool:
    return name(node) in VIEWS


def viewed(view: Node) -> Node:
    return source(view).args[0]


def base(node: Node) -> Node:
    while is_view(node):
        node = viewed(node)
    return node


def shape(node: Node) -> Shape:
    if "tilex_shape" not in node.meta:
        node.meta["tilex_shape"] = tuple(map(size, fake(node).shape))
    found: Shape = node.meta["tilex_shape"]
    return found


def place(node: Node) -> Place:
    """Where it is once its base is in memory, which then has the strides that eager would give it."""
    if "tilex_place" not in node.meta:
        node.meta["tilex_place"] = Place.of(base(node), fake(node), fake(base(node)))
    found: Place = node.meta["tilex_place"]
    return found


def tensors(node: Node) -> Iterator[tuple[str, Node]]:
    """Its tensor arguments, by name."""
    for key, value in arguments(node).items():
        for each in value if isinstance(value, list | tuple) else [value]:
            if is_tensor(each):
                yield key, each
