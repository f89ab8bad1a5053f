"""Element-wise operators, and those that make a tensor from numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .. import nodes
from ..nodes import Kind, Rule, Unsupported
from ..writer import Operation, Tile, wide

SAME = "abs exp exp2 expm1 log log2 log1p sqrt rsqrt tanh sigmoid erf sin cos floor ceil trunc"
# Each takes `self`, and perhaps `other`, in the dtype of the result.
ARITHMETIC = {name: f"{name}({{0}})" for name in SAME.split()} | {
    "neg": "-{0}",
    "reciprocal": "1 / {0}",
    "sign": "i32({0} > 0) - i32({0} < 0)",
    "sgn": "i32({0} > 0) - i32({0} < 0)",
    "relu": "maximum({0}, 0)",
    "silu": "{0} * sigmoid({0})",
    "mul": "{0} * {1}",
    "remainder": "{0} % {1}",
    "maximum": "maximum({0}, {1})",
    "minimum": "minimum({0}, {1})",
    "bitwise_not": "~{0}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
}
# These give bools, from operands in their common dtype.
TESTS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
TESTS = {name: f"{{0}} {sign} {{1}}" for name, sign in TESTS.items()}
TESTS |= {
    "isnan": "isnan({0})",
    "isinf": "isinf({0})",
    "isposinf": "{0} == inf",
    "isneginf": "{0} == -inf",
}
LOGIC = {
    "logical_not": "~{0}",
    "logical_and": "{0} & {1}",
    "logical_or": "{0} | {1}",
    "logical_xor": "{0} ^ {1}",
}
FILLS = {"zero": 0, "ones": 1, "empty": 0}


def operands(op: Operation) -> list[Any]:
    return [op[key] for key in ("self", "other") if op[key] is not None]


def tiles(op: Operation) -> list[Tile]:
    """torch rounds a scalar to a 16-bit float first, unless it multiplies or divides by it."""
    dtypes, other = [op.dtype] * 2, op["other"]
    if op.name in ("mul", "div") and (not nodes.is_tensor(other) or not nodes.shape(other)):
        dtypes[1] = wide(op.dtype)
    return [*map(op.element, operands(op), dtypes)]


def arithmetic(form: str) -> Callable[[Operation], Tile]:
    return lambda op: op.elementwise(form.format, *tiles(op))


def test(op: Operation) -> Tile:
    values = operands(op)
    fakes = [nodes.fake(each) if isinstance(each, torch.fx.Node) else each for each in values]
    fakes = [0 if isinstance(each, torch.SymInt) else each for each in fakes]
    if any(isinstance(each, torch.SymFloat | torch.SymBool) for each in fakes):
        raise Unsupported("a number that it takes is known only at run time")
    dtype = torch.result_type(fakes[0], fakes[-1])
    return op.elementwise(TESTS[op.name].format, *(op.element(each, dtype) for each in values))


def logic(op: Operation) -> Tile:
    return op.elementwise(
        LOGIC[op.name].format, *(op.element(each, torch.bool) for each in operands(op))
    )


def add(op: Operation) -> Tile:
    terms = tiles(op)[:: -1 if op.name == "rsub" else 1]
    form = "{0} + {1}" if op.name == "add" else "{0} - {1}"
    if op["alpha"] not in (1, None):
        return op.elementwise(f"{form} * {{2}}".format, *terms, op.element(op["alpha"], op.dtype))
    return op.elementwise(form.format, *terms)


def divide(op: Operation) -> Tile:
    mode = "floor" if op.name == "floor_divide" else op["rounding_mode"]
    if mode and wide(op.dtype) != op.dtype:
        raise Unsupported("it rounds a quotient of 16-bit floats")
    towards_zero = "trunc({0} / {1})"
    if not op.dtype.is_floating_point:
        towards_zero = "{0} // {1} + (({0} % {1} != 0) & (({0} < 0) ^ ({1} < 0)))"
    return arithmetic({None: "{0} / {1}", "floor": "{0} // {1}", "trunc": towards_zero}[mode])(op)


def power(op: Operation) -> Tile:
    exponent = op["exponent"]
    if nodes.is_tensor(op["self"]) and nodes.fake(op["self"]).dtype == torch.bool:
        raise Unsupported("its base is a bool")
    if isinstance(exponent, float) and abs(exponent) == 0.5:
        return arithmetic("sqrt({0})" if exponent > 0 else "rsqrt({0})")(op)
    return op.elementwise(
        "{} ** {}".format, *(op.element(op[key], op.dtype) for key in ("self", "exponent"))
    )


def round_(op: Operation) -> Tile:
    if op["decimals"]:
        raise Unsupported("it rounds to decimals")
    return arithmetic("round({0})")(op)


def gelu(op: Operation) -> Tile:
    by_tanh = "{0} * sigmoid({0} * (1.5957691216057308 + 0.07135481627260025 * {0} * {0}))"
    by_erf = "0.5 * {0} * (1 + erf({0} * 0.7071067811865476))"
    return arithmetic(by_tanh if op["approximate"] == "tanh" else by_erf)(op)


def clamp(op: Operation) -> Tile:
    tile = op.element(op["self"], op.dtype)
    for key, form in (("min", "maximum({}, {})"), ("max", "minimum({}, {})")):
        bound = op[f"{key}_val" if op.name == "hardtanh" else key]
        if bound is not None:
            tile = op.elementwise(form.format, tile, op.element(bound, op.dtype))
    return tile


def where(*keys: str) -> Callable[[Operation], Tile]:
    def write(op: Operation) -> Tile:
        dtypes = (torch.bool, op.dtype, op.dtype)
        tiles = (op.element(op[key], dtype) for key, dtype in zip(keys, dtypes, strict=True))
        return op.elementwise("where({}, {}, {})".format, *tiles)

    return write


def taking(key: str) -> Callable[[Operation], Tile]:
    return lambda op: op.element(op[key], op.dtype)


def filled(op: Operation) -> Tile:
    kind = next((kind for kind in FILLS if kind in op.name), None)
    return op.number(
        FILLS[kind] if kind else op["s" if op.name == "scalar_tensor" else "fill_value"], op.dtype
    )


def arange(op: Operation) -> Tile:
    shape, dtype = (
        nodes.shape(op.node),
        torch.float64 if op.dtype.is_floating_point else torch.int64,
    )
    start, step = (op.number(op[key] or usual, dtype) for key, usual in (("start", 0), ("step", 1)))
    positions = f"arange({op.writer.length(shape[0])})"
    text = (
        positions
        if (op["start"] or 0, op["step"] or 1) == (0, 1)
        else f"{start} + {step} * {positions}"
    )
    return op.writer.reshaped(op.result(text, shape), shape, op.shape)


WRITERS: dict[str, Callable[[Operation], Tile]] = {
    **{name: arithmetic(form) for name, form in ARITHMETIC.items()},
    **dict.fromkeys(TESTS, test),
    **dict.fromkeys(LOGIC, logic),
    **dict.fromkeys(("add", "sub", "rsub"), add),
    **dict.fromkeys(("clamp", "clamp_min", "clamp_max", "hardtanh"), clamp),
    **dict.fromkeys(("clone", "_to_copy", "lift_fresh_copy"), taking("self")),
    **dict.fromkeys(("arange", "iota"), arange),
    "convert_element_type": taking("a"),
    "div": divide,
    "floor_divide": divide,
    "pow": power,
    "round": round_,
    "gelu": gelu,
    "where": where("condition", "self", "other"),
    "masked_fill": where("mask", "value", "self"),
}
MAKERS = [
    form.format(kind)
    for kind in ("zeros", "ones", "empty", "full")
    for form in ("{}", "{}_like", "new_{}")
]
MAKERS += ["empty_strided", "new_empty_strided", "scalar_tensor", "zero"]
RULES = {name: Rule(Kind.POINTWISE, write) for name, write in WRITERS.items()}
RULES |= dict.fromkeys(MAKERS, Rule(Kind.POINTWISE, filled, unread=("self",)))
RULES["copy"] = Rule(Kind.POINTWISE, taking("src"), unread=("self",))
RULES["fill"] = Rule(Kind.POINTWISE, taking("value"), unread=("self",))
