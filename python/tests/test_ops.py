"""Every operation of the library against torch, over ranks, dims, dtypes and strides."""

import random

import pytest
import torch
import torch.nn.functional as F

import tilex

FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
NUMBERS = [*FLOATS, torch.int32, torch.int64, torch.int16, torch.int8, torch.uint8]
TRIALS = 12


class Draw:
    def __init__(self, seed, dtypes, least_rank=1):
        self.random = random.Random(seed)
        torch.manual_seed(seed)
        self.dtype = dtypes[seed % len(dtypes)]
        rank = self.random.randint(least_rank, 4)
        self.shape = [self.random.choice([1, 2, 3, 5, 18]) for _ in range(rank)]
        self.dim = self.random.randrange(-rank, rank)
        self.size = self.shape[self.dim]

    def laid_out(self, tensor):
        """The same values: dense, with the axes in another order, or with gaps."""
        kind, rank = self.random.randrange(3), tensor.dim()
        if kind == 1:
            order = self.random.sample(range(rank), rank)
            return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype).copy_(tensor)
        return torch.stack([tensor, tensor], -1)[..., 1] if kind == 2 else tensor

    def values(self, shape=None):
        shape = self.shape if shape is None else shape
        values = torch.randn(shape) if self.dtype.is_floating_point else torch.randint(4, shape)
        return self.laid_out(values.to(self.dtype))

    def index(self, shape, size=None):
        dtype = self.random.choice([torch.int32, torch.int64])
        return self.laid_out(torch.randint(size or self.size, shape, dtype=dtype))

    def along(self, length, shrink=False):
        shape = [self.random.randint(1, size) if shrink else size for size in self.shape]
        shape[self.dim] = length
        return shape


def wide(value):
    """tilex computes 16-bit floats in f32, and torch wants int64 indices."""
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return value.double()
    return value.long() if isinstance(value, Index) else value


class Index(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl


def assert_close(found, expected, dtype):
    assert found.dtype == dtype
    tolerance = 4 * torch.finfo(dtype).eps if dtype.is_floating_point else 0
    tolerance = max(tolerance, 1e-5) if dtype == torch.float32 else tolerance
    tolerance = 1e-7 if dtype == torch.float64 else tolerance
    found, expected = found.double(), expected.to(dtype).double()
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


def scatter_arguments(d):
    index = d.index(d.along(4, shrink=True))
    return d.dim, index.as_subclass(Index), d.values(index.shape)


def unique_scatter(d):
    index = torch.rand(d.shape).argsort(d.dim).narrow(d.dim, 0, (d.size + 1) // 2)
    return d.dim, index, d.values(index.shape)


INDEXED = {
    "take": lambda d: [d.index([2, 3], torch.Size(d.shape).numel()).as_subclass(Index)],
    "gather": lambda d: [d.dim, d.index(d.along(7, shrink=True)).as_subclass(Index)],
    "index_select": lambda d: [d.dim, d.index([7])],
    "scatter": unique_scatter,
    "scatter_add": scatter_arguments,
    "scatter_reduce": lambda d: [
        *scatter_arguments(d),
        d.random.choice(["sum", "prod", "mean", "amax", "amin"]),
    ],
    "index_add": lambda d: [d.dim, d.index([7]), d.values(d.along(7))],
    "index_copy": lambda d: [d.dim, torch.randperm(d.size), d.values()],
    "repeat_interleave": lambda d: d.random.choice(
        [[2], [3, d.dim], [d.index([d.size], 3), d.dim]]
    ),
    "argmax": lambda d: d.random.choice([[], [d.dim], [d.dim, True]]),
    "argmin": lambda d: d.random.choice([[], [d.dim], [d.dim, True]]),
    "softmax": lambda d: [d.dim],
}
KEYWORDS = {"scatter_reduce": {"include_self": False}, "index_add": {"alpha": 2}}


@pytest.mark.parametrize("name", INDEXED)
def test_operations_along_any_dim(name):
    for seed in range(TRIALS):
        d = Draw(seed, FLOATS if name == "softmax" else NUMBERS)
        x, arguments = d.values(), INDEXED[name](d)
        keywords = KEYWORDS.get(name, {}) if seed % 2 else {}
        expected = getattr(torch, name)(wide(x), *map(wide, arguments), **keywords)
        found = getattr(tilex.ops, name)(x, *arguments, **keywords)
        assert_close(found, expected, torch.int64 if name.startswith("arg") else d.dtype)
        out = d.laid_out(torch.zeros_like(found))
        assert torch.equal(getattr(tilex.ops, name)(x, *arguments, **keywords, out=out), found)


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (2, 0, 3)])
@pytest.mark.parametrize("index_shape", [(0,), (9, 0), (0, 9, 1, 2)])
def test_an_empty_index_may_have_any_shape(shape, index_shape):
    x, index, src = torch.randn(shape), torch.zeros(index_shape, dtype=torch.int64), torch.ones(2)
    for name, rest in [
        ("gather", []),
        ("scatter", [src]),
        ("scatter", [2]),
        ("scatter_add", [src]),
    ]:
        expected, operation = getattr(torch, name)(x, -1, index, *rest), getattr(tilex.ops, name)
        assert torch.equal(operation(x, -1, index, *rest), expected)
        assert torch.equal(operation(x, -1, index, *rest, out=expected + 1), expected)


def test_scatter_takes_a_number():
    index = torch.tensor([[2, 0], [1, 1]])
    for dtype in [*NUMBERS, torch.bool]:
        x = torch.zeros(2, 3, dtype=dtype)
        for value in (7, 2.7, True):
            assert torch.equal(tilex.ops.scatter(x, 1, index, value), x.scatter(1, index, value))
    for value in (300, 1e30, float("nan")):
        with pytest.raises(ValueError, match="which i8 cannot hold"):
            tilex.ops.scatter(x.to(torch.int8), 1, index, value)


def rotated(a, b, c, s):
    return a * c - b * s, a * s + b * c


def causal(x):
    rows = torch.arange(x.shape[-2] if x.ndim > 1 else 1)[:, None]
    hidden = torch.arange(x.shape[-1]) > (rows if x.ndim > 2 else rows % x.shape[-1])
    return x.masked_fill(hidden if x.ndim > 1 else hidden[0], -torch.inf).softmax(-1)


def routed(logits, count):
    best, experts = logits.sort(dim=-1, descending=True, stable=True)
    return best[..., :count].softmax(-1), experts[..., :count]


# Each letter is an argument: a tensor like x, a row of weights, a mask, or half a row.
ROW_KERNELS = {
    "rmsnorm": ("xw", lambda x, w: F.rms_norm(x, w.shape, w, 1e-5)),
    "layernorm": ("xww", lambda x, w, b: F.layer_norm(x, w.shape, w, b)),
    "add_rmsnorm": ("xxw", lambda x, r, w: F.rms_norm(x + r, w.shape, w, 1e-5)),
    "log_softmax": ("x", lambda x: x.log_softmax(-1)),
    "masked_softmax": ("xm", lambda x, m: x.masked_fill(~m, -torch.inf).softmax(-1).nan_to_num()),
    "causal_softmax": ("x", causal),
    "swiglu": ("xx", lambda x, u: F.silu(x) * u),
    "gelu": ("x", F.gelu),
    "gelu_erf": ("x", F.gelu),
    "gelu_tanh": ("x", lambda x: F.gelu(x, approximate="tanh")),
    "gelu_residual": ("xx", lambda x, u: F.gelu(x, approximate="tanh") + u),
    "rope": ("xhh", lambda x, c, s: torch.cat(rotated(*x.chunk(2, -1), c, s), -1)),
}


@pytest.mark.parametrize("name", ROW_KERNELS)
def test_kernels_along_rows(name):
    letters, reference = ROW_KERNELS[name]
    for seed in range(TRIALS // 2):
        d = Draw(seed, FLOATS)
        half = d.shape[-1]
        d.shape[-1] *= 2
        make = {
            "x": d.values,
            "w": lambda d=d: d.values(d.shape[-1:]),
            "m": lambda d=d: d.laid_out(torch.rand(d.shape[-2:]) < 0.6),
            "h": lambda d=d, half=half: d.values([*d.shape[1:-1], half]),
        }
        arguments = [make[letter]() for letter in letters]
        widened = [wide(argument).clone() for argument in arguments]
        assert_close(getattr(tilex.ops, name)(*arguments), reference(*widened), d.dtype)
        if name == "add_rmsnorm":
            assert_close(arguments[1], widened[0] + widened[1], d.dtype)


def test_routing_and_interleaved_rope():
    for seed in range(TRIALS // 2):
        d = Draw(seed, FLOATS)
        logits = d.values([*d.shape, 9])
        for count, found in [
            (2, tilex.ops.route_top2(logits)),
            (4, tilex.ops.route_topk(logits, K=4)),
        ]:
            weight, expert = routed(logits.double(), count)
            assert_close(found[0], weight, d.dtype)
            assert_close(found[1], expert, torch.int32)

        x, position = d.values([5, 3, 2 * d.size]), d.index([5], 7)
        c, s = d.values([7, d.size]), d.values([7, d.size])
        pairs = map(wide, (x[..., ::2], x[..., 1::2], c[position, None], s[position, None]))
        expected = torch.stack(rotated(*pairs), -1).flatten(-2)
        tilex.ops.rope_interleaved(x, position, c, s)
        assert_close(x, expected, d.dtype)


def test_no_operation_is_left_out():
    others = {"route_top2", "route_topk", "rope_interleaved"}
    others |= {"sort", "argsort", "topk", "cumsum", "cumprod", "sample"}
    others |= {"matmul", "linear", "linear_q8_0", "linear_q4_0", "conv2d"}
    others |= {"scaled_dot_product_attention", "paged_attention"}
    assert {*INDEXED, *ROW_KERNELS, *others} == set(dir(tilex.ops))
