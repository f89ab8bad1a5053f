"""A kernel's parameters, as Python sees them."""

import ast
import inspect
from typing import NamedTuple


class Parameter(NamedTuple):
    name: str
    # One of the Rust crate's: In, Out, InOut, Scalar, ScalarOrIn or Word.
    kind: str
    annotation: str
    default: object

    @classmethod
    def parse(cls, kind: str, declaration: str) -> "Parameter":
        name, _, rest = declaration.partition(": ")
        annotation, _, text = rest.partition(" = ")
        default: object = None if kind == "Out" else inspect.Parameter.empty
        if text:
            is_special = text.lstrip("-").lower() in ("inf", "nan")
            default = float(text) if is_special else ast.literal_eval(text)
        return cls(name, kind, annotation, default)


def signature(parameters: list[Parameter]) -> inspect.Signature:
    """Outputs go by keyword. So does a required parameter after an optional one, as Python insists."""
    shown, by_keyword, has_default = [], False, False
    for each in sorted(parameters, key=lambda each: each.kind == "Out"):
        is_required = each.default is inspect.Parameter.empty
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
