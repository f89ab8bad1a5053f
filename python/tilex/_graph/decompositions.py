"""The operators that AOTAutograd spells in simpler ones, for which there are rules."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._prims_common import suggest_memory_format

from . import strides

FORWARD = """
    native_group_norm _fused_rms_norm leaky_relu elu hardswish hardsigmoid softplus mish glu threshold
    _prelu_kernel addcmul addcdiv lerp nan_to_num logsumexp linalg_vector_norm tril triu stack
    pixel_shuffle pixel_unshuffle nll_loss_forward mse_loss
"""
BATCH_NORMS = "native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training _native_batch_norm_legit_functional"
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


# torch's own spellings of the next three give other strides than eager does.


def repeat(x: Any, counts: list[Any]) -> Any:
    pairs = [*zip(counts, [1] * (len(counts) - x.dim()) + [*x.shape], strict=True)]
    axes = [
        [(n, n)] if isinstance(times, int) and times == 1 else [(1, times), (n, n)]
        for times, n in pairs
    ]
    old, new = ([pair[side] for each in axes for pair in each] for side in (0, 1))
    tiled = x.reshape(old).expand(new).clone(memory_format=torch.contiguous_format)
    return tiled.view([times * n for times, n in pairs])


def roll(x: Any, shifts: list[Any], dims: Sequence[int] = ()) -> Any:
    if not dims or x.numel() == 0:
        return NotImplemented
    for shift, dim in zip(shifts, dims, strict=True):
        start = -shift % x.shape[dim]
        x = torch.cat((x.narrow(dim, start, x.shape[dim] - start), x.narrow(dim, 0, start)), dim)
    return x


def batch_norm(spelling: Callable[..., Any], x: Any, *rest: Any) -> Any:
    result, *others = spelling(x, *rest)
    return result.contiguous(memory_format=suggest_memory_format(x)), *others


@functools.cache
def table() -> dict[Any, Any]:
    aten = torch.ops.aten
    names = [*FORWARD.split(), *(f"{name}_backward" for name in BACKWARD.split())]
    names += ["_softmax_backward_data", "_log_softmax_backward_data"]
    own: dict[Any, Any] = {
        aten._scaled_dot_product_flash_attention_for_cpu_backward.default: attention_backward
    }
    own |= {aten.repeat.default: repeat, aten.embedding_dense_backward.default: embedding_backward}
    norms = get_decompositions([getattr(aten, name) for name in BATCH_NORMS.split()])
    own |= {
        operator: functools.partial(batch_norm, spelling) for operator, spelling in norms.items()
    }
    own[aten.roll.default] = roll
    return strides.corrected(
        dict(get_decompositions([getattr(aten, name) for name in names])) | own
    )
