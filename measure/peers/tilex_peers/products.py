# mypy: disable-error-code="import-not-found"
"""Products, attention and convolutions in ATen, NumPy and ONNX Runtime, each at its best.

An operation whose name ends in `_f32` gives the peer `f32` copies of its inputs, made outside the clock.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .case import Case

Calls = dict[str, Callable[[], Any]]
LINEAR = ("linear", "linear_f32")
ATTENTION = ("scaled_dot_product_attention", "sliding_window", "alibi", "soft_cap")
IN_ATEN = (*LINEAR, *ATTENTION, "conv2d")


def widened(array: Any) -> Any:
    """NumPy is given the bits of bf16."""
    return (array.astype(np.int32) << 16).view(np.float32) if array.dtype == np.int16 else array


def aten(case: Case, tensors: list[Any]) -> Calls:
    import torch
    from torch.nn import functional

    if case.operation in LINEAR:
        x, w, y = (each.float() if case.operation == "linear_f32" else each for each in tensors)
        return {
            "F.linear": partial(functional.linear, x, w),
            "torch.mm, out=": partial(torch.mm, x, w.T, out=y),
        }
    if case.operation == "conv2d":
        pairs = {key: [*map(int, case.settings[key].split(","))] for key in ("stride", "padding")}
        groups = int(case.settings["groups"])
        return {"F.conv2d": partial(functional.conv2d, *tensors[:2], groups=groups, **pairs)}

    q, k, v, _ = tensors
    attend = partial(functional.scaled_dot_product_attention, q, k, v, enable_gqa=True)
    if case.operation == "scaled_dot_product_attention":
        return {"F.sdpa": partial(attend, is_causal=case.settings["is_causal"] == "True")}
    heads, distance = q.shape[-3], torch.arange(q.shape[-2])[:, None] - torch.arange(k.shape[-2])
    hidden = torch.where(distance < 0, -torch.inf, 0)
    if case.operation == "sliding_window":
        return {
            "F.sdpa": partial(attend, (distance >= 0) & (distance < int(case.settings["window"])))
        }
    if case.operation == "alibi":
        slopes = torch.exp2(-8 * torch.arange(1, heads + 1) / heads)[None, :, None, None]
        return {"F.sdpa": partial(attend, hidden - slopes * distance)}
    cap, scale = float(case.settings["cap"]), q.shape[-1] ** -0.5
    return {
        "written out": lambda: (cap * torch.tanh(q @ k.mT * (scale / cap)) + hidden).softmax(-1) @ v
    }


def numpy(arrays: list[Any]) -> Calls:
    x, w, y = map(widened, arrays)
    return {"np.matmul": partial(np.matmul, x, w.T, out=y)}


def graph(case: Case, weights: Any) -> tuple[Any, dict[str, Any]]:
    """A node from `x` to `y`, and its weights as constants, which ONNX Runtime packs ahead."""
    from onnx import helper

    if case.operation in LINEAR:
        return helper.make_node("MatMul", ["x", "w"], ["y"]), {"w": widened(weights).T.copy()}
    blocks = weights.reshape(len(weights), -1, 18)
    halves = np.concatenate((blocks[..., 2:] & 15, blocks[..., 2:] >> 4), -1)
    scales = blocks[..., :2].copy().view(np.float16).astype(np.float32).ravel()
    sizes = {"N": len(weights), "K": 32 * blocks.shape[1], "bits": 4, "block_size": 32}
    # Level 1 keeps the activations in f32, as tilex does.
    node = helper.make_node(
        "MatMulNBits", ["x", "w", "s"], ["y"], domain="com.microsoft", accuracy_level=1, **sizes
    )
    return node, {"w": halves[..., ::2] | halves[..., 1::2] << 4, "s": scales}
