"""What the outer names of a kernel and of its helpers stand for.

A number, and anything in a closure, keeps the value that it had when it was first found. A function
in a module is looked up as Python does, so defining it again changes the kernel. The exception is a
name that a loop around the `def` assigns, since each trip means to make a kernel of its own.
"""

import ast
import numbers
import sys
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from . import _source
from ._signature import DTYPE_NAMES

MISSING = object()

# Their functions are not tile code, so they are never read as helpers.
ARRAY_LIBRARIES = ("numpy", "torch")
LANGUAGE = "tilex.language"
# After `from numpy import full`, `full` is still the tile language's.
NAMESAKES = ("builtins", "math", "numpy", "torch", "torch.nn.functional", "torch.special")


class Binding(NamedTuple):
    """What a module or a function held under a name. The native half checks these at every call."""

    holder: dict[str, Any] | FunctionType
    name: str
    # The holder itself, if it held nothing.
    value: object


class Scope:
    """The outer names of one function, for one kernel."""

    def __init__(self, function: FunctionType) -> None:
        self.function, self.source = function, _source.find(function)
        self.code = function.__code__
        self.values: dict[tuple[str, bool], object] = {}
        self.loop_variables = {
            each.name if isinstance(each, ast.FunctionDef) else each.id
            for loop in ast.walk(self.source.statement)
            if isinstance(loop, ast.For | ast.While) and self.source.node in ast.walk(loop)
            for each in ast.walk(loop)
            if isinstance(each, ast.FunctionDef)
            or (isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store))
        }

    def look_up(self, node: ast.expr, bindings: list[Binding], is_called: bool = False) -> object:
        """For a name, or an attribute of a module. Adds the bindings that the answer rests on."""
        if isinstance(node, ast.Name):
            name, namespace, module = node.id, self.function.__globals__, None
        elif isinstance(node, ast.Attribute) and isinstance(
            module := self.look_up(node.value, bindings), ModuleType
        ):
            name, namespace = node.attr, vars(module)
        else:
            return MISSING
        path, free = ast.unparse(node), self.function.__code__.co_freevars
        known = self.values.get((path, is_called), MISSING)
        is_fixed = path in free or path in self.loop_variables or is_number(known)
        if known is not MISSING and is_fixed:
            return known
        if path in free:
            try:
                value = (self.function.__closure__ or ())[free.index(path)].cell_contents
            except ValueError:
                value = MISSING
        else:
            held = namespace.get(name, namespace)
            bindings.append(Binding(namespace, name, held))
            value = getattr(module, name, MISSING) if module else namespace.get(name, MISSING)
        # A helper outlives a `del` of its name, and a script's `mean = 0.5` is not what `mean(x)` calls.
        if value is not MISSING and (callable(value) or not is_called):
            self.values[path, is_called] = value
        return self.values.get((path, is_called), MISSING)


def is_number(value: object) -> bool:
    return isinstance(usable(value), int | float)


def usable(value: object) -> object:
    """A plain number or a helper, or else `MISSING`."""
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        value = value.item()  # type: ignore[attr-defined]
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, FunctionType):
        library = (value.__module__ or "").partition(".")[0]
        return MISSING if library in ARRAY_LIBRARIES or value.__module__ == LANGUAGE else value
    return MISSING


def is_namesake(name: str, value: object) -> bool:
    """Whether `value` is what a library calls `name`, or is the dtype that tilex calls so."""
    modules = [sys.modules.get(each) for each in (*NAMESAKES, "ml_dtypes", LANGUAGE)]
    spellings = (name, "bool_" if name == "bool" else DTYPE_NAMES.get(name, name))
    return any(vars(m).get(each, MISSING) is value for m in modules if m for each in spellings)
