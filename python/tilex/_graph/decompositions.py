"""The operators that AOTAutograd spells in simpler ones, for which there are rules."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch._decomp import get_decompositions

FORWARD = """
    _native_batch_norm_legit _native_batch_norm_legit_no_training _native_batch_norm_legit_functional
    native_batch_norm native_group_norm _fused_rms_norm leaky_relu elu hardswish hardsigmoid softplus mish
    glu threshold log_sigmoid_forward addcmul addcdiv lerp nan_to_num logsumexp linalg_vector_norm std
    std_mean tril triu roll stack pixel_shuffle pixel_unshuffle nll_loss_forward mse_loss
"""
BACKWARD = """
    gelu silu tanh sigmoid threshold hardtanh leaky_relu elu hardswish hardsigmoid softplus glu slice select
    native_layer_norm native_batch_norm native_group_norm native_dropout nll_loss mse_loss
"""


def attention_backward(
    grad: Any,
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    logsumexp: Any,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Any = None,
    scale: float | None = None,
) -> tuple[Any, Any, Any]:
    """It computes the weights again, so the forward pass need keep nothing of them."""
    dtype, heads, group = q.dtype, k.shape[1], q.shape[1] // k.shape[1]
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    grad, q, k, v = (each.to(torch.promote_types(dtype, torch.float32)) for each in (grad, q, k, v))
    k, v = (each[:, :, None].expand(-1, -1, group, -1, -1).flatten(1, 2) for each in (k, v))
    scores = q @ k.mT * scale
    if attn_mask is not None:
        scores = scores + attn_mask
    if is_causal:
        rows, columns = (torch.arange(length, device=q.device) for length in scores.shape[-2:])
        scores = torch.where(columns <= rows[:, None], scores, -torch.inf)
    weights = torch.ops.aten._safe_softmax(scores, -1)
    of_weights = grad @ v.mT
    of_scores = weights * (of_weights - (of_weights * weights).sum(-1, keepdim=True)) * scale
    of_k, of_v = (
        each.unflatten(1, (heads, group)).sum(2) for each in (of_scores.mT @ q, weights.mT @ grad)
    )
    return (of_scores @ k).to(dtype), of_k.to(dtype), of_v.to(dtype)


def embedding_backward(
    grad: Any, ids: Any, rows: int, padding_idx: int, scale_grad_by_freq: bool
) -> Any:
    if scale_grad_by_freq:
        return NotImplemented
    ids, grad = ids.reshape(-1), grad.reshape(-1, grad.shape[-1])
    updates = torch.where((ids == padding_idx)[:, None], 0, grad)
    return grad.new_zeros(rows, grad.shape[-1]).index_add(0, ids, updates)


def repeat(x: Any, counts: list[Any]) -> Any:
    """torch's own spelling keeps the strides of `x`, which eager does not."""
    shape = [1] * (len(counts) - x.dim()) + [*x.shape]
    tiled = x.reshape([n for length in shape for n in (1, length)]).expand(
        [n for pair in zip(counts, shape, strict=True) for n in pair]
    )
    return tiled.clone(memory_format=torch.contiguous_format).view(
        [a * b for a, b in zip(counts, shape, strict=True)]
    )


@functools.cache
def table() -> dict[Any, Any]:
    aten = torch.ops.aten
    names = [*FORWARD.split(), *(f"{name}_backward" for name in BACKWARD.split())]
    names += ["_softmax_backward_data", "_log_softmax_backward_data"]
    own = {aten._scaled_dot_product_flash_attention_for_cpu_backward.default: attention_backward}
    own |= {aten.repeat.default: repeat, aten.embedding_dense_backward.default: embedding_backward}
    return dict(get_decompositions([getattr(aten, name) for name in names])) | own
