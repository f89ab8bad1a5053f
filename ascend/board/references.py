"""What a kernel's results are checked against, and what it is timed against."""

from __future__ import annotations

import inspect
import math
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from cases import DTYPES, Case, Impossible, Json, Refusal, Tensors
from torch.nn import functional

Function = Callable[..., Any]

# The library's row kernels as a PyTorch user would write them, by the convention of --torch.
ROWS: dict[str, Function] = {
    "rmsnorm": lambda x, w, eps: functional.rms_norm(x, w.shape, w, eps),
    "add_rmsnorm": lambda x, r, w, eps: functional.rms_norm(r.add_(x), w.shape, w, eps),
    "layernorm": lambda x, w, b, eps: functional.layer_norm(x, w.shape, w, b, eps),
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "masked_softmax": lambda x, keep: x.masked_fill(~keep, -math.inf).softmax(-1).nan_to_num(),
    "swiglu": lambda x, u: functional.silu(x) * u,
    "gelu": functional.gelu,
    "gelu_erf": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "gelu_residual": lambda x, u: functional.gelu(x, approximate="tanh") + u,
    "argmax": lambda x, dim: x.argmax(dim),
    "argmin": lambda x, dim: x.argmin(dim),
}


def load_function(spelling: str) -> tuple[Function, Path]:
    file, _, name = spelling.rpartition(":")
    function = runpy.run_path(file).get(name) if file else None
    if not callable(function):
        raise Refusal(f"`{spelling}` names no function; give --torch FILE.py:FUNCTION")
    return function, Path(file)


def peer(case: Case, function: Function | None) -> Function | None:
    """Takes the inputs in order, returns the `Out` tensors and updates the `InOut` ones."""
    function = function or ROWS.get(case.description["kernel"])
    if function is None:
        return None if case.is_planned else lambda *inputs: index_operation(case, *inputs)
    names = inspect.signature(function).parameters if inspect.isfunction(function) else {}
    numbers = {name: case.number(name) for name in names if name in case.settings}
    return lambda *inputs: function(*inputs, **numbers)


def expected(case: Case) -> Tensors:
    """The outputs, from tilex on the CPU for a planned kernel, and otherwise from CPU torch."""
    try:
        if case.is_planned:
            return on_the_cpu(case)
        # The kernel widens 16-bit floats too.
        wide = (each.float() if each.is_floating_point() else each for each in case.inputs.values())
        (y,) = case.outputs
        result = index_operation(case, *wide).reshape(case.shape(y))
        return {y["name"]: result.to(DTYPES[y["dtype"]])}
    except (ArithmeticError, IndexError, RuntimeError, ValueError) as error:
        raise Impossible(f"the case {case.name} is an error on the CPU too: {error}") from None


def on_the_cpu(case: Case) -> Tensors:
    try:
        import tilex
    except ImportError:
        raise Refusal("this kernel is checked against tilex on the CPU; install tilex") from None
    source = Path(__file__).with_name("kernel.tile")
    # The tensors give the dims, which have no names in a kernel of any rank.
    settings = {k: v for k, v in case.settings.items() if k not in case.description["dims"]}
    kernel = tilex.compile(source, case.description["kernel"], set=settings)
    outputs = {each["name"]: case.blank(each) for each in case.outputs}
    kernel(**case.inputs | outputs)
    return outputs


def index_operation(case: Case, *inputs: Any) -> Any:
    """As a PyTorch user would write it. Indices must not be negative."""
    given = {
        role: each for t, each in zip(case.given, inputs, strict=True) for role in t["serves_as"]
    }
    kind, axis, x = case.description["operation"], case.description["axis"], given["x"]
    if kind == "repeat":
        counts, size = given.get("index", case.scalar), case.shape(case.outputs[0])[axis]
        return x.repeat_interleave(counts, axis, output_size=size)
    index = given["index"].long()
    if kind == "gather":
        return x.index_select(axis, index) if index.dim() < x.dim() else x.gather(axis, index)
    return scatter(case, x, index, given["src"])


def scatter(case: Case, x: Any, index: Any, updates: Any) -> Any:
    axis, include_self = case.description["axis"], case.description["include_self"]
    reduce, alpha = case.description["reduce"], case.scalar
    if index.dim() < x.dim():
        if reduce == "sum" and include_self:
            return x.index_add(axis, index, updates, alpha=1 if alpha is None else alpha)
        index = index.view([-1] + [1] * (x.dim() - axis - 1)).expand(updates.shape)
    scaled = updates if alpha is None else updates * alpha
    if reduce is None:
        return x.scatter(axis, index, scaled)
    if reduce == "sum" and include_self:
        return x.scatter_add(axis, index, scaled)
    word = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    return x.scatter_reduce(axis, index, scaled, word, include_self=include_self)


def touched(case: Case, tensor: Json) -> int:
    """How many distinct elements the operation needs. An index may pick only a part of `x`."""
    elements = math.prod(case.shape(tensor))
    if tensor["serves_as"] != ["x"] or case.description["operation"] == "scatter":
        return elements
    places = {tensor["name"]: torch.arange(elements).reshape(case.shape(tensor))}
    return len(index_operation(case, *(case.inputs | places).values()).unique())
