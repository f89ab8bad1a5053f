"""Operators that are one call of a kernel that exists already."""

from __future__ import annotations

from typing import Any

from torch.fx import Node

from ..._kernel import Recipe
from ..._operator import KERNELS
from .. import nodes
from ..layout import Place, size
from ..nodes import Kind, Rule, Unsupported
from ..writer import Formula

Call = tuple[Recipe, dict[str, Any]]
ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"


def passed(value: Any) -> Any:
    if nodes.is_tensor(value):
        return nodes.place(value)
    if isinstance(value, Node) and type(nodes.fake(value)).__name__ in ("SymInt", "int"):
        return Formula(size(nodes.fake(value)))
    is_pair = isinstance(value, list) and len(value) == 2 and all(isinstance(n, int) for n in value)
    if not is_pair and not isinstance(value, int | float | None):
        raise Unsupported("an argument is a word, or is known only at run time")
    return [*value] if is_pair else value


def attention(node: Node) -> Call:
    given = nodes.arguments(node)
    if node.args[1] or given["dropout_p"]:
        raise Unsupported("it has dropout, or its log-sum-exp is used")
    names = {"q": "query", "k": "key", "v": "value"} | {
        key: key for key in ("attn_mask", "is_causal", "scale")
    }
    arguments = {own: passed(given[its]) for own, its in names.items()}
    return Recipe("scaled_dot_product_attention"), arguments | {
        "enable_gqa": True,
        "y": nodes.place(node),
    }


def convolution(node: Node) -> Call:
    given, axes = nodes.arguments(node), len(nodes.shape(node)) - 2
    if given["transposed"] or axes > 2 or not nodes.fake(node).is_floating_point():
        raise Unsupported("it is transposed, has three axes, or takes integers")

    def image(each: Node) -> Place | None:
        place = nodes.place(each)
        return place.viewed(place.shape[:2] + (1,) * (2 - axes) + place.shape[2:])

    def pair(key: str, usual: int) -> Any:
        return passed([usual] * (2 - axes) + [*given[key]] * (axes // len(given[key])))

    arguments = {"x": image(given["input"]), "w": image(given["weight"]), "y": image(node)}
    arguments |= {
        "stride": pair("stride", 1),
        "padding": pair("padding", 0),
        "dilation": pair("dilation", 1),
    }
    return Recipe("conv2d"), arguments | {key: passed(given[key]) for key in ("bias", "groups")}


def registered(node: Node) -> Call:
    kernel = KERNELS[nodes.name(node)]
    parameters = kernel._description.parameters
    outputs = [each.name for each in parameters if each.kind == "Out"]
    if len(outputs) != 1 or any(each.kind == "InOut" for each in parameters):
        raise Unsupported("its kernel has several outputs")
    arguments = {key: passed(value) for key, value in nodes.arguments(node).items()}
    return kernel._recipe, arguments | {outputs[0]: nodes.place(node)}


REGISTERED = Rule(Kind.CALL, registered)
RULES = {
    ATTENTION: Rule(Kind.CALL, attention),
    "convolution": Rule(Kind.CALL, convolution),
}
