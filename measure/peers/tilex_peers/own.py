"""A user's own torch function."""

import ast
import inspect
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from .case import Case, Refusal


def function(case: Case, path: str, text: str, name: str) -> Callable[..., Any]:
    """It takes the input tensors in order, and by name any scalar or dim that it asks for."""
    module = sys.modules["__measured__"] = ModuleType("__measured__")
    module.__file__ = path
    sys.path.append(str(Path(path).parent))
    exec(compile(text.removeprefix("\ufeff"), path, "exec"), vars(module))  # noqa: S102
    found = getattr(module, name, None)
    if not callable(found):
        raise Refusal(f"{Path(path).name} has no function called `{name}`")
    inputs = [tensor.name for tensor in case.tensors if tensor.role != "out"]
    try:
        signature = inspect.signature(getattr(found, "forward", found))
    except ValueError:  # One of torch's own, such as `f = torch.relu`.
        return found  # type: ignore[no-any-return]
    asked = [*signature.parameters][len(inputs) :]
    keywords = {key: value(case.settings[key]) for key in asked if key in case.settings}
    try:
        signature.bind(*inputs, **keywords)
    except TypeError as error:
        raise Refusal(
            f"`{name}` has to take the tensors {', '.join(inputs)}, and may take any of "
            f"{', '.join(case.settings)} by name: {error}"
        ) from None
    return partial(found, **keywords) if keywords else found


def value(setting: str) -> Any:
    try:
        return ast.literal_eval(setting)
    except ValueError:
        return float(setting) if setting.lstrip("-") in ("inf", "nan") else setting
