"""Kernels, and the two ways to make one."""

from __future__ import annotations

import functools
import inspect
import os
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple, Never, overload

from . import _errors, _native
from ._gather import gather
from ._origins import Origins
from ._scope import Binding, Scope
from ._signature import Description, signature

PLAN_FILE_BYTES = 32 << 20

Plan = str | os.PathLike[str] | None
Settings = Mapping[str, str | float] | None


class Recipe(NamedTuple):
    """All that makes a kernel. It needs no file, so it can go to another machine."""

    # For a kernel of the library, `file` is its name and there is no code.
    file: str = ""
    code: str | None = None
    name: str | None = None
    backend: str | None = None
    factors: str | None = None
    plan_json: str | None = None
    threads: int | None = None
    settings: tuple[tuple[str, str], ...] = ()
    origins: Origins = Origins()


class Version(NamedTuple):
    """What a kernel made from a function comes to, for as long as the bindings hold."""

    kernel: Kernel
    bindings: tuple[Binding, ...]


class Kernel(_native.Compiled):
    """A kernel, from `tilex.compile`, `@tilex.kernel` or `tilex.ops`.

    Call it with the inputs and scalars in declared order, or by name. `Out` tensors are allocated
    and returned, unless they are passed by name or as `out`. It compiles on first use, once for
    each set of dtypes and each kind of strides, and again for a shape that has run for a while. It
    serves any number of threads at once.
    """

    __module__ = "tilex"
    __name__: str
    # A kernel has a recipe of its own, or else gathers one from a function and passes its calls on.
    _own_recipe: Recipe
    _gather: Callable[[list[Binding]], Recipe] | None = None
    _version: Version | None = None

    def __init__(self, *arguments: Never, **keywords: Never) -> None:
        raise _errors.TypeError("make a kernel with tilex.compile or @tilex.kernel")

    def _renew(self) -> Kernel:
        """The native half calls this on first use, and whenever a binding has changed."""
        if self._gather is None:
            return self
        bindings: list[Binding] = []
        recipe, last = self._gather(bindings), self._version
        latest = last.kernel if last and last.kernel._own_recipe == recipe else unbuilt(recipe)
        distinct = {(id(each.holder), each.name): each for each in bindings}
        self._version = Version(latest, tuple(distinct.values()))
        return latest

    @property
    def _recipe(self) -> Recipe:
        return self._latest()._own_recipe

    @property
    def _description(self) -> Description:
        return Description.read(self._describe())

    @property
    def __signature__(self) -> inspect.Signature:
        return signature(self._description.parameters)

    def explain(self, /, *arguments: Any, **keywords: Any) -> str:
        """The plan that this call would follow, and why. Without arguments, that for any call."""
        return self._explain(*arguments, **keywords)

    def __repr__(self) -> str:
        own = self._description
        return f"<tilex kernel {own.name}({', '.join(each.text for each in own.parameters)})>"

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self._recipe._asdict()
        return restore, (PICKLE_VERSION, fields)


PICKLE_VERSION = 1


def restore(version: int, fields: dict[str, Any]) -> Kernel:
    """Pickles name this function, the fields of `Recipe` and the classes of `_origins`."""
    if version > PICKLE_VERSION:
        raise _errors.ValueError("this kernel was pickled by a later tilex; upgrade tilex")
    return shared(Recipe(**fields))


def unbuilt(recipe: Recipe) -> Kernel:
    """A kernel that follows its recipe on first use."""
    made = Kernel.__new__(Kernel)
    made._own_recipe = recipe
    return made


def build(recipe: Recipe) -> Kernel:
    built = unbuilt(recipe)
    built.__name__, built.__doc__, *_ = built._description
    return built


# A worker that is sent the same kernel with every task compiles it once.
shared = functools.lru_cache(maxsize=256)(build)


def options(backend: str | None, plan: Plan, threads: int | None, settings: Settings) -> Recipe:
    if not isinstance(backend, str | None) or not isinstance(plan, str | os.PathLike | None):
        raise _errors.TypeError("`backend` is a string, and `plan` a string or a path")
    if not isinstance(settings, Mapping | None):
        raise _errors.TypeError("`set` is a dict, such as {'N': 4096, 'T': 'bf16'}")
    if threads is not None and not (isinstance(threads, int) and 0 < threads < 1 << 31):
        raise _errors.ValueError(f"`threads` is {threads!r}; give a whole number from 1 up")
    pairs = tuple((str(name), str(value)) for name, value in (settings or {}).items())
    recipe = Recipe(backend=backend, threads=threads, settings=pairs)
    if plan is None:
        return recipe
    text = os.fspath(plan)
    if text.lower().endswith(".json") or ("=" not in text and os.path.isfile(text)):
        return recipe._replace(plan_json=read_plan(Path(text)))
    return recipe._replace(factors=text)


def read_plan(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(PLAN_FILE_BYTES + 1)
    except OSError as error:
        raise _errors.OSError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > PLAN_FILE_BYTES:
        raise _errors.ValueError(f"{path} is past the limit of {PLAN_FILE_BYTES >> 20} MiB")
    return data.decode("utf-8-sig", errors="replace")


def compile(
    source_or_path: str | os.PathLike[str],
    name: str | None = None,
    backend: str | None = None,
    plan: Plan = None,
    threads: int | None = None,
    *,
    set: Settings = None,
) -> Kernel:
    """Makes a kernel from source text, a `.tile` file or the name of a library kernel.

    Args:
        name: Which kernel, where the source has several.
        backend: `llvm`, `cranelift`, `interp` or `ascend-sim`.
        plan: Factors to force, such as `"distribution=local,width=8"`, or a plan file.
        threads: The most threads that a call may use.
        set: Dims, dtype variables and scalars to bind now, such as `{"N": 4096}`.
    """
    if not isinstance(source_or_path, str | os.PathLike) or not isinstance(name, str | None):
        raise _errors.TypeError(
            "tilex.compile takes source text or a path, and a name; for a function use tilex.kernel"
        )
    recipe, text = options(backend, plan, threads, set), os.fspath(source_or_path)
    if isinstance(source_or_path, str):
        if "\n" in text or text.lstrip().startswith("def "):
            code = textwrap.dedent(text.replace("\r\n", "\n")).encode(errors="replace").decode()
            return build(recipe._replace(file="<source>", code=code, name=name))
        if text.isidentifier() and (text in _native.library() or not os.path.isfile(text)):
            if name not in (None, text):
                raise _errors.ValueError(f"`{text}` already names a kernel; leave `name` out")
            return build(recipe._replace(file=text))
        if name is None and not os.path.isfile(text) and ".tile:" in text:
            text, _, name = text.rpartition(":")
    shown = text.encode(errors="replace").decode()
    return build(recipe._replace(file=shown, code=_native.read(text), name=name))


@overload
def kernel(function: Callable[..., object], /) -> Kernel: ...
@overload
def kernel(
    *,
    backend: str | None = None,
    plan: Plan = None,
    threads: int | None = None,
    set: Settings = None,
) -> Callable[[Callable[..., object]], Kernel]: ...
def kernel(
    function: Callable[..., object] | None = None,
    /,
    *,
    backend: str | None = None,
    plan: Plan = None,
    threads: int | None = None,
    set: Settings = None,
) -> Kernel | Callable[[Callable[..., object]], Kernel]:
    """Makes a kernel from a function in the tile language. It takes the options of `compile`.

    Import the language's names from `tilex.language`, or quote the annotations. It may call other
    Python functions and read numbers from its module or its closure. Those are read now or, if
    they are not yet defined, on first use. A helper that its module defines again takes effect.
    """
    recipe = options(backend, plan, threads, set)

    def decorate(function: Callable[..., object]) -> Kernel:
        if not isinstance(function, FunctionType):
            raise _errors.TypeError("tilex.kernel takes a function; for text use tilex.compile")
        scopes: dict[FunctionType, Scope] = {}

        def make_recipe(bindings: list[Binding]) -> Recipe:
            code, origins = gather(function, scopes, bindings)
            name = function.__code__.co_name
            return recipe._replace(file=origins.file, code=code, name=name, origins=origins)

        check_syntax(make_recipe([]))
        made = Kernel.__new__(Kernel)
        made._gather = make_recipe
        functools.update_wrapper(made, function, updated=())
        return made

    return decorate if function is None else decorate(function)


def check_syntax(recipe: Recipe) -> None:
    try:
        _native.parse(recipe.file, recipe.code or "")
    except _errors.Error as error:
        raise type(error)(recipe.origins.relocate(str(error))) from None


def explain(kernel: Kernel, /, *arguments: Any, **keywords: Any) -> str:
    """The same as `kernel.explain(...)`."""
    if not isinstance(kernel, Kernel):
        raise _errors.TypeError("tilex.explain takes a kernel, and then the arguments of a call")
    return kernel.explain(*arguments, **keywords)
