"""Scans, sorting, top-k and sampling against torch."""

import math

import pytest
import torch
from conftest import IS_FULL

import tilex
from tilex import ops

DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.int8, torch.bool]
SHAPES = [((37, 5), 1), ((37, 5), 0), ((3, 100, 2), -2), ((2, 700), 1), ((9000,), 0), ((4, 0), 1)]


def with_ties(shape, dtype):
    torch.manual_seed(len(shape))
    values = (torch.randn(shape) * 20).round()
    if dtype.is_floating_point:
        for special in (math.nan, -math.nan, math.inf, -math.inf, -0.0):
            values[torch.rand(shape) < 0.02] = special
    return values.to(dtype)


def same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


# Unless the run is full, the dtypes take turns at the two directions.
SORTS = [
    (dtype, descending)
    for turn, dtype in enumerate(DTYPES)
    for descending in (False, True)
    if IS_FULL or descending == turn % 2
]


@pytest.mark.parametrize(("dtype", "descending"), SORTS, ids=str)
def test_sorting_is_stable(dtype, descending):
    for shape, dim in SHAPES:
        x = with_ties(shape, dtype)
        values, indices = torch.sort(x, stable=True, dim=dim, descending=descending)
        same(ops.sort(x, dim, descending), (values, indices))
        same(ops.argsort(x, dim, descending), indices)
        for k in {0, min(3, shape[dim]), shape[dim] // 3, shape[dim]}:
            best = tuple(each.narrow(dim, 0, k) for each in (values, indices))
            same(ops.topk(x, k, dim, descending), best)


@pytest.mark.parametrize("length", [6, 33, 513])
def test_nan_of_either_sign_is_highest_wherever_it_is(length):
    for shift in range(0, length, 1 + length // 40):
        x = torch.zeros(length)
        x[:6] = torch.tensor([2, math.nan, -math.inf, math.inf, -math.nan, 5])
        x = x.roll(shift)
        same(ops.topk(x, 3)[0], torch.tensor([math.nan, math.nan, math.inf]))
        same(ops.topk(x, 1, largest=False)[0], torch.tensor([-math.inf]))
        same(ops.argsort(x), x.argsort(stable=True))


def test_zeros_tie_and_keep_their_signs():
    x = torch.tensor([0, 1, -0.0, 1, 0, -1])
    assert ops.argsort(x).tolist() == [5, 0, 2, 4, 1, 3]
    assert ops.argsort(x, descending=True).tolist() == [1, 3, 0, 2, 4, 5]
    assert ops.sort(x)[0].signbit().tolist() == [True, False, True, False, False, False]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_scans(dtype):
    for shape, dim in SHAPES:
        x = torch.rand(shape).mul(2.2).to(dtype)
        wide = x.double() if dtype.is_floating_point else x
        for name in ("cumsum", "cumprod"):
            expected = getattr(torch, name)(wide, dim).to(getattr(torch, name)(x, dim).dtype)
            torch.testing.assert_close(getattr(ops, name)(x, dim), expected)


def test_a_running_sum_is_wide():
    assert ops.cumsum(torch.tensor([2.0**24] + [1.0] * 40), 0)[-1] == 2**24 + 40
    assert ops.cumsum(torch.ones(3000, dtype=torch.float16), 0)[-1] == 3000
    same(ops.cumsum(torch.tensor([100] * 3, dtype=torch.int8), 0), torch.tensor([100, 200, 300]))
    counts = ops.cumsum(
        torch.ones(3, dtype=torch.bool), 0, out=torch.empty(3, dtype=torch.bfloat16)
    )
    assert counts.tolist() == [1, 2, 3]
    assert ops.cumsum(torch.full((2,), 6e4).half(), 0, out=torch.empty(2)).tolist() == [6e4, 12e4]
    assert ops.cumsum(torch.tensor([1, 2**-30]), 0, out=torch.empty(2).double())[1] == 1 + 2**-30


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_running_sum_never_falls_and_stands_still_at_a_zero(dtype):
    torch.manual_seed(0)
    x = torch.rand(3000, dtype=dtype).softmax(0)
    x[::3] = 0
    steps = ops.cumsum(x, 0).diff()
    assert (steps >= 0).all() and (steps[2::3] == 0).all()


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda x: ops.topk(x, 6), "`k` is 6.* 5"),
        (lambda x: ops.topk(x, -1), "k = -1"),
        (lambda x: ops.sort(x, 2), "axis 2"),
        (lambda x: ops.cumsum(x, -3), "axis -3"),
        (lambda x: ops.sample(x, torch.arange(3), temperature=-1), "temperature"),
        (lambda x: ops.sample(x, torch.arange(3), top_p=1.5), "top_p"),
        (lambda x: ops.sample(x * math.nan, torch.arange(3)), "NaN"),
        (lambda x: ops.sample(x * math.nan, torch.arange(3), temperature=0), "NaN"),
        (lambda x: ops.sample(x - math.inf, torch.arange(3), top_k=2), "finite"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises(tilex.Error, match=words):
        call(torch.ones(3, 5))


@pytest.mark.parametrize(
    "temperature, top_k, top_p", [(1, 0, 1), (0.7, 50, 0.9), (2, 5, 1), (1.3, 0, 0.6)]
)
def test_samples_pass_a_chi_squared_test(temperature, top_k, top_p):
    torch.manual_seed(0)
    logits, draws = torch.randn(120), 30_000
    logits[::7] = -math.inf
    ranked, tokens = (logits.double() / temperature).sort(descending=True)
    shares = ranked[: top_k or None].softmax(0)
    shares = shares[(shares.cumsum(0) - shares < top_p) & (shares > 0)]
    tokens, expected = tokens[: len(shares)], draws * shares / shares.sum()

    drawn = ops.sample(logits, torch.arange(draws), temperature, top_k, top_p)
    counts = drawn.bincount(minlength=120)[tokens]
    assert counts.sum() == draws
    statistic = ((counts - expected) ** 2 / expected).sum()
    chance = torch.special.gammaincc(torch.tensor((len(tokens) - 1) / 2), statistic / 2)
    assert 0.001 < chance < 0.999


def test_a_sample_depends_on_its_row_and_seed_alone():
    torch.manual_seed(0)
    logits, seeds = torch.randn(9, 300), torch.arange(9) * 2**40
    together = ops.sample(logits, seeds, 0.8, 50, 0.9)
    assert together.tolist() == [
        ops.sample(*row, 0.8, 50, 0.9) for row in zip(logits, seeds, strict=True)
    ]
    same(ops.sample(logits, seeds, temperature=0), logits.argmax(1))
    same(ops.sample(logits, seeds, top_p=0), logits.argmax(1))
