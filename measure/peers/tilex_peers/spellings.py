# mypy: disable-error-code="import-not-found"
"""Each operation as a PyTorch user might write it. Inductor gets them all, and the fastest counts."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from . import own
from .case import Case

Spellings = dict[str, Callable[..., Tensor]]

DTYPES = {
    "f8e4m3": torch.float8_e4m3fn,
    "f8e5m2": torch.float8_e5m2,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "i8": torch.int8,
    "u8": torch.uint8,
    "u16": torch.uint16,
    "u32": torch.uint32,
    "u64": torch.uint64,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "bool": torch.bool,
}


def standardise(x: Tensor, axes: tuple[int, ...], eps: float) -> Tensor:
    centred = x - x.mean(axes, keepdim=True)
    return centred * torch.rsqrt((centred * centred).mean(axes, keepdim=True) + eps)


def written_softmax(x: Tensor) -> Tensor:
    powers = torch.exp(x - x.amax(-1, keepdim=True))
    return powers * (1 / powers.sum(-1, keepdim=True))


def hide_future(x: Tensor) -> Tensor:
    rows, length = x.shape
    return x.masked_fill(torch.arange(length) > torch.arange(rows)[:, None] % length, -torch.inf)


def rotate(x: Tensor, c: Tensor, s: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat((a * c - b * s, a * s + b * c), -1)


def sigmoid_gelu(x: Tensor) -> Tensor:
    return x * torch.sigmoid(x * (1.5957691216057308 + 0.07135481627260025 * x * x))


def library_group_norm(x: Tensor, w: Tensor, b: Tensor, eps: float) -> Tensor:
    normed = functional.group_norm(x.flatten(1, 2), x.shape[1], w.flatten(), b.flatten(), eps)
    return normed.view(x.shape)


def spellings(case: Case) -> Spellings:
    if case.torch:
        return {case.torch["name"]: own.function(case, **case.torch)}
    eps = case.eps
    table: dict[str, Spellings] = {
        "rmsnorm": {
            "F.rms_norm": lambda x, w: functional.rms_norm(x, w.shape, w, eps),
            "written out": lambda x, w: x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps) * w,
        },
        "layernorm": {
            "F.layer_norm": lambda x, w, b: functional.layer_norm(x, w.shape, w, b, eps),
            "two passes": lambda x, w, b: standardise(x, (-1,), eps) * w + b,
        },
        "softmax": {"torch.softmax": lambda x: x.softmax(-1), "written out": written_softmax},
        "causal_softmax": {
            "torch.softmax": lambda x: hide_future(x).softmax(-1),
            "written out": lambda x: written_softmax(hide_future(x)),
        },
        "swiglu": {
            "F.silu": lambda x, u: functional.silu(x) * u,
            "sigmoid": lambda x, u: x * torch.sigmoid(x) * u,
        },
        "gelu_residual": {
            "F.gelu": lambda x, u: functional.gelu(x, approximate="tanh") + u,
            "sigmoid": lambda x, u: sigmoid_gelu(x) + u,
        },
        "rope": {"torch.cat": rotate},
        "group_norm": {
            "F.group_norm": lambda x, w, b: library_group_norm(x, w, b, eps),
            "two passes": lambda x, w, b: standardise(x, (2, 3), eps) * w[..., None] + b[..., None],
        },
        "l2_normalise": {
            "F.normalize": lambda x: functional.normalize(x, dim=-1),
            "reciprocal": lambda x: x * (1 / (x * x).sum(-1, keepdim=True).sqrt().clamp(1e-12)),
        },
        "cross_entropy": {
            "F.cross_entropy": lambda x, t: functional.cross_entropy(x, t, reduction="none"),
            "logsumexp": lambda x, t: x.logsumexp(-1) - x.gather(1, t[:, None])[:, 0],
        },
        "geglu": {"F.gelu": lambda x, u: functional.gelu(x) * u},
        "column_variance": {
            "torch.var": lambda x: x.var(0, correction=0),
            "two passes": lambda x: (x - x.mean(0)).square().mean(0),
        },
        "bias_relu6": {"F.relu6": lambda x, b: functional.relu6(x + b)},
        "lengths": {
            "vector_norm": lambda x: torch.linalg.vector_norm(x, dim=-1),
            "by columns": lambda x: (x[:, 0] ** 2 + x[:, 1] ** 2 + x[:, 2] ** 2).sqrt(),
        },
    }
    found = case.recipe("PyTorch", table)
    if case.output.dtype in ("f16", "bf16"):
        found |= {f"{name}, in f32": widened(spelling) for name, spelling in found.items()}
    return found


def widened(spelling: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def in_f32(*inputs: Tensor) -> Tensor:
        wide = [each.float() if each.is_floating_point() else each for each in inputs]
        return spelling(*wide).to(inputs[0].dtype)

    return in_f32
