"""Matches a backward kernel's parameters with those of its forward kernel, by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import _errors
from ._kernel import Kernel, build
from ._signature import EMPTY, Description

PREFIX = "grad_"
# For each of the library's kernels that has one, the name within `_NAME_backward`.
OWN = "rmsnorm layernorm add_rmsnorm softmax log_softmax swiglu gelu_erf gelu_tanh gelu_residual"
LIBRARY = {name: name for name in (*OWN.split(), "rope", "rope_interleaved", "route_topk")}
LIBRARY |= {"masked_softmax": "softmax", "causal_softmax": "softmax"}
LIBRARY |= {"gelu": "gelu_erf", "route_top2": "route_topk"}


def library_backward(kernel: Kernel) -> Kernel | None:
    recipe = kernel._recipe
    if recipe.code is not None or recipe.file not in LIBRARY:
        return None
    name = f"_{LIBRARY[recipe.file]}_backward"
    return build(recipe._replace(file=name, plan_json=None, settings=()))


class Backward:
    """Of a tensor that is updated in place, it sees the new values, and updates the gradient."""

    def __init__(self, forward: Description, backward: Description) -> None:
        self.name = backward.name
        kinds = {each.name: each.kind for each in forward.parameters}
        self.inputs = [e.name for e in forward.parameters if e.kind != "Out" and e.bound is EMPTY]
        self.outputs = [name for name, kind in kinds.items() if kind == "Out"]
        self.updated = [name for name, kind in kinds.items() if kind == "InOut"]
        self.settled = {
            each.name: each.default if each.bound is EMPTY else each.bound
            for each in forward.parameters
        }
        self.takes = [e.name for e in backward.parameters if e.kind != "Out" and e.bound is EMPTY]
        self.gives = [each.name for each in backward.parameters if each.kind == "Out"]
        self.updates = [each.name for each in backward.parameters if each.kind == "InOut"]
        self.saved = [name for name in self.takes if name in kinds]

        for each in backward.parameters:
            of = kinds.get(each.name.removeprefix(PREFIX)) if each.name.startswith(PREFIX) else None
            is_gradient = (each.kind, of) in (("In", "Out"), ("Out", "In"), ("InOut", "InOut"))
            is_read = each.kind not in ("Out", "InOut") and (
                each.name in kinds or each.default is not EMPTY or each.bound is not EMPTY
            )
            if not is_gradient and not is_read:
                raise _errors.TypeError(
                    f"`{backward.name}` has `{each.text}`, which matches nothing of "
                    f"`{forward.name}`; it may read that kernel's parameters and `{PREFIX}y` for an "
                    f"output `y`, write `{PREFIX}x` for an input `x`, and update that of an `InOut`"
                )

    def save(self, context: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        given = zip(self.inputs, inputs, strict=False)
        values = self.settled | {name: value for name, value in given if value is not None}
        values |= dict(zip(self.outputs, outputs, strict=True))
        context.tensors = [name for name in self.saved if torch.is_tensor(values[name])]
        context.numbers = {name: values[name] for name in self.saved if name not in context.tensors}
        context.save_for_backward(*(values[name] for name in context.tensors))

    def run(
        self, operator: Callable[..., Any], context: Any, gradients: Sequence[Any]
    ) -> tuple[Any, ...]:
        """From the gradients of what was updated and then of the outputs, those of the inputs."""
        names = [PREFIX + name for name in (*self.updated, *self.outputs)]
        values = dict(zip(names, gradients, strict=True))
        values |= {name: values[name].clone() for name in self.updates}
        values |= context.numbers | dict(zip(context.tensors, context.saved_tensors, strict=True))
        results = operator(**{name: values[name] for name in self.takes if name in values})
        found = {name: values[name] for name in self.updates}
        found |= zip(self.gives, [results] if len(self.gives) == 1 else results or (), strict=True)

        wanted = [*zip(self.inputs, context.needs_input_grad, strict=False)]
        for name, is_needed in wanted:
            if is_needed and PREFIX + name not in found:
                raise _errors.ValueError(
                    f"`{name}` requires grad, but `{self.name}` writes no `{PREFIX}{name}`; detach it"
                )
        return tuple(found[PREFIX + name] if is_needed else None for name, is_needed in wanted)
