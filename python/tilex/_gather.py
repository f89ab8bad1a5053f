"""Gathers a Python function, and the helpers and constants that it uses, into one tile source.

Functions from the kernel's own file keep their line numbers, so that reports need no translation.
"""

import ast
import inspect
import numbers
import re
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import NamedTuple

from . import _errors
from ._origins import Origins, Piece

# `from numpy import full` must leave `full` the tile language's.
ARRAY_LIBRARIES = ("numpy", "torch")
MISSING = object()

# What each function's outer names stood for when they were first found.
Memory = dict[tuple[FunctionType, str], object]


class Definition(NamedTuple):
    lines: list[str]
    file: str
    first_line: int
    indent: int


def gather(kernel: FunctionType, memory: Memory) -> tuple[str, Origins]:
    meanings: dict[str, object] = {kernel.__code__.co_name: kernel}
    definitions, pending = [], [(kernel.__code__.co_name, kernel)]
    while pending:
        name, function = pending.pop()
        definition = read(function)
        tree = ast.parse("\n".join(definition.lines)).body[0]
        assert isinstance(tree, ast.FunctionDef)
        for node, value in outer_values(function, tree, memory):
            used = spell_plainly(node, definition.lines)
            if used not in meanings and isinstance(value, FunctionType):
                pending.append((used, value))
            if repr(meanings.setdefault(used, value)) != repr(value):
                raise _errors.ValueError(
                    f"`{used}` means one thing in `{name}` and another elsewhere in "
                    f"`{kernel.__name__}` or its helpers; rename one"
                )
        definition.lines[0] = re.sub(r"def\s+\w+", f"def {name}", definition.lines[0], count=1)
        definitions.append(definition)
    constants = [
        f"{name} = {value!r}"
        for name, value in meanings.items()
        if not isinstance(value, FunctionType) and name != repr(value)
    ]
    return arrange(definitions, constants)


def read(function: FunctionType) -> Definition:
    """The function's text, without its decorators and its indentation."""
    if function.__code__.co_name == "<lambda>" or inspect.iscoroutinefunction(function):
        raise _errors.TypeError(f"`{function.__name__}` must be defined with a plain `def`")
    try:
        lines, first_line = inspect.getsourcelines(function.__code__)
    except OSError:
        raise _errors.OSError(
            f"Python keeps no source for `{function.__name__}`; define it in a file, or pass its "
            "text to tilex.compile"
        ) from None
    start = next(at for at, line in enumerate(lines) if re.match(r"\s*def\s", line))
    indent = len(lines[start]) - len(lines[start].lstrip())
    flush = [re.sub(rf"^[ \t]{{0,{indent}}}", "", line.rstrip("\r\n")) for line in lines[start:]]
    return Definition(flush, function.__code__.co_filename, first_line + start, indent)


def outer_values(
    function: FunctionType, tree: ast.FunctionDef, memory: Memory
) -> Iterator[tuple[ast.expr, object]]:
    """Each mention of a helper or a number from outside. Names in annotations are dims."""
    parameters = [*tree.args.posonlyargs, *tree.args.args, *tree.args.kwonlyargs]
    own = {*function.__code__.co_varnames}
    for annotation in (each.annotation for each in parameters if each.annotation):
        own.update(re.findall(r"\w+", ast.unparse(annotation)))

    def value_of(node: ast.AST) -> object:
        if isinstance(node, ast.Name) and node.id not in own:
            return look_up(function, node.id, memory)
        if isinstance(node, ast.Attribute) and node.lineno == node.end_lineno:
            module = value_of(node.value)
            if isinstance(module, ModuleType):
                return getattr(module, node.attr, MISSING)
        return MISSING

    # A default was worked out when the function was defined, perhaps from names that are gone.
    defaults = dict(zip(tree.args.defaults, function.__defaults__ or (), strict=False))
    for part in (*tree.args.defaults, *tree.body):
        for node in ast.walk(part):
            if isinstance(node, ast.Name | ast.Attribute):
                value = usable(defaults[node] if node in defaults else value_of(node))
                if value is not MISSING:
                    yield node, value


def look_up(function: FunctionType, name: str, memory: Memory) -> object:
    if memory.get((function, name), MISSING) is MISSING:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        try:
            value = cells[name].cell_contents if name in cells else function.__globals__[name]
        except (KeyError, ValueError):
            value = MISSING
        memory[function, name] = value
    return memory[function, name]


def usable(value: object) -> object:
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if callable(value):
        value = inspect.unwrap(value)
    if isinstance(value, FunctionType) and value.__module__.split(".")[0] not in ARRAY_LIBRARIES:
        return value
    return MISSING


def spell_plainly(node: ast.expr, lines: list[str]) -> str:
    """Rewrites `math.pi` as `math_pi`, which moves no column."""
    line = lines[node.lineno - 1].encode()
    name = re.sub(rb"[. ]", b"_", line[node.col_offset : node.end_col_offset])
    lines[node.lineno - 1] = (line[: node.col_offset] + name + line[node.end_col_offset :]).decode()
    return name.decode()


def arrange(definitions: list[Definition], constants: list[str]) -> tuple[str, Origins]:
    file, pieces = definitions[0].file, []
    text: list[str] = []
    for each in sorted(definitions, key=lambda each: (each.file != file, each.first_line)):
        if each.file == file:
            text += [""] * (each.first_line - 1 - len(text))
        lines = range(len(text) + 1, len(text) + 1 + len(each.lines))
        pieces.append(Piece(lines, each.file, each.first_line - lines.start, each.indent))
        text += each.lines
    return "\n".join([*text, *constants, ""]), Origins(file, tuple(pieces))
