# mypy: disable-error-code="import-not-found"
"""What a PyTorch user calls in place of each kernel of `kernels/everyday.tile`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def penalise(logits: Tensor, seen: Tensor) -> Tensor:
    old = logits.gather(1, seen)
    return logits.scatter(1, seen, torch.where(old < 0, old * 1.3, old / 1.3)) / 0.8


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(q.unsqueeze(2), k, v, enable_gqa=True).squeeze(2)


def quantise(x: Tensor) -> tuple[Tensor, Tensor]:
    steps = x.abs().amax(-1, keepdim=True) / 127
    return (x * torch.where(steps == 0, 0, 1 / steps)).round().to(torch.int8), steps.half()


def causal(x: Tensor, taps: Tensor, bias: Tensor) -> Tensor:
    channels, length = x.shape[1:]
    padded = functional.conv1d(x, taps.unsqueeze(1), bias, 1, taps.shape[1] - 1, 1, channels)
    return functional.silu(padded[..., :length])


def blur(image: Tensor, taps: Tensor) -> Tensor:
    channels = len(image)
    return functional.conv2d(image[None], taps.expand(channels, 1, 3, 3), groups=channels)[0]


def batch_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return functional.batch_norm(x, None, None, gain, bias, training=True)


def group_norm_last(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return functional.group_norm(x.movedim(3, 1), 32, gain, bias).movedim(1, 3)


def rmsnorm_gradients(x: Tensor, w: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
    scale = torch.rsqrt(x.square().mean(1, keepdim=True) + 1e-5)
    normed, pulled = x * scale, dy * w
    return (pulled - normed * (pulled * normed).mean(1, True)) * scale, (dy * normed).sum(0)


def bag_sums(table: Tensor, ids: Tensor, delays: Tensor) -> Callable[[], Tensor]:
    offsets = 40 * torch.arange(len(delays)) + delays
    ids, offsets = ids[offsets[0] : offsets[-1]], offsets - offsets[0]
    return partial(functional.embedding_bag, ids, table, offsets[:-1], mode="sum")


def adamw_step(weights: Tensor, slope: Tensor, first: Tensor, second: Tensor) -> Callable[[], None]:
    lists: list[list[Tensor]] = [[weights], [slope], [first], [second], [], [torch.tensor(3.0)]]
    rates = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.01, "eps": 1e-8}
    return partial(torch._fused_adamw_, *lists, **rates, amsgrad=False, maximize=False)


TWINS: dict[str, Callable[..., Any]] = {
    "penalise": penalise,
    "gumbel_max": lambda logits, noise: (logits / 0.8 - torch.log(-noise.log())).argmax(1),
    "repeated_argmax": lambda logits: torch.topk(logits, 50),
    "attend": attend,
    "attend_online": attend,
    "attend_group": functional.scaled_dot_product_attention,
    "quantise": quantise,
    "dequantise": lambda codes, steps: codes * steps.float().unsqueeze(1),
    "causal_by_points": causal,
    "causal_by_slices": causal,
    "blur_inside": blur,
    "blur_to_edges": lambda image, taps: blur(functional.pad(image, (1,) * 4, "replicate"), taps),
    "max_pool": partial(functional.max_pool2d, kernel_size=3, stride=2, padding=1),
    "batch_norm": batch_norm,
    "batch_norm_whole": batch_norm,
    "batch_norm_frozen": functional.batch_norm,
    "group_norm_last": group_norm_last,
    "flip_axes": lambda x: x.T.contiguous(),
    "multiply": torch.mul,
    "heads_first": lambda x: x.swapaxes(1, 2).contiguous(),
    "rmsnorm_gradients": rmsnorm_gradients,
    "mean_loss": partial(functional.cross_entropy, ignore_index=0),
    "rectify": torch.relu,
    "dense_layer": functional.linear,
}
# These get ready outside the clock, and give the call to time.
PREPARED: dict[str, Callable[..., Callable[[], Any]]] = {
    "bag_sums": bag_sums,
    "adamw_step": adamw_step,
}


def call(operation: str, inputs: list[Tensor]) -> Callable[[], Any] | None:
    if operation in PREPARED:
        return PREPARED[operation](*inputs)
    return partial(TWINS[operation], *inputs) if operation in TWINS else None
