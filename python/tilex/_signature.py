"""A kernel's parameters, as Python sees them."""

from __future__ import annotations

import inspect
import json
from typing import Any, NamedTuple

DTYPE_NAMES = {
    "bool": "bool",
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
}
EMPTY: Any = inspect.Parameter.empty


class Size(NamedTuple):
    """The length of an axis: a constant, plus multiples of dims and of `op(left, right)`."""

    constant: int
    terms: dict[str, int]
    compounds: list[tuple[str, Size, Size, int]]

    @classmethod
    def read(cls, fields: dict[str, Any]) -> Size:
        compounds = [(op, cls.read(a), cls.read(b), by) for op, a, b, by in fields["compounds"]]
        return cls(fields["constant"], dict(fields["terms"]), compounds)

    @property
    def dims(self) -> list[str]:
        """With repeats."""
        inner = [dim for _, a, b, _ in self.compounds for dim in a.dims + b.dims]
        return [*self.terms, *inner]


class Parameter(NamedTuple):
    name: str
    # One of the Rust crate's: In, Out, InOut, Scalar, ScalarOrIn, Word or Pair.
    kind: str
    annotation: str
    text: str
    # A dtype, or a dtype variable.
    dtype: str
    # Of a generic kernel, those but for a `...`.
    axes: list[Size]
    default: Any
    # What `set` gave it.
    bound: Any
    # Whether each of its values is compiled in.
    is_literal: bool

    @classmethod
    def read(cls, fields: dict[str, Any]) -> Parameter:
        def value(key: str, absent: Any) -> Any:
            found = fields.get(key, absent)
            return float(found["float"]) if isinstance(found, dict) else found

        return cls(
            **{key: fields[key] for key in ("name", "kind", "annotation", "text", "dtype")},
            axes=[Size.read(axis) for axis in fields.get("axes", ())],
            default=value("default", None if fields["kind"] == "Out" else EMPTY),
            bound=value("bound", EMPTY),
            is_literal=fields.get("is_literal", False),
        )


class Description(NamedTuple):
    """What `description.rs` in the `tilex` crate writes."""

    name: str
    doc: str | None
    is_operation: bool
    is_generic: bool
    parameters: list[Parameter]
    starred: list[str]
    # Those that are set.
    dims: dict[str, int]
    dtypes: dict[str, str]

    @classmethod
    def read(cls, text: str) -> Description:
        fields = json.loads(text)
        fields["parameters"] = [Parameter.read(each) for each in fields["parameters"]]
        return cls(**fields | {key: dict(fields[key]) for key in ("dims", "dtypes")})


def signature(parameters: list[Parameter]) -> inspect.Signature:
    """Outputs go by keyword. So does a required parameter after an optional one, as Python insists."""
    shown, by_keyword, has_default = [], False, False
    for each in sorted(parameters, key=lambda each: each.kind == "Out"):
        is_required = each.default is EMPTY
        by_keyword |= each.kind == "Out" or (has_default and is_required)
        has_default |= not is_required
        kind = (
            inspect.Parameter.KEYWORD_ONLY
            if by_keyword
            else inspect.Parameter.POSITIONAL_OR_KEYWORD
        )
        shown.append(
            inspect.Parameter(each.name, kind, default=each.default, annotation=each.annotation)
        )
    if any(each.kind == "Out" for each in parameters) and all(each.name != "out" for each in shown):
        shown.append(inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None))
    return inspect.Signature(shown)
