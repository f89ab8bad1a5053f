"""The library's kernels and index operations, by name. `tilex list` shows their signatures."""

from . import _kernel, _native

__all__ = [*_native.library()]  # noqa: PLE0604


def __getattr__(name: str) -> _kernel.Kernel:
    if name not in __all__:
        raise AttributeError(f"module 'tilex.ops' has no attribute {name!r}")
    kernel: _kernel.Kernel = globals().setdefault(name, _kernel.compile(name))
    return kernel


def __dir__() -> list[str]:
    return list(__all__)
