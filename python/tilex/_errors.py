"""The package's exceptions."""

import builtins
from typing import Any


class Error(Exception):
    """Anything that tilex refuses. It is also the built-in exception that fits, where one does."""

    __module__ = "tilex"


class TypeError(Error, builtins.TypeError):
    pass


class ValueError(Error, builtins.ValueError):
    pass


class IndexError(Error, builtins.IndexError):
    pass


class ZeroDivisionError(Error, builtins.ZeroDivisionError):
    pass


class MemoryError(Error, builtins.MemoryError):
    pass


class OSError(Error, builtins.OSError):
    pass


BY_KIND: dict[str, type[Error]] = {
    "Source": ValueError,
    "Plan": ValueError,
    "Type": TypeError,
    "Value": ValueError,
    "Index": IndexError,
    "ZeroDivision": ZeroDivisionError,
    "Memory": MemoryError,
    "Io": OSError,
}


def make(kind: str, message: str, kernel: Any) -> Error:
    """For the native half. `kind` is one of the Rust crate's, and `kernel` may be None."""
    recipe = vars(kernel).get("_own_recipe") if kernel is not None else None
    if recipe is not None:
        message = recipe.origins.relocate(message)
    return BY_KIND.get(kind, Error)(message)
