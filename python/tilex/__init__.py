"""Compiles small tensor kernels to planned SIMD code, and runs them on NumPy and torch arrays.

`compile` takes source text or a file, `kernel` takes a Python function, and `ops` holds the
library. `tilex.torch` compiles whole models and makes any kernel a PyTorch operator, and `tilex.language` has the names for
editors.
"""

import importlib
import types

from . import _native, ops
from ._errors import Error
from ._kernel import Kernel, compile, explain, kernel

__all__ = ["Error", "Kernel", "compile", "explain", "kernel", "ops"]
__version__: str = _native.VERSION


def __getattr__(name: str) -> types.ModuleType:
    # Importing torch takes seconds, so it waits until it is wanted.
    if name in ("torch", "language"):
        return importlib.import_module(f"tilex.{name}")
    raise AttributeError(f"module 'tilex' has no attribute {name!r}")
