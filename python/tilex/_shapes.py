"""Works out a kernel's outputs from its signature, for tensors whose sizes may be symbols."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch

from . import _errors
from ._kernel import Kernel
from ._signature import DTYPE_NAMES, EMPTY, Description, Parameter, Size

DTYPES = {name: getattr(torch, its) for name, its in DTYPE_NAMES.items()}
NAMES = {dtype: name for name, dtype in DTYPES.items()}
OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Mul": operator.mul,
    "Div": operator.floordiv,
    "Min": torch.sym_min,
    "Max": torch.sym_max,
}


def evaluate(size: Size, dims: dict[str, Any]) -> Any:
    parts = [by * dims[dim] for dim, by in size.terms.items()]
    for op, left, right, by in size.compounds:
        parts.append(by * OPERATIONS[op](evaluate(left, dims), evaluate(right, dims)))
    return sum(parts, size.constant)


def is_linear(size: Size, dim: str) -> bool:
    """Whether `size` is `a * dim + b`, for some `a` and `b` that `dim` has no part in."""
    return all(
        dim not in left.dims + right.dims
        or (
            op == "Mul"
            and (dim not in left.dims or dim not in right.dims)
            and is_linear(left, dim)
            and is_linear(right, dim)
        )
        for op, left, right, _ in size.compounds
    )


def literal(value: Any) -> Any:
    """It is compiled in, so a trace has to settle on its value."""
    if isinstance(value, list | tuple):
        return [*map(literal, value)]
    return int(value) if isinstance(value, torch.SymInt) else value


class Shapes:
    def __init__(self, kernel: Kernel, description: Description, numbers: Iterable[str]) -> None:
        """`numbers` names the scalars of a call, any of which may be a dim."""
        self.kernel, self.description, self.numbers = kernel, description, [*numbers]
        parameters = description.parameters
        self.inputs = [each for each in parameters if each.kind in ("In", "InOut")]
        self.results = [each for each in parameters if each.kind == "Out"]

        # Each step finds a dim from an axis of an input. A free dim has to be given.
        self.steps: list[tuple[str, str, int]] = []
        self.free_dims: list[str] = []
        given = {dim for each in self.inputs for axis in each.axes for dim in axis.dims}
        solved = {*description.dims, *(given & {*description.starred}), *self.numbers}
        wanted = [dim for each in self.results for axis in each.axes for dim in axis.dims]
        # Half of a pair is compiled in.
        solved |= {dim for dim in wanted if dim.endswith("]")}
        while missing := [dim for dim in wanted if dim not in solved]:
            if step := self.next_step(solved):
                self.steps.append(step)
            else:
                self.free_dims.append(missing[0])
            solved.add(step[0] if step else missing[0])

    def next_step(self, solved: set[str]) -> tuple[str, str, int] | None:
        for tensor in self.inputs:
            for position, axis in enumerate(tensor.axes):
                unknown = [*{*axis.dims} - solved]
                if len(unknown) == 1 and is_linear(axis, unknown[0]):
                    return unknown[0], tensor.name, position
        return None

    def outputs(self, arguments: dict[str, Any], device: Any) -> list[Any]:
        """Only the call itself checks that the arguments fit."""
        if self.description.is_operation:
            return [self.output_of_operation(arguments)]
        if self.description.is_generic:
            return self.instance(arguments).outputs(arguments, device)
        dims = self.description.dims | arguments
        if absent := [dim for dim in self.free_dims if dim not in dims]:
            raise _errors.TypeError(f"no input decides the dim {absent[0]}; bind it with `set`")
        groups, lengths = self.split(arguments)
        for dim, name, position in self.steps:
            axis = next(each for each in self.inputs if each.name == name).axes[position]
            rest, one = (evaluate(axis, dims | {dim: value}) for value in (0, 1))
            dims[dim] = (lengths[name][position] - rest) // (one - rest)
        dtypes = {each.dtype: arguments[each.name].dtype for each in self.inputs}
        dtypes |= DTYPES | {name: DTYPES[its] for name, its in self.description.dtypes.items()}

        def empty(tensor: Parameter) -> Any:
            if tensor.dtype not in dtypes:
                raise _errors.TypeError(f"no input decides `{tensor.dtype}`; bind it with `set`")
            shape: list[Any] = []
            for axis in tensor.axes:
                group = self.group(axis)
                shape += groups[group] if group in groups else [evaluate(axis, dims)]
            for other in self.inputs:
                if other.axes == tensor.axes and list(arguments[other.name].shape) == shape:
                    return torch.empty_like(arguments[other.name], dtype=dtypes[tensor.dtype])
            return torch.empty(shape, dtype=dtypes[tensor.dtype], device=device)

        return [empty(tensor) for tensor in self.results]

    def group(self, axis: Size) -> str | None:
        return next((dim for dim in axis.dims if dim in self.description.starred), None)

    def split(self, arguments: dict[str, Any]) -> tuple[dict[Any, Any], dict[str, list[Any]]]:
        """The axes of each starred dim, and for each input the length of each declared axis."""
        groups: dict[Any, Any] = {}
        lengths = {}
        by_stars = sorted(self.inputs, key=lambda each: sum(map(bool, map(self.group, each.axes))))
        for tensor in by_stars:
            shape, stars = list(arguments[tensor.name].shape), [*map(self.group, tensor.axes)]
            # One starred dim takes the axes that the others leave.
            own = min(filter(None, stars), key=groups.__contains__, default=None)
            widths = [0 if star == own and own else len(groups.get(star, [1])) for star in stars]
            if len(shape) < sum(widths):
                raise _errors.ValueError(f"`{tensor.name}` needs at least {sum(widths)} axes")
            spare, found = len(shape) - sum(widths), []
            for star, width in zip(stars, widths, strict=True):
                count = spare if star == own and own else width
                taken, shape = shape[:count], shape[count:]
                if star:
                    groups[star] = torch.broadcast_shapes(groups.get(star, ()), taken)
                found.append(None if star else taken[0])
            lengths[tensor.name] = found
        return groups, lengths

    def instance(self, arguments: dict[str, Any]) -> Shapes:
        """The ordinary kernel that serves these arguments. Of a length, only being 1 counts."""
        tensors = [
            (name, NAMES[tensor.dtype], [1 if length == 1 else 0 for length in tensor.shape])
            for name, tensor in ((each.name, arguments[each.name]) for each in self.inputs)
            if tensor is not None
        ]
        literals = [
            (each.name, literal(value))
            for each in self.description.parameters
            if each.is_literal and (value := arguments.get(each.name)) is not None
        ]
        instance = Description.read(self.kernel._describe_instance(tensors, literals))
        instance = instance._replace(starred=self.description.starred)
        return Shapes(self.kernel, instance, [*self.numbers, *self.free_dims])

    def output_of_operation(self, arguments: dict[str, Any]) -> Any:
        """These have the shapes of their namesakes in torch."""
        name, parameters = self.description.name, self.description.parameters
        given = {each.name: each.bound for each in parameters if each.bound is not EMPTY}
        given |= arguments
        if "keepdim" in given:
            given["keepdim"] = bool(given["keepdim"])
        x = given.pop("x")
        if name.endswith("softmax") or "src" in given or "source" in given:
            return x.new_empty(x.shape)
        if "index" in given:
            given["index"] = given["index"].long()
        result = getattr(torch, name)(x, **given)
        return result.new_empty(result.shape)
