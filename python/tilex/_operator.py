"""A custom operator that lets no derivative go missing.

PyTorch's own fails in `backward` through an output. But it drops a tangent, and it leaves a tensor
that it has updated with the history of the old values. The rule is in `src/tensors/rule.rs`.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch._library.autograd import make_autograd_impl
from torch._library.custom_ops import CustomOpDef

from . import _errors, _native
from ._gradients import Backward
from ._kernel import Kernel

# By the name of its operator, so that a compiled graph can call it directly.
KERNELS: dict[str, Kernel] = {}


class Overwritten(torch.autograd.Function):  # type: ignore[misc]
    """Records that a kernel computes `target` anew from `sources`."""

    @staticmethod
    def forward(context: Any, target: Any, message: str, *sources: Any) -> Any:
        context.mark_dirty(target)
        context.message = message
        return target

    @staticmethod
    def backward(context: Any, gradient: Any) -> NoReturn:
        raise _errors.ValueError(context.message)


class Operator(CustomOpDef):  # type: ignore[misc]
    # The position and name of a parameter that also takes a number, and the overload for that.
    for_number: tuple[int, str, Operator] | None = None
    # For one that updates a tensor, which `register_autograd` refuses.
    updating: Any = None

    def __init__(self, name: str, schema: str, run: Callable[..., Any]) -> None:
        super().__init__(*name.split("::"), schema, run)
        self.register_kernel("cpu", run)
        declared = self._opoverload._schema.arguments
        self.tensors = [(at, e.name) for at, e in enumerate(declared) if "Tensor" in str(e.type)]
        self.pairs = [(at, e.name) for at, e in enumerate(declared) if e.N == 2]
        self.updated = [(at, name) for at, name in self.tensors if declared[at].alias_info]
        # It heeds a formula from `register_autograd`, as the kernel that it hides does.
        self.record = make_autograd_impl(self._opoverload, self)
        self._lib.impl(self._name, self.autograd, "AutogradCPU", with_keyset=True)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        # torch repeats a plain integer for a pair, but not a symbolic one.
        for at, name in self.pairs:
            if at < len(arguments) and isinstance(arguments[at], int | torch.SymInt):
                arguments = (*arguments[:at], [arguments[at]] * 2, *arguments[at + 1 :])
            elif isinstance(keywords.get(name), int | torch.SymInt):
                keywords[name] = [keywords[name]] * 2
        if self.for_number is not None:
            at, name, overload = self.for_number
            value = arguments[at] if at < len(arguments) else keywords.get(name)
            if isinstance(value, (numbers.Number, torch.SymInt, torch.SymFloat)):
                return overload(*arguments, **keywords)
        return self._opoverload(*arguments, **keywords)

    def attach(self, backward: Backward, operator: Operator) -> None:
        """Gives it the gradients that `operator`, a backward kernel, computes."""

        def gradients(context: Any, *of_results: Any) -> tuple[Any, ...]:
            return backward.run(operator, context, of_results)

        def save(ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
            backward.save(ctx, inputs, output if isinstance(output, tuple) else [output])

        def update(context: Any, *arguments: Any) -> tuple[Any, ...]:
            *arguments_only, dims = arguments
            outputs = self._opoverload(*arguments_only, **dims)
            outputs = [outputs] if torch.is_tensor(outputs) else outputs or []
            backward.save(context, arguments_only, outputs)
            targets = [arguments[at] for at, _ in self.updated]
            context.mark_dirty(*targets)
            return (*targets, *outputs)

        def update_gradients(context: Any, *of_results: Any) -> tuple[Any, ...]:
            found = gradients(context, *of_results)
            return (*found, None)[: len(context.needs_input_grad)]

        if not self.updated:
            self.register_autograd(gradients, setup_context=save)
            return
        methods = {"forward": staticmethod(update), "backward": staticmethod(update_gradients)}
        self.updating = type(f"{self._name}_", (torch.autograd.Function,), methods)

    def operands(self, arguments: tuple[Any, ...]) -> list[tuple[str, Any]]:
        """An optional one may be None, or left off the end."""
        given = [(name, arguments[at]) for at, name in self.tensors if at < len(arguments)]
        return [(name, tensor) for name, tensor in given if tensor is not None]

    def admit(self, arguments: tuple[Any, ...]) -> None:
        _native.admit_operands(self.operands(arguments))

    def autograd(self, keys: Any, /, *arguments: Any, **dims: Any) -> Any:
        self.admit(arguments)
        if self.updated and torch.is_grad_enabled():
            if self.updating and any(each.requires_grad for _, each in self.operands(arguments)):
                outputs = self.updating.apply(*arguments, dims)[len(self.updated) :]
                return outputs[0] if len(outputs) == 1 else outputs or None
            self.mark_updated(arguments)
        return self.record(keys, *arguments, **dims)

    def mark_updated(self, arguments: tuple[Any, ...]) -> None:
        sources = [each for _, each in self.operands(arguments) if each.requires_grad]
        for at, name in self.updated:
            target = arguments[at]
            if not sources or not target.is_floating_point():
                continue
            message = (
                f"`{self._qualname}` updates `{name}`, and has no backward kernel; detach its "
                "arguments, or call it under `torch.no_grad()`"
            )
            # PyTorch refuses to update a leaf in place, and `torch.func` always wants the gradient.
            base = target if target._base is None else target._base
            is_leaf = base.is_leaf and base.requires_grad
            if is_leaf or torch._C._are_functorch_transforms_active():
                raise _errors.ValueError(message)
            Overwritten.apply(target, message, *sources)
