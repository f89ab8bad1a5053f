"""The entry points: the backend itself, and its explanation."""

from __future__ import annotations

import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.fx import GraphModule

from .. import _errors
from .._kernel import Kernel
from . import decompositions
from .nodes import Unsupported
from .replay import Replay
from .segments import Cut, Segment, rebuilt
from .simplify import simplify


class Compiler:
    def __init__(self, is_strict: bool, explains: bool = False) -> None:
        self.is_strict, self.explains = is_strict, explains
        self.calls: Counter[Kernel] = Counter()
        self.plans: dict[Kernel, str] = {}
        self.reasons: dict[Kernel, dict[str, None]] = defaultdict(dict)
        self.left: Counter[str] = Counter()

    def __call__(self, module: GraphModule, inputs: list[Any]) -> Any:
        # These take a second to import, which a program that only registers operators is spared.
        from torch._dynamo.backends.common import aot_autograd
        from torch._functorch.partitioners import min_cut_rematerialization_partition

        compiler = aot_autograd(
            fw_compiler=self.lower,
            decompositions=decompositions.table(),
            partition_fn=min_cut_rematerialization_partition,
        )
        try:
            # A gradient that is copied into its output's strides is spoilt where those overlap.
            with torch._functorch.config.patch(guess_tangent_strides_as_outputs=False):
                return compiler(module, inputs)
        except Unsupported as refusal:
            self.leave(Counter([f"a whole graph: {refusal}"]))
            return module.forward

    def lower(self, module: GraphModule, inputs: list[Any]) -> Any:
        from torch._functorch.aot_autograd import make_boxed_func

        if any(isinstance(each, torch.SymInt) for each in inputs) and returns_a_mutated_view():
            # AOTAutograd would look for that view at the offset which it has in a copy of the input.
            raise Unsupported("with dynamic shapes, it returns a view of an input that it mutates")
        simplify(module.graph)
        cut = Cut(module, torch.get_num_threads())
        self.leave(Counter(f"{node.target}: {reason}" for node, reason in cut.refused.items()))
        return make_boxed_func(rebuilt(module, cut, self.replay).forward)

    def leave(self, left: Counter[str]) -> None:
        if left and self.is_strict:
            raise _errors.ValueError(
                f"`strict` is set, but these are left to ATen:\n{listed(left)}"
            )
        self.left += left

    def replay(self, segment: Segment) -> tuple[Callable[..., Any], list[Any], list[Any]]:
        self.calls.update(step.kernel for step in segment.steps)
        for step in segment.steps:
            self.reasons[step.kernel][step.group.reason] = None
        native = Replay(segment, self.is_strict, self.plans.__setitem__ if self.explains else None)

        # FX calls only functions.
        def replay(dims: list[int], inputs: list[Any]) -> list[Any]:
            return native(dims, inputs)

        return replay, native.dims, native.inputs


def returns_a_mutated_view() -> bool:
    context = torch._guards.TracingContext.try_get()
    traced = context and context.fw_metadata
    return bool(traced) and any(
        output.output_type.name == "alias_of_input"
        and traced.input_info[output.base_idx].mutates_data
        for output in traced.output_info
    )


def listed(lines: Counter[str]) -> str:
    return "".join(
        f"  {line}{f' ({times} times)' * (times > 1)}\n" for line, times in lines.items()
    )


def backend(
    module: GraphModule,
    inputs: list[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """What `torch.compile(model, backend="tilex")` calls.

    With the option `strict`, an operator that is left to ATen is an error. A `mode` changes nothing.
    """
    if unknown := [*(options or {}).keys() - {"strict"}]:
        raise _errors.ValueError(f"tilex has no option `{unknown[0]}`; it has only `strict`")
    return Compiler(bool(options and options.get("strict")))(module, inputs)


def explain(model: Callable[..., Any], /, *inputs: Any, **keywords: Any) -> str:
    """Compiles and calls `model` once. Gives its kernels, their plans, and what was left to ATen and why."""
    compiler = Compiler(is_strict=False, explains=True)
    # Each explanation is one more compilation of the same code, which must not meet Dynamo's limit.
    with torch._dynamo.config.patch(
        recompile_limit=torch._dynamo.config.accumulated_recompile_limit
    ):
        torch.compile(model, backend=compiler, dynamic=False)(*inputs, **keywords)
    parts = [f"{compiler.calls.total()} calls of {len(compiler.calls)} kernels\n"]
    parts.append(
        f"Left to ATen:\n{listed(compiler.left)}" if compiler.left else "Nothing is left to ATen.\n"
    )
    for kernel, times in compiler.calls.items():
        code = kernel._recipe.code or f"# The library's {kernel.__name__}\n"
        plan = textwrap.indent(compiler.plans.get(kernel, ""), "  ")
        why = f"Its result is stored because {', or '.join(compiler.reasons[kernel])}."
        parts.append(f"# Called {times} time{'s' * (times > 1)}. {why}\n{code}\n{plan}")
    return "\n".join(parts)
