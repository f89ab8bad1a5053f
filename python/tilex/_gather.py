"""Gathers a Python function, and the helpers and constants that it uses, into one tile source.

Functions from the kernel's own file keep their line numbers, so that reports need no translation.
"""

import ast
import re
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import NamedTuple

from . import _errors, _native, _source
from ._origins import Origins, Piece
from ._scope import MISSING, Binding, Scope, is_namesake, usable


class Definition(NamedTuple):
    lines: list[str]
    file: str
    first_line: int
    indent: int


class Mention(NamedTuple):
    """An expression that stands for a helper or a number from outside."""

    node: ast.expr
    value: object


def gather(
    kernel: FunctionType, scopes: dict[FunctionType, Scope], bindings: list[Binding]
) -> tuple[str, Origins]:
    """`scopes` remembers earlier gatherings. `bindings` gets what this one depends on."""
    found: dict[FunctionType, tuple[Definition, list[Mention]]] = {}
    # Dims, variables and the language's own names, which nothing gathered may hide.
    taken, pending = set(), [kernel]
    while pending:
        function = pending.pop()
        if function in found:
            continue
        if function not in scopes or scopes[function].code is not function.__code__:
            scopes[function] = Scope(function)
        if function is not kernel:
            # IPython's autoreload gives the same function new code.
            bindings.append(Binding(function, "__code__", function.__code__))
        definition = read(scopes[function])
        tree = ast.parse("\n".join(definition.lines)).body[0]
        assert isinstance(tree, ast.FunctionDef)
        mentions = list(outer_values(scopes[function], tree, bindings))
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


def read(scope: Scope) -> Definition:
    """The function's text, without its decorators and its indentation."""
    node = scope.source.node
    lines = scope.source.file_lines[node.lineno - 1 : node.end_lineno]
    indent = len(lines[0]) - len(lines[0].lstrip())
    flush = [re.sub(rf"^[ \t]{{0,{indent}}}", "", line.rstrip("\r")) for line in lines]
    return Definition(flush, scope.function.__code__.co_filename, node.lineno, indent)


def own_names(function: FunctionType, tree: ast.FunctionDef) -> set[str]:
    """Its variables, and the dims and dtypes in its annotations."""
    annotations = (ast.unparse(e.annotation) for e in _source.parameters(tree) if e.annotation)
    return {*function.__code__.co_varnames, *re.findall(r"\w+", " ".join(annotations))}


def outer_values(scope: Scope, tree: ast.FunctionDef, bindings: list[Binding]) -> Iterator[Mention]:
    function = scope.function
    # A default was worked out when the function was defined, from names that may have changed.
    for default, value in _source.defaults(function, tree):
        if isinstance(default, ast.Constant):
            continue
        if usable(value) is not MISSING:
            yield Mention(default, usable(value))
        else:
            check_foreign(function, default, value)
    own = own_names(function, tree)
    nodes = [node for statement in tree.body for node in ast.walk(statement)]
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        if not isinstance(node, ast.Name | ast.Attribute):
            continue
        if ast.unparse(node).partition(".")[0] in own:
            continue
        value = scope.look_up(node, bindings, node in called)
        if usable(value) is not MISSING:
            yield Mention(node, usable(value))
        elif value is not MISSING:
            check_foreign(function, node, value)


def check_foreign(function: FunctionType, node: ast.expr, value: object) -> None:
    """Refuses what is neither a number nor a helper, unless the language reads its name alike."""
    name = ast.unparse(node)
    if hasattr(type(value), "__dlpack__"):
        raise _errors.TypeError(
            f"`{function.__name__}` reads the array `{name}` from outside; pass it to the kernel "
            "as a parameter"
        )
    if not isinstance(node, ast.Name) or isinstance(value, ModuleType) or is_namesake(name, value):
        return
    # A kernel called `sigmoid` may use the language's `sigmoid`.
    if isinstance(value, _native.Compiled) and name == function.__code__.co_name:
        return
    what = getattr(value, "__name__", None)
    what = f"`{what}`" if what and what != name else f"a `{type(value).__name__}`"
    raise _errors.TypeError(
        f"`{function.__name__}` uses `{name}`, which Python has bound to {what}; a kernel can use "
        "only numbers and plain Python functions from outside, so write it as one, or rename it"
    )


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
