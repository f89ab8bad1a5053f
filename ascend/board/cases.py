"""The cases of a board run: their shapes and their inputs."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

DESCRIPTION_VERSION = 2
DTYPES = {
    "bool": torch.bool,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "i8": torch.int8,
    "u8": torch.uint8,
    "i16": torch.int16,
    "u16": torch.uint16,
    "i32": torch.int32,
    "u32": torch.uint32,
    "i64": torch.int64,
}
# For floats that were computed, as a share of 1 + |y|. All other results must be exact.
TOLERANCES = {"f32": "1e-5", "f16": "1e-2", "bf16": "1e-2"}
# The sizes that are timed when none is asked for, as elements of the largest tensor.
USUAL_ELEMENTS = (1_000, 4_000_000)
# Counts are drawn from below this.
COUNTS = 4
SIZE_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "Mul": operator.mul,
    "Div": operator.floordiv,
    "Min": min,
    "Max": max,
}

Json = dict[str, Any]
Tensors = dict[str, Any]


class Refusal(Exception):
    """What stops a run, in words for the user."""


class Impossible(Refusal):
    """Dims that the kernel does not take on any machine."""


@dataclass
class Case:
    name: str
    description: Json
    settings: dict[str, str]
    fills: dict[str, Json]
    # In the order that the binding takes them.
    inputs: Tensors

    def shape(self, tensor: Json) -> list[int]:
        return [length(axis, self.settings) for axis in tensor["shape"]]

    def serving(self, role: str) -> Json:
        tensor: Json = next(t for t in self.description["tensors"] if role in t["serves_as"])
        return tensor

    @property
    def given(self) -> list[Json]:
        return [each for each in self.description["tensors"] if each["role"] != "out"]

    @property
    def outputs(self) -> list[Json]:
        return [each for each in self.description["tensors"] if each["role"] != "in"]

    def blank(self, output: Json) -> Any:
        """What an output holds before a call."""
        if output["role"] == "inout":
            return self.inputs[output["name"]].clone()
        return torch.zeros(self.shape(output), dtype=DTYPES[output["dtype"]])

    @property
    def is_planned(self) -> bool:
        """Otherwise the kernel is one index operation."""
        return bool(self.description["operation"] == "planned")

    @property
    def has_indices(self) -> bool:
        """A repeat's counts serve as `index` too."""
        return self.description["operation"] in ("gather", "scatter")

    def tolerance(self, output: Json) -> str:
        rounds = self.is_planned or self.description["reduce"] in ("sum", "prod", "mean")
        return TOLERANCES.get(output["dtype"], "0") if rounds else "0"

    @property
    def numerics(self) -> str:
        """Tells an audit where not to expect the interpreter's bits."""
        tensors = self.description["tensors"]
        differs = self.is_planned or self.description["reduce"] == "mean"
        differs &= any(DTYPES[each["dtype"]].is_floating_point for each in tensors)
        return f"{self.description['numerics']}{' with the maths of the 910B' if differs else ''}"

    def number(self, name: str) -> float:
        return parse_number(self.settings[name])

    @property
    def scalar(self) -> float | None:
        """The count of a repeat, or the factor on a scatter's updates."""
        scalar = self.description["scalar"]
        if scalar is None:
            return None
        return parse_number(scalar.get("constant") or self.settings[scalar["parameter"]])

    def numbers(self) -> list[float]:
        """What the binding takes after the inputs."""
        scalars = [each["name"] for each in self.description["scalars"]]
        return [self.number(name) for name in scalars + self.description["passed_dims"]]

    def axis_length(self) -> int:
        length: int = self.shape(self.serving("x"))[self.description["axis"]]
        return length


def parse_number(text: str) -> float:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return int(text) if text.lstrip("-").isdigit() else float(text)


def length(axis: Json, settings: dict[str, str]) -> int:
    total = axis["constant"] + sum(int(settings[dim]) * by for dim, by in axis["dims"].items())
    for each in axis["compounds"]:
        left, right = (length(side, settings) for side in each["sides"])
        if each["op"] == "Div" and right <= 0:
            raise Impossible("these dims make a divisor of a length less than 1")
        total += each["times"] * SIZE_OPERATIONS[each["op"]](left, right)
    return int(total)


def usual_cases(description: Json) -> list[str]:
    """A small case and a large one, with every open dim alike."""
    dims = description["open_dims"]

    def open_axes(tensor: Json) -> int:
        return sum(any(dim in dims for dim in axis["dims"]) for axis in tensor["shape"])

    rank = max(1, *(open_axes(tensor) for tensor in description["tensors"]))
    sizes = [int(elements ** (1 / rank)) | 1 for elements in USUAL_ELEMENTS]
    return list(dict.fromkeys(",".join(f"{dim}={size}" for dim in dims) for size in sizes))


def make_case(description: Json, text: str) -> Case:
    """`text` gives open dims and scalars, as in `O=8,A=32`."""
    case = Case(text or "bound", description, settings_of(description, text), {}, {})
    for seed, tensor in enumerate(description["tensors"]):
        if min(case.shape(tensor), default=0) < 0:
            raise Impossible(f"the case {case.name} gives {tensor['name']} a negative length")
        if tensor["role"] != "out":
            fill = case.fills[tensor["name"]] = fill_of(case, tensor, seed)
            case.inputs[tensor["name"]] = generate(fill, tensor["dtype"], case.shape(tensor))
    if description["operation"] == "repeat":
        fit_output(case)
    return case


def settings_of(description: Json, text: str) -> dict[str, str]:
    settings = dict(description["set"])
    scalars = {each["name"]: each["dtype"] for each in description["scalars"]}
    names = [*description["open_dims"], *scalars]
    for pair in text.replace(",", " ").split():
        name, _, value = pair.partition("=")
        if name not in names:
            raise Refusal(f"`{pair}` names no open dim or scalar; there are: {', '.join(names)}")
        try:
            number = parse_number(value) if name in scalars else int(value)
        except ValueError:
            raise Refusal(f"`{pair}` needs a number, and a whole one for a dim") from None
        if name not in scalars and number < 0:
            raise Refusal(f"`{pair}` is negative, which a dim cannot be")
        settings[name] = value
    is_repeat = description["operation"] == "repeat"
    for name in (name for name, value in settings.items() if value is None):
        if name in description["open_dims"] and not (
            is_repeat and name in description["passed_dims"]
        ):
            raise Refusal(f"the case `{text}` lacks the dim {name}; add {name}=SIZE")
        settings[name] = "true" if scalars.get(name) == "bool" else "2"
    return settings


def fill_of(case: Case, tensor: Json, seed: int) -> Json:
    dtype = DTYPES[tensor["dtype"]]
    if dtype.is_floating_point:
        low, high = -1, 1
    elif dtype == torch.bool:
        low, high = 0, 2
    elif case.is_planned:
        # Any integer may serve as an index, so it is below every length of the other tensors.
        others = (each for each in case.description["tensors"] if each is not tensor)
        lengths = [n for each in others for n in case.shape(each)]
        low, high = 0, max(1, min([torch.iinfo(dtype).max, *lengths]))
    elif "index" in tensor["serves_as"]:
        low, high = 0, max(1, case.axis_length()) if case.has_indices else COUNTS
    else:
        low, high = -1000, 1000
    return {"kind": "uniform", "low": str(low), "high": str(high), "seed": seed}


def fit_output(case: Case) -> None:
    """Gives a repeat's output the length that its counts add up to."""
    if case.scalar is None:
        total = int(case.inputs[case.serving("index")["name"]].sum())
    else:
        total = int(case.axis_length() * case.scalar)
    axis = case.outputs[0]["shape"][case.description["axis"]]
    for dim in set(axis["dims"]) & set(case.description["passed_dims"]):
        rest = length(axis, case.settings | {dim: "0"})
        case.settings[dim] = str((total - rest) // axis["dims"][dim])
    if length(axis, case.settings) != total:
        raise Impossible(
            f"the counts add up to {total}; compile with the output's length left open"
        )


def generate(fill: Json, dtype: str, shape: list[int]) -> Any:
    """The bundle format's `uniform`."""
    steps = np.arange(1, math.prod(shape) + 1, dtype=np.uint64)
    z = np.uint64(fill["seed"]) + steps * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    z ^= z >> np.uint64(31)
    low, high = int(fill["low"]), int(fill["high"])
    if not DTYPES[dtype].is_floating_point:
        values = (z % np.uint64(high - low)).astype(np.int64) + low
    else:
        wide = low + (high - low) * ((z >> np.uint64(11)).astype(np.float64) * 2.0**-53)
        values = wide.astype(np.float32)
        if dtype != "f32":
            # Rounding to odd first makes the two roundings come to one.
            bits = values.view(np.int32) - (np.abs(values) > np.abs(wide))
            values = (bits | (values != wide)).astype(np.int32).view(np.float32)
    return torch.from_numpy(values).to(DTYPES[dtype]).reshape(shape)
