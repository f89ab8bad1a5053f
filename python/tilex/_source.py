"""Finds the text that a function was compiled from.

Python keeps only a file name and a line number, and the file may have changed since it was
imported. So a `def` counts only if it compiles to the function's own bytecode. The annotation of a
local variable leaves no trace there, so a `def` with one must come from a text known to be imported.
"""

import ast
import inspect
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import NamedTuple

from . import _errors, _imports

# Any other loader, such as pytest's, may rewrite a function as it compiles it.
PLAIN_LOADERS = ("builtins", "_frozen_importlib", "_frozen_importlib_external", "zipimport")


class Source(NamedTuple):
    """One `def` in one version of a file."""

    file_lines: list[str]
    module: ast.Module
    # The statement of the module that is the `def`, or has it inside.
    statement: ast.stmt
    node: ast.FunctionDef

    @property
    def first_line(self) -> int:
        """As a code object counts it, with the decorators."""
        return min([self.node.lineno, *(each.lineno for each in self.node.decorator_list)])


# Each text that a file has had when it was read, oldest first, and its functions by name. A helper
# that is defined below its kernel is looked for on first use, when the file may be another.
versions: dict[str, dict[str, dict[str, list[Source]]]] = {}
# The text that each file is known to have been imported from, and the spec of that import.
imported: dict[str, tuple[str, object]] = {}


def find(function: FunctionType) -> Source:
    code = function.__code__
    if code.co_name == "<lambda>" or inspect.iscoroutinefunction(function):
        raise _errors.TypeError(f"`{function.__name__}` must be defined with a plain `def`")
    texts, text = versions.setdefault(code.co_filename, {}), text_now(code)
    if text and text not in texts:
        texts[text] = definitions(text)
    if text and _imports.is_unchanged(code.co_filename):
        imported[code.co_filename] = text, function.__globals__.get("__spec__")
    if not texts:
        raise _errors.OSError(
            f"Python keeps no source for `{function.__name__}`; define it in a file, or pass its "
            "text to tilex.compile"
        )
    named = [each for found in [*texts.values()][::-1] for each in found.get(code.co_name, ())]
    named.sort(key=lambda each: each.first_line != code.co_firstlineno)
    fitting = [each for each in named if has_heading(function, each.node)]
    is_rewritten = type(function.__globals__.get("__loader__")).__module__ not in PLAIN_LOADERS
    matching = [each for each in fitting if compiles_to(each, code)] or [
        each for each in fitting if is_rewritten and each.first_line == code.co_firstlineno
    ]
    for each in matching:
        is_annotated = any(isinstance(node, ast.AnnAssign) for node in ast.walk(each.node))
        if not is_annotated or is_imported(each, function):
            return each
    if matching:
        raise _errors.OSError(
            f"{code.co_filename} may have changed since `{function.__name__}` was imported, and "
            "Python keeps no annotation of a local variable; import the function again after a "
            "reload, or write a cast, such as `t = f64(v)`"
        )
    raise _errors.OSError(
        f"{code.co_filename} has changed since it was imported, and `{function.__name__}` with it; "
        "reload the module, or start Python again"
    )


def is_imported(source: Source, function: FunctionType) -> bool:
    """Whether `source` and `function` both come from the latest import of their file."""
    code, names = function.__code__, function.__globals__
    text, spec = imported.get(code.co_filename, ("", None))
    name = code.co_qualname.partition(".")[0]
    outermost = getattr(names.get(name), "__code__", None)
    # After a reload, the module has another function of this name.
    is_replaced = (
        isinstance(outermost, CodeType)
        and (outermost.co_filename, outermost.co_name) == (code.co_filename, name)
        and not any(each is code for each in [outermost, *nested(outermost)])
        and not _imports.is_loading(code.co_filename)
    )
    is_current = spec is names.get("__spec__") and not is_replaced
    return is_current and source.file_lines == text.split("\n")


def text_now(code: CodeType) -> str:
    try:
        return "".join(inspect.findsource(code)[0])
    except OSError:
        # The file may only have become shorter than the function's line number.
        return "".join(linecache.getlines(code.co_filename))


def definitions(text: str) -> dict[str, list[Source]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text)
    except (SyntaxError, ValueError):
        return {}
    lines = text.split("\n")
    found: dict[str, list[Source]] = {}
    for statement in module.body:
        for node in ast.walk(statement):
            if isinstance(node, ast.FunctionDef):
                found.setdefault(node.name, []).append(Source(lines, module, statement, node))
    return found


def parameters(node: ast.FunctionDef) -> list[ast.arg]:
    return [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs]


def defaults(function: FunctionType, node: ast.FunctionDef) -> list[tuple[ast.expr, object]]:
    """Each default as it is written, and what that came to when the function was defined."""
    by_name = function.__kwdefaults__ or {}
    keywords = zip(node.args.kw_defaults, node.args.kwonlyargs, strict=True)
    return [
        *zip(node.args.defaults, function.__defaults__ or (), strict=False),
        *((written, by_name.get(each.arg)) for written, each in keywords if written),
    ]


def has_heading(function: FunctionType, node: ast.FunctionDef) -> bool:
    """Compares the defaults and the annotations, which are no part of the bytecode."""
    if len(node.args.defaults) != len(function.__defaults__ or ()):
        return False
    for written, value in defaults(function, node):
        try:
            if repr(ast.literal_eval(written)) != repr(value):
                return False
        except (ValueError, TypeError):
            continue
    try:
        # A wrapper has the annotations of what it wraps.
        annotations = {} if hasattr(function, "__wrapped__") else function.__annotations__
    except NameError:
        # From Python 3.14, annotations without quotes are worked out only now.
        return True
    for each in parameters(node):
        if isinstance(text := annotations.get(each.arg), str):
            is_quoted = isinstance(each.annotation, ast.Constant) and each.annotation.value == text
            if not is_quoted and not (each.annotation and spells(text, each.annotation)):
                return False
    return True


def spells(text: str, node: ast.expr) -> bool:
    try:
        return ast.dump(ast.parse(text, mode="eval").body) == ast.dump(node)
    except SyntaxError:
        return False


def compiles_to(source: Source, code: CodeType) -> bool:
    # A notebook compiles each statement by itself, and a module's imports change its bytecode.
    for module in (ast.Module([source.statement], []), source.module):
        try:
            with warnings.catch_warnings(action="ignore"):
                flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
                compiled = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
        except SyntaxError:
            continue
        for each in nested(compiled):
            is_there = (each.co_name, each.co_firstlineno) == (code.co_name, source.first_line)
            if is_there and meaning(each) == meaning(code):
                return True
    return False


def nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested(constant)


def meaning(code: CodeType) -> tuple[object, ...]:
    """All of a code object but its place in the file."""
    constants = [meaning(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts]
    names = code.co_names, code.co_varnames, code.co_freevars
    return code.co_code, constants, names, code.co_argcount, code.co_kwonlyargcount
