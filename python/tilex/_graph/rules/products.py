"""Matrix products. The left operand is read once for each block of columns, so it comes from memory."""

from __future__ import annotations

from ..nodes import Kind, Rule, Unsupported
from ..writer import Operation, Tile, wide

OPERANDS = {
    "mm": ("self", "mat2"),
    "bmm": ("self", "mat2"),
    "mv": ("self", "vec"),
    "dot": ("self", "tensor"),
    "addmm": ("mat1", "mat2"),
    "addmv": ("mat", "vec"),
    "baddbmm": ("batch1", "batch2"),
}


def product(op: Operation) -> Tile:
    if op["alpha"] == 0:
        raise Unsupported("its product is not to be computed")
    left, right = (op.tensor(op[key]) for key in OPERANDS[op.name])
    sums, dtype = op.writer.let(f"{left} @ {right}", op.shape), wide(op.dtype)
    if op["alpha"] not in (1, None):
        sums = op.writer.let(f"{sums} * {op.number(op['alpha'], dtype)}", op.shape)
    # With a `beta` of 0, not even a NaN is added.
    if op["beta"] in (0, None):
        return op.result(sums.name)
    scaled = "" if op["beta"] == 1 else f" * {op.number(op['beta'], dtype)}"
    return op.result(f"{sums} + {op.element(op['self'], op.dtype)}{scaled}")


RULES = {name: Rule(Kind.PRODUCT, product, stored=keys[:1]) for name, keys in OPERANDS.items()}
