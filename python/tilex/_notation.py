"""What the names of `tilex.language` are while Python itself runs."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar, cast

from . import _errors

Function = TypeVar("Function", bound=Callable[..., Any])


class Notation:
    """Lets Python evaluate an annotation such as `Out[T[*R, 2 * H]]`, to no effect."""

    def __getitem__(self, other: object) -> Self:
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __getitem__
    __mul__ = __rmul__ = __floordiv__ = __rfloordiv__ = __getitem__

    def __iter__(self) -> Iterator[Self]:
        yield self

    def __call__(self, value: object) -> Any:
        raise _errors.TypeError("a dtype casts only inside a kernel; use `.astype` or `.to` here")


if TYPE_CHECKING:

    class Subscripted(type):
        def __getitem__(cls, axes: Any) -> Any: ...
        def __call__(cls, value: Any) -> Any: ...

    class Annotation(Subscripted, Any, Protocol):  # type: ignore[misc]
        """As a metaclass, it lets pyright take an instance for a type and its subscript for a value.

        As an empty protocol it accepts any default, and through `Any` it has every operator.
        """


def notation(declared: Callable[[], None]) -> Annotation:
    """A name for annotations. Pyright refuses a variable in one, but not a decorated function."""
    made = Notation()
    made.__doc__ = declared.__doc__
    return cast("Annotation", made)


def outside_a_kernel(name: str) -> Exception:
    return _errors.TypeError(
        f"`{name}` of tilex.language works only inside a kernel; decorate the function with "
        "@tilex.kernel, or call NumPy's"
    )


def also_python(function: Function) -> Function:
    """Makes a call outside a kernel go to Python's function of the same name."""
    own = getattr(builtins, function.__name__)

    @functools.wraps(function)
    def forward(*arguments: Any, **keywords: Any) -> Any:
        return own(*arguments, **keywords)

    return cast(Function, forward)
