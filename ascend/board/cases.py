"""The cases of a board run: their shapes, their inputs, and the same operation in PyTorch."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

DESCRIPTION_VERSION = 1
DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "i32": torch.int32,
    "i64": torch.int64,
}
# For results that add or multiply floats, as a share of 1 + |y|. All others must be exact. A mean also
# goes through the chip's Div, which may be off by an ulp, and that is well within these.
TOLERANCES = {"f32": "1e-5", "f16": "1e-2", "bf16": "1e-2"}
# The sizes that are tried when none is asked for, as elements of the largest tensor.
USUAL_ELEMENTS = (1_000, 4_000_000)
# Counts are drawn from below this.
COUNTS = 4

Json = dict[str, Any]


class Refusal(Exception):
    """What stops a run, in words for the user."""


@dataclass
class Case:
    name: str
    description: Json
    settings: dict[str, str]
    fills: dict[str, Json]
    inputs: dict[str, Any]

    def shape(self, tensor: Json) -> list[int]:
        return [length(axis, self.settings) for axis in tensor["shape"]]

    def serving(self, role: str) -> Json | None:
        tensors = self.description["tensors"]
        return next((each for each in tensors if role in each["serves_as"]), None)

    @property
    def output(self) -> Json:
        output: Json = next(t for t in self.description["tensors"] if t["role"] == "out")
        return output

    @property
    def has_indices(self) -> bool:
        """A repeat's counts serve as `index` too."""
        return self.description["operation"] in ("gather", "scatter")

    @property
    def tolerance(self) -> str:
        rounds = self.description["reduce"] in ("sum", "prod", "mean")
        return TOLERANCES.get(self.output["dtype"], "0") if rounds else "0"

    @property
    def numerics(self) -> str:
        """A float mean may be an ulp from the interpreter's, so an audit must not expect its bits."""
        is_float = DTYPES[self.output["dtype"]].is_floating_point
        divides = is_float and self.description["reduce"] == "mean"
        return f"{self.description['numerics']}{' with the Div of the 910B' if divides else ''}"

    @property
    def scalar(self) -> float | None:
        """The count of a repeat, or the factor on a scatter's updates."""
        scalar = self.description["scalar"]
        if scalar is None:
            return None
        text = scalar.get("constant") or self.settings[scalar["parameter"]]
        return int(text) if text.lstrip("-").isdigit() else float(text)

    def operands(self, convert: Callable[[Any], Any]) -> dict[str, Any]:
        """The inputs by what they serve as, in the order that the binding takes them."""
        found = ((role, self.serving(role)) for role in ("x", "index", "src"))
        return {role: convert(self.inputs[each["name"]]) for role, each in found if each}

    def numbers(self) -> list[float]:
        """What the binding takes after the tensors."""
        dims: list[float] = [int(self.settings[dim]) for dim in self.description["passed_dims"]]
        scalar = self.scalar
        is_passed = scalar is not None and "parameter" in self.description["scalar"]
        return [scalar, *dims] if scalar is not None and is_passed else dims

    def in_torch(self, operands: dict[str, Any]) -> Callable[[], Any]:
        """The operation as a PyTorch user would write it. Indices must not be negative."""
        kind, axis, x = self.description["operation"], self.description["axis"], operands["x"]
        if kind in ("argmax", "argmin"):
            return lambda: getattr(x, kind)(axis)
        if kind == "repeat":
            counts, size = operands.get("index", self.scalar), self.shape(self.output)[axis]
            return lambda: x.repeat_interleave(counts, axis, output_size=size)
        index = operands["index"].long()
        is_shared = index.dim() < x.dim()
        if kind == "gather":
            pick = x.index_select if is_shared else x.gather
            return lambda: pick(axis, index)
        return self.scatter_in_torch(x, index, operands["src"])

    def scatter_in_torch(self, x: Any, index: Any, updates: Any) -> Callable[[], Any]:
        axis, include_self = self.description["axis"], self.description["include_self"]
        reduce, alpha = self.description["reduce"], self.scalar
        if index.dim() < x.dim():
            if reduce == "sum" and include_self:
                return lambda: x.index_add(
                    axis, index, updates, alpha=1 if alpha is None else alpha
                )
            index = index.view([-1] + [1] * (x.dim() - axis - 1)).expand(updates.shape)

        def scatter() -> Any:
            scaled = updates if alpha is None else updates * alpha
            if reduce is None:
                return x.scatter(axis, index, scaled)
            if reduce == "sum" and include_self:
                return x.scatter_add(axis, index, scaled)
            word = {"max": "amax", "min": "amin"}.get(reduce, reduce)
            return x.scatter_reduce(axis, index, scaled, word, include_self=include_self)

        return scatter

    def expected(self) -> Any:
        """From CPU torch, with 16-bit floats widened as the kernel widens them."""
        wide = self.operands(lambda t: t.float() if t.is_floating_point() else t)
        result = self.in_torch(wide)().reshape(self.shape(self.output))
        return result.to(DTYPES[self.output["dtype"]])

    def touched(self, tensor: Json) -> int:
        """How many distinct elements the operation needs. An index may pick only a part of `x`."""
        elements = math.prod(self.shape(tensor))
        if tensor["serves_as"] != ["x"] or self.description["operation"] not in (
            "gather",
            "repeat",
        ):
            return elements
        places = torch.arange(elements).reshape(self.shape(tensor))
        return len(self.in_torch(self.operands(lambda each: each) | {"x": places})().unique())

    def axis_length(self) -> int:
        x = self.serving("x")
        assert x is not None
        length: int = self.shape(x)[self.description["axis"]]
        return length


def length(axis: Json, settings: dict[str, str]) -> int:
    return int(axis["constant"] + sum(int(settings[dim]) * by for dim, by in axis["dims"].items()))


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
    if description["version"] != DESCRIPTION_VERSION:
        raise Refusal("kernel.json is from another version of tilex; compile the project again")
    case = Case(text or "bound", description, settings_of(description, text), {}, {})
    for seed, tensor in enumerate(description["tensors"]):
        if tensor["role"] == "in":
            fill = case.fills[tensor["name"]] = fill_of(case, tensor, seed)
            case.inputs[tensor["name"]] = generate(fill, tensor["dtype"], case.shape(tensor))
    if description["operation"] == "repeat":
        fit_output(case)
    return case


def settings_of(description: Json, text: str) -> dict[str, str]:
    settings = dict(description["set"])
    scalar = (description["scalar"] or {}).get("parameter")
    names = [*description["open_dims"], *([scalar] if scalar else [])]
    for pair in text.replace(",", " ").split():
        name, _, value = pair.partition("=")
        if name not in names:
            raise Refusal(f"`{pair}` names no open dim or scalar; there are: {', '.join(names)}")
        try:
            number = float(value) if name == scalar else int(value)
        except ValueError:
            raise Refusal(f"`{pair}` needs a number, and a whole one for a dim") from None
        if name != scalar and number < 0:
            raise Refusal(f"`{pair}` is negative, which a dim cannot be")
        settings[name] = value
    is_repeat = description["operation"] == "repeat"
    for name in (name for name, value in settings.items() if value is None):
        if name in description["open_dims"] and not (
            is_repeat and name in description["passed_dims"]
        ):
            raise Refusal(f"the case `{text}` lacks the dim {name}; add {name}=SIZE")
        settings[name] = "2"
    return settings


def fill_of(case: Case, tensor: Json, seed: int) -> Json:
    low, high = (-1, 1) if DTYPES[tensor["dtype"]].is_floating_point else (-1000, 1000)
    if "index" in tensor["serves_as"]:
        low, high = 0, max(1, case.axis_length()) if case.has_indices else COUNTS
    return {"kind": "uniform", "low": str(low), "high": str(high), "seed": seed}


def fit_output(case: Case) -> None:
    """Gives a repeat's output the length that its counts add up to."""
    counts = case.operands(lambda tensor: tensor).get("index")
    total = int(case.axis_length() * (case.scalar or 0) if counts is None else counts.sum())
    axis = case.output["shape"][case.description["axis"]]
    for dim in set(axis["dims"]) & set(case.description["passed_dims"]):
        rest = length(axis, case.settings | {dim: "0"})
        case.settings[dim] = str((total - rest) // axis["dims"][dim])
    if length(axis, case.settings) != total:
        raise Refusal(f"the counts add up to {total}; compile with the output's length left open")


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
