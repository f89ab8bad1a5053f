"""Works out a kernel's outputs from its signature, for tensors whose sizes may be symbols."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from . import _errors
from ._signature import Parameter

DTYPES = {
    "bool": torch.bool,
    "u8": torch.uint8,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}

# The factor of each dim in an axis's size. The constant is under "".
Axis = dict[str, int]


class TensorType(NamedTuple):
    dtype: str
    batch: str | None
    axes: list[Axis]

    @classmethod
    def parse(cls, annotation: str) -> TensorType:
        """From the form in which tilex prints it, such as `Out[T[*R, 2 * H + 1]]`."""
        dtype, shape = annotation.rstrip("]").split("[")[-2:]
        sizes = [] if shape == "()" else shape.split(", ")
        batch = sizes.pop(0)[1:] if shape.startswith("*") else None
        return cls(dtype, batch, [parse_axis(size) for size in sizes])


def parse_axis(text: str) -> Axis:
    axis = {}
    for term in text.replace(" - ", " + -").split(" + "):
        factor, _, dim = term.rpartition(" * ")
        if dim.lstrip("-").isdigit():
            axis[""] = int(dim)
        else:
            axis[dim.lstrip("-")] = int(factor or (-1 if dim.startswith("-") else 1))
    return axis


class Shapes:
    def __init__(self, name: str, parameters: list[Parameter], bound: dict[str, str]) -> None:
        self.name, self.bound = name, bound
        self.is_operation = any("..." in each.annotation for each in parameters)
        tensors = [each for each in parameters if "[" in each.annotation and not self.is_operation]
        self.inputs = {e.name: TensorType.parse(e.annotation) for e in tensors if e.kind != "Out"}
        self.results = [TensorType.parse(e.annotation) for e in tensors if e.kind == "Out"]
        self.known = {"": 1} | {dim: int(size) for dim, size in bound.items() if size.isdigit()}

        # Each step finds a dim from one axis of an input, counted from the end.
        self.steps: list[tuple[str, str, int]] = []
        solved = {*self.known, *(each.batch for each in self.inputs.values())}
        self.free_dims: list[str] = []
        wanted = [dim for each in self.results for axis in each.axes for dim in axis]
        wanted += [each.batch for each in self.results if each.batch]
        while missing := [dim for dim in wanted if dim not in solved]:
            if step := self.next_step(solved):
                self.steps.append(step)
            else:
                self.free_dims.append(missing[0])
            solved.add(step[0] if step else missing[0])

    def next_step(self, solved: set[str | None]) -> tuple[str, str, int] | None:
        for name, tensor in self.inputs.items():
            for position, axis in enumerate(tensor.axes, -len(tensor.axes)):
                unknown = [dim for dim in axis if dim not in solved]
                if len(unknown) == 1:
                    return unknown[0], name, position
        return None

    def outputs(self, arguments: dict[str, Any], device: Any) -> list[Any]:
        """Only the call itself checks that the arguments fit."""
        if self.is_operation:
            return [self.output_of_operation(arguments)]
        dims: dict[str, Any] = self.known | {dim: arguments[dim] for dim in self.free_dims}
        dtypes = DTYPES | {
            name: DTYPES[text] for name, text in self.bound.items() if text in DTYPES
        }
        batches: dict[str | None, Any] = {None: ()} | {d: (dims[d],) for d in self.free_dims}
        for name, tensor in self.inputs.items():
            shape = arguments[name].shape
            dtypes.setdefault(tensor.dtype, arguments[name].dtype)
            if len(shape) < len(tensor.axes):
                raise _errors.ValueError(f"`{name}` needs at least {len(tensor.axes)} axes")
            if tensor.batch:
                leading = shape[: len(shape) - len(tensor.axes)]
                batches[tensor.batch] = torch.broadcast_shapes(
                    batches.get(tensor.batch, ()), leading
                )
        for dim, name, position in self.steps:
            axis = self.inputs[name].axes[position]
            rest = sum(factor * dims[other] for other, factor in axis.items() if other != dim)
            dims[dim] = (arguments[name].shape[position] - rest) // axis[dim]

        def empty(tensor: TensorType) -> Any:
            if tensor.dtype not in dtypes:
                raise _errors.TypeError(f"no input decides `{tensor.dtype}`; bind it with `set`")
            sizes = [sum(by * dims[dim] for dim, by in axis.items()) for axis in tensor.axes]
            shape = [*batches[tensor.batch], *sizes]
            for name, other in self.inputs.items():
                is_alike = (other.batch, other.axes) == (tensor.batch, tensor.axes)
                if is_alike and list(arguments[name].shape) == shape:
                    return torch.empty_like(arguments[name], dtype=dtypes[tensor.dtype])
            return torch.empty(shape, dtype=dtypes[tensor.dtype], device=device)

        return [empty(tensor) for tensor in self.results]

    def output_of_operation(self, arguments: dict[str, Any]) -> Any:
        """These have the shapes of their namesakes in torch."""
        numbers = self.bound.keys() & {"dim", "repeats", "output_size"}
        given: dict[str, Any] = {name: int(self.bound[name]) for name in numbers} | arguments
        if "keepdim" in self.bound:
            given["keepdim"] = self.bound["keepdim"] in ("True", "true", "1")
        x = given.pop("x")
        if self.name.endswith("softmax") or "src" in given or "source" in given:
            return x.new_empty(x.shape)
        if "index" in given:
            given["index"] = given["index"].long()
        result = getattr(torch, self.name)(x, **given)
        return result.new_empty(result.shape)
