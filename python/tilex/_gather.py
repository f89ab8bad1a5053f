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


class Mention(NamedTuple):
    """An expression that stands for a helper or a number from outside."""

    node: ast.expr
    value: object


def gather(kernel: FunctionType, memory: Memory) -> tuple[str, Origins]:
    found: dict[FunctionType, tuple[Definition, list[Mention]]] = {}
    # Dims, variables and the language's own names, which nothing gathered may hide.
    taken, pending = set(), [kernel]
    while pending:
        function = pending.pop()
        if function in found:
            continue
        definition = read(function)
        tree = ast.parse("\n".join(definition.lines)).body[0]
        assert isinstance(tree, ast.FunctionDef)
        mentions = list(outer_values(function, tree, memory))
        found[function] = definition, mentions
        pending += [each.value for each in mentions if isinstance(each.value, FunctionType)]
        outer = {node for each in mentions for node in ast.walk(each.node)}
        taken |= {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and n not in outer}
        taken |= own_names(function, tree)

    # A function has one name, and a number has one for each way that it is spelt.
    names: dict[object, str] = {kernel: kernel.__code__.co_name}
    constants = []
    for definition, mentions in found.values():
        for node, value in sorted(mentions, key=position, reverse=True):
            name = re.sub(r"\W|^(?=\d)", "_", ast.unparse(node))
            key = value if isinstance(value, FunctionType) else (name, repr(value))
            if key not in names:
                while name in taken or name in names.values() or name in ("inf", "nan"):
                    name += "_"
                names[key] = name
                constants += [] if key is value else [f"{name} = {value!r}"]
            splice(definition.lines, node, names[key])
    for function, (definition, _) in found.items():
        heading = f"def {names[function]}"
        definition.lines[0] = re.sub(r"def\s+\w+", heading, definition.lines[0], count=1)
    return arrange([definition for definition, _ in found.values()], constants)


def position(mention: Mention) -> tuple[int, int]:
    return mention.node.lineno, mention.node.col_offset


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


def own_names(function: FunctionType, tree: ast.FunctionDef) -> set[str]:
    """Its variables, and the dims and dtypes in its annotations."""
    parameters = [*tree.args.posonlyargs, *tree.args.args, *tree.args.kwonlyargs]
    annotations = (ast.unparse(each.annotation) for each in parameters if each.annotation)
    return {*function.__code__.co_varnames, *re.findall(r"\w+", " ".join(annotations))}


def outer_values(
    function: FunctionType, tree: ast.FunctionDef, memory: Memory
) -> Iterator[Mention]:
    own = own_names(function, tree)

    def value_of(node: ast.AST) -> object:
        if isinstance(node, ast.Name) and node.id not in own:
            return look_up(function, node.id, memory)
        if isinstance(node, ast.Attribute) and isinstance(
            module := value_of(node.value), ModuleType
        ):
            return getattr(module, node.attr, MISSING)
        return MISSING

    # A default was worked out when the function was defined, from names that may have changed.
    for default, given in zip(tree.args.defaults, function.__defaults__ or (), strict=False):
        if not isinstance(default, ast.Constant) and usable(given) is not MISSING:
            yield Mention(default, usable(given))
    nodes = [node for statement in tree.body for node in ast.walk(statement)]
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        if not isinstance(node, ast.Name | ast.Attribute):
            continue
        value = value_of(node)
        if usable(value) is not MISSING and (node not in called or callable(value)):
            yield Mention(node, usable(value))
        elif node not in called and hasattr(type(value), "__dlpack__"):
            raise _errors.TypeError(
                f"`{function.__name__}` reads the array `{ast.unparse(node)}` from outside; pass it "
                "to the kernel as a parameter"
            )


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
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        value = value.item()  # type: ignore[attr-defined]
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, FunctionType) and value.__module__.split(".")[0] not in ARRAY_LIBRARIES:
        return value
    return MISSING


def splice(lines: list[str], node: ast.expr, name: str) -> None:
    """Puts `name` for `node`. As `math_pi` is as long as `math.pi`, that seldom moves a column."""
    first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
    before, after = (
        lines[first].encode()[: node.col_offset],
        lines[last].encode()[node.end_col_offset :],
    )
    lines[first : last + 1] = [before.decode() + name + after.decode()] + [""] * (last - first)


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
