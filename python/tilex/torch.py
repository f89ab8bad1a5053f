"""The `torch.compile` backend, and kernels as PyTorch operators."""

from __future__ import annotations

import json
import math
import re
from typing import Any

from . import _errors
from ._gradients import Backward, library_backward
from ._graph.backend import backend, explain
from ._kernel import Kernel
from ._operator import KERNELS, Operator
from ._shapes import Shapes
from ._signature import EMPTY, Parameter

__all__ = ["backend", "explain", "register"]


def register(kernel: Kernel, name: str | None = None, backward: Kernel | None = None) -> Any:
    """Registers `kernel` as a custom operator with a shape function, and returns the operator.

    It takes the kernel's inputs and scalars, then by keyword any dim that no input determines.
    It returns the `Out` tensors.

    Args:
        name: As `namespace::name`. The default is `tilex::` and the kernel's name. An operator of
            the same name is replaced.
        backward: A kernel for the gradients. It takes any of the parameters of `kernel` by their
            names, and `grad_y` for an output `y`. It writes `grad_x` for an input `x`. The
            library's row kernels have their own.
    """
    if not isinstance(kernel, Kernel) or not isinstance(backward, Kernel | None):
        raise _errors.TypeError("tilex.torch.register takes a kernel, and another as `backward`")
    name = name or f"tilex::{kernel.__name__}"
    if not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII):
        raise _errors.ValueError(
            f"`{name}` cannot name an operator; write `namespace::name` in ASCII"
        )
    description = kernel._description
    parameters = [each for each in description.parameters if each.bound is EMPTY]
    shapes = Shapes(kernel, description, [each.name for each in parameters])
    backward = backward or library_backward(kernel)
    gradients = backward and Backward(description, backward._description)
    operator = define(kernel, name, parameters, shapes)
    if backward and gradients:
        operator.attach(gradients, register(backward, f"{name}_backward"))
    for position, each in enumerate(each for each in parameters if each.kind != "Out"):
        # A schema has no type for "a number or a tensor", so the number gets an overload.
        if each.kind == "ScalarOrIn":
            number = each._replace(kind="Scalar")
            changed = [number if other is each else other for other in parameters]
            overload = define(kernel, f"{name}.number", changed, shapes)
            operator.for_number = position, each.name, overload
    return operator


def define(kernel: Kernel, name: str, parameters: list[Parameter], shapes: Shapes) -> Operator:
    inputs = [each for each in parameters if each.kind != "Out"]
    tensors = [each.name for each in inputs if each.kind in ("In", "InOut", "ScalarOrIn")]
    output_names = [each.name for each in parameters if each.kind == "Out"]
    tensors.sort(key=lambda name: next(e.default is None for e in inputs if e.name == name))
    if not tensors:
        raise _errors.TypeError(
            f"`{kernel.__name__}` takes no tensor, so PyTorch cannot choose a device for it; give "
            "it an input"
        )

    def by_name(arguments: tuple[Any, ...], dims: dict[str, Any]) -> dict[str, Any]:
        defaults = {each.name: each.default for each in inputs}
        given = zip(defaults, arguments, strict=False)
        return defaults | {name: value for name, value in given if value is not None} | dims

    def run(*arguments: Any, **dims: Any) -> Any:
        given = by_name(arguments, dims)
        present = [given[each] for each in tensors if given[each] is not None]
        if shapes.description.is_operation or all(each.is_contiguous() for each in present):
            return kernel(**given)
        # The strides must be the shape function's, also where tilex's rule differs from torch's.
        outputs = shapes.outputs(given, given[tensors[0]].device)
        return kernel(**given, **dict(zip(output_names, outputs, strict=True)))

    def shape_function(*arguments: Any, **dims: Any) -> Any:
        operator.admit(arguments)
        given = by_name(arguments, dims)
        outputs = shapes.outputs(given, given[tensors[0]].device)
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    operator = Operator(name, schema(inputs, shapes.free_dims, len(parameters) - len(inputs)), run)
    operator.register_fake(shape_function)
    KERNELS[name] = kernel
    return operator


def schema(inputs: list[Parameter], dims: list[str], outputs: int) -> str:
    declared = []
    for position, each in enumerate(inputs):
        # torch allows no required parameter after an optional one.
        is_optional = all(e.default is not EMPTY for e in inputs[position:])
        kind, default = schema_type(each, position), each.default
        # A schema cannot spell an infinity, so None stands for such a default too.
        if default is None or (isinstance(default, float) and not math.isfinite(default)):
            kind, default = f"{kind}?", None
        default = json.dumps(default) if isinstance(default, str) else default
        declared.append(f"{kind} {each.name}={default}" if is_optional else f"{kind} {each.name}")
    if dims:
        declared += ["*", *(f"SymInt {dim}" for dim in dims)]
    results = "Tensor" if outputs == 1 else f"({', '.join(['Tensor'] * outputs)})"
    return f"({', '.join(declared)}) -> {results}"


def schema_type(parameter: Parameter, position: int) -> str:
    if parameter.kind != "Scalar":
        others = {"InOut": f"Tensor(a{position}!)", "Word": "str", "Pair": "SymInt[2]"}
        return others.get(parameter.kind, "Tensor")
    if parameter.dtype in ("u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64"):
        return "SymInt"
    return "bool" if parameter.dtype == "bool" else "Scalar"
