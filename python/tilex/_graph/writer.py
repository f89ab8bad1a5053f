"""Spells a group of nodes as one kernel of whole-tensor statements.

Each operator is a statement of its own, which rounds to its dtype as eager does. So no product
contracts with a later sum, and the bits do not depend on what shares a kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx import Node
from torch.utils._sympy.functions import FloorDiv

from .._shapes import NAMES
from . import nodes
from .layout import Place, Shape, Size, count, narrowed, padded, size
from .nodes import Kind, Rule, Unsupported

# The products and quotients in one size, well within the language's limit.
MOST_COMPOUNDS = 3


class Tile(NamedTuple):
    """A variable. It may need broadcasting to the shape that was asked for."""

    name: str
    shape: Shape

    def __str__(self) -> str:
        return self.name


class Formula(NamedTuple):
    """An integer argument that the open dims decide."""

    size: Size


def wide(dtype: Any) -> Any:
    """What arithmetic on it is done in."""
    return torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype


def cast(text: object, old: Any, new: Any) -> str:
    if old == new:
        return str(text)
    # torch wraps a float that a narrow integer cannot hold, where the language saturates.
    if (
        old.is_floating_point
        and not new.is_floating_point
        and new not in (torch.bool, torch.uint64)
    ):
        text = f"i64({text})"
    return f"{NAMES[new]}({text})"


def is_plain(size: Size) -> bool:
    """Whether a signature can spell it. Any other size is a dim of its own."""
    compounds = 0
    for part in sympy.preorder_traversal(size):
        if part.is_Mul:
            compounds += sum(not factor.is_Integer for factor in part.args) - 1
        elif isinstance(part, FloorDiv) or (part.is_Pow and part.exp == 2):
            compounds += 1
        elif not (part.is_Add or part.is_Integer or (part.is_Symbol and part.is_nonnegative)):
            return False
    return compounds <= MOST_COMPOUNDS


class Writer:
    def __init__(self, members: Collection[Node], rules: Mapping[Node, Rule]) -> None:
        self.members, self.rules = members, rules
        self.lines: list[str] = []
        self.inputs: dict[Place, Tile] = {}
        self.dims: dict[Size, str] = {}
        self.dims_seen: set[Size] = set()
        self.scalars: dict[Size, str] = {}
        self.known: dict[tuple[Node, Shape], Tile] = {}

    def kernel(self, root: Node) -> tuple[str, dict[str, Any]]:
        """The source, and the arguments by name."""
        # A product's own shape lets the work after it join its programs.
        output = nodes.place(root)
        for member in self.members:
            if self.rules[member].kind is Kind.PRODUCT and count(nodes.shape(member)) == count(
                output.shape
            ):
                output = output.viewed(nodes.shape(member)) or output
                break
        self.lines.append(f"y[...] = {self.value(root, output.shape)}")

        # A dim that no tensor has is a scalar.
        self.dims_seen.clear()
        declared = [f"{tile}: {self.type(place)}" for place, tile in self.inputs.items()]
        declared.append(f"y: Out[{self.type(output)}]")
        declared += [f"{self.dims[dim]}: i64" for dim in self.dims if dim not in self.dims_seen]
        declared += [f"{name}: i64" for name in self.scalars.values()]
        names = dict.fromkeys(nodes.name(each).strip("_") for each in reversed([*self.members]))
        title = "_".join(["fused", *[*names][-5:]])
        body = "".join(f"    {line}\n" for line in self.lines)
        arguments: dict[str, Any] = {tile.name: place for place, tile in self.inputs.items()}
        # A call that names no dim is quicker to repeat.
        evident = {length for place in (*self.inputs, output) for length in place.shape}
        named = [each for each in self.dims.items() if each[0] not in evident]
        arguments |= {"y": output} | {
            name: Formula(dim) for dim, name in [*named, *self.scalars.items()]
        }
        return f"def {title}({', '.join(declared)}):\n{body}", arguments

    def type(self, place: Place) -> str:
        return f"{NAMES[place.dtype]}[{', '.join(map(self.length, place.shape)) or '()'}]"

    def length(self, size: Size) -> str:
        """Dims are numbered as they are met, so that equal layers have equal text."""
        if isinstance(size, int) or size.is_Integer:
            return str(size)
        if is_plain(size) and not size.is_Symbol:
            parts = [size.base] * int(size.exp) if size.is_Pow else size.args
            sign = " + " if size.is_Add else " // " if isinstance(size, FloorDiv) else " * "
            return f"({sign.join(map(self.length, parts))})"
        self.dims_seen.add(size)
        return self.dims.setdefault(size, f"D{len(self.dims)}")

    def integer(self, value: Size) -> str:
        """Unlike a length, it may be negative."""
        return (
            str(value)
            if isinstance(value, int)
            else self.scalars.setdefault(value, f"n{len(self.scalars)}")
        )

    def lengths(self, shape: Shape) -> str:
        return f"({', '.join(map(self.length, shape))}{',' * (len(shape) == 1)})"

    def let(self, text: str, shape: Shape) -> Tile:
        tile = Tile(f"t{len(self.lines)}", shape)
        self.lines.append(f"{tile} = {text}")
        return tile

    def whole(self, tile: Tile, shape: Shape) -> Tile:
        return (
            tile if tile.shape == shape else self.let(f"full({self.lengths(shape)}, {tile})", shape)
        )

    def reshaped(self, tile: Tile, old: Shape, new: Shape) -> Tile:
        if old == new or not tile.shape:
            return tile
        shape = narrowed(old, new, tile.shape)
        if shape is None:
            tile, shape = self.whole(tile, old), new
        return self.let(f"reshape({tile}, {self.lengths(shape)})", shape)

    def load(self, place: Place) -> Tile:
        place = place.without_repeats()
        return self.inputs.setdefault(place, Tile(f"x{len(self.inputs)}", place.shape))

    def value(self, node: Node, shape: Shape) -> Tile:
        """The elements of `node` in another shape. That passes through element-wise work to the loads."""
        if (node, shape) not in self.known:
            self.known[node, shape] = self.compute(node, shape)
        return self.known[node, shape]

    def compute(self, node: Node, shape: Shape) -> Tile:
        own = nodes.shape(node)
        if nodes.base(node) not in self.members:
            place = nodes.place(node)
            viewed = place.viewed(shape)
            return self.load(viewed) if viewed else self.reshaped(self.load(place), own, shape)
        if nodes.name(node) in nodes.RESHAPES:
            return self.value(nodes.viewed(node), shape)
        if nodes.is_view(node):
            return self.reshaped(index_map(Operation(self, node, own)), own, shape)
        rule = self.rules[node]
        if rule.kind is not Kind.POINTWISE and shape != own:
            return self.reshaped(self.value(node, own), own, shape)
        try:
            tile: Tile = rule.write(Operation(self, node, shape))
        except Unsupported as refusal:
            refusal.node = refusal.node or node
            raise
        return tile


class Operation:
    """What a rule works with: one node's arguments, and the shape in which its result is wanted."""

    def __init__(self, writer: Writer, node: Node, shape: Shape) -> None:
        self.writer, self.node, self.shape = writer, node, shape
        self.name, self.dtype = nodes.name(node), nodes.fake(node).dtype
        self.arguments = nodes.arguments(node)
        # Which of the operator's results it is.
        self.pick = node.args[1] if nodes.source(node) is not node else 0

    def __getitem__(self, key: str) -> Any:
        return self.arguments.get(key)

    def size(self, value: Any) -> Size:
        return size(nodes.fake(value) if isinstance(value, Node) else value)

    def integer(self, value: Any) -> str:
        return "" if value is None else self.writer.integer(self.size(value))

    def slice(self) -> str:
        return ":".join(self.integer(self[key]) for key in ("start", "end", "step"))

    def axis(self, key: str = "dim", of: str = "self") -> int:
        rank = len(nodes.shape(self[of][0] if isinstance(self[of], list) else self[of]))
        if rank == 0:
            raise Unsupported("its operand has no axes")
        return int(self[key]) % rank

    def number(self, value: Any, dtype: Any) -> Tile:
        if isinstance(value, Node) and isinstance(nodes.fake(value), int | torch.SymInt):
            value = self.integer(value)
        elif not isinstance(value, int | float):
            raise Unsupported("a number that it takes is complex, or is known only at run time")
        return Tile(f"{NAMES[dtype]}({value})", ())

    def converted(self, tile: Tile, node: Node, dtype: Any) -> Tile:
        old = nodes.fake(node).dtype
        return tile if dtype in (None, old) else self.writer.let(cast(tile, old, dtype), tile.shape)

    def tensor(self, node: Node, dtype: Any = None, shape: Shape | None = None) -> Tile:
        """All of an operand, in its own shape or reshaped."""
        shape = nodes.shape(node) if shape is None else shape
        return self.converted(self.writer.whole(self.writer.value(node, shape), shape), node, dtype)

    def element(self, value: Any, dtype: Any) -> Tile:
        """An operand or a number that broadcasts to the result."""
        if not nodes.is_tensor(value):
            return self.number(value, dtype)
        own, part = nodes.shape(self.node), nodes.shape(value)
        shape = narrowed(own, self.shape, part)
        if shape is not None:
            return self.converted(self.writer.value(value, shape), value, dtype)
        tile = self.converted(self.writer.value(value, padded(part, len(own))), value, dtype)
        return self.writer.reshaped(tile, own, self.shape)

    def result(self, text: str, shape: Shape | None = None) -> Tile:
        return self.writer.let(
            f"{NAMES[self.dtype]}({text})", self.shape if shape is None else shape
        )

    def elementwise(self, spell: Callable[..., str], *operands: Tile) -> Tile:
        rank = max(len(each.shape) for each in operands)
        columns = zip(*(padded(each.shape, rank) for each in operands), strict=True)
        shape = tuple(next((n for n in lengths if n != 1), 1) for lengths in columns)
        return self.result(spell(*operands), shape)


def along(axis: int, subscript: str) -> str:
    return f"[{':, ' * axis}{subscript}]"


def index_map(op: Operation) -> Tile:
    """A view, other than a reshape, of a value that the kernel computes."""
    operand, writer = op["self"], op.writer
    if op.name == "expand":
        return op.element(operand, op.dtype)
    x, rank = op.tensor(operand), len(op.shape)
    if op.name in ("slice", "select"):
        axis = op.axis()
        if op.name == "select":
            return writer.let(f"{x}{along(axis, op.integer(op['index']))}", op.shape)
        part = writer.let(f"{x}{along(axis, op.slice())}", op.shape)
        # This shows the compiler its length.
        return writer.let(f"reshape({part}, {writer.lengths(op.shape)})", op.shape)
    order = [*range(rank)]
    if op.name == "permute":
        order = [axis % rank for axis in op["dims"]]
    elif rank > 1:
        a, b = (0, 1) if op.name == "t" else (op["dim0"], op["dim1"])
        order[a], order[b] = order[b], order[a]
    return x if order == sorted(order) else writer.let(f"transpose({x}, {tuple(order)})", op.shape)
