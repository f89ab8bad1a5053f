"""A new output lies in memory as its input does."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch

import tilex

scale = tilex.compile("""
def scale(x: f32[B, C, W], w: f32[C], y: Out[f32[B, C, W]], total: Out[f32[B, C]]):
    y[...] = x * w[:, None]
    total[...] = sum(x, axis=2)
""")
w = torch.arange(3.0)


def permuted(order):
    x = torch.arange(30.0).reshape(2, 3, 5)
    return x.permute(order).contiguous().permute(*np.argsort(order))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_an_output_of_the_same_shape_follows_the_input(order):
    x = permuted(order)
    y, total = scale(x, w)
    assert torch.equal(y, x * w[:, None]) and y.stride() == x.stride()
    assert torch.equal(total, x.sum(2)) and total.is_contiguous()
    array, _ = scale(x.numpy(), w.numpy())
    assert np.array_equal(array, y) and array.strides == x.numpy().strides


def test_the_explanation_is_for_the_output_that_a_call_gets():
    assert "`y` has its axes in the order [0, 2, 1]" in scale.explain(permuted((0, 2, 1)), w)


def test_an_input_with_gaps_gives_its_order_and_one_with_repeats_does_not():
    x = permuted((2, 1, 0))[:, :, ::2]
    y, _ = scale(x, w)
    assert torch.equal(y, x * w[:, None]) and y.stride() == (x * 2).stride()
    x = torch.arange(6.0).reshape(2, 3, 1).expand(2, 3, 5)
    y, _ = scale(x, w)
    assert torch.equal(y, x * w[:, None]) and y.is_contiguous()


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize(
    "body, twin, follows",
    [
        ("y[...] = x * u + N", lambda x, u: x * u + 5, True),
        ("for r in parallel(R): y[r, :] = x[r, :] - u[r, :]", torch.sub, True),
        ("y[...] = x + arange(N)", lambda x, u: x + torch.arange(5), False),
        ("y[...] = x[:, ::-1] * u", lambda x, u: x.flip(2) * u, False),
        ("y[...] = x + u[0, 1]", lambda x, u: x + u[0, 0, 1], False),
        ("for r in parallel(R): y[r, :] = r", lambda x, u: torch.arange(6.0).view(2, 3, 1), False),
    ],
)
def test_only_a_point_wise_kernel_follows_the_order_within_a_batch(order, body, twin, follows):
    kernel = tilex.compile(f"def k(x: f32[*R, N], u: f32[*R, N], y: Out[f32[*R, N]]):\n  {body}")
    x = permuted(order)
    y = kernel(x, x + 1)
    assert y.stride() == x.stride() if follows else y.is_contiguous()
    for found in y, kernel(x, x + 1, out=torch.empty_like(x)), kernel(x, (x + 1).contiguous()):
        assert torch.equal(found, twin(x, x + 1).expand_as(x))


def test_an_operator_keeps_to_its_shape_function():
    operator = tilex.torch.register(scale, "tilex_tests::scale_in_order")
    x = permuted((0, 2, 1))
    y, _ = operator(x, w)
    assert torch.equal(y, x * w[:, None])
    assert y.stride() == x.stride() == operator(x.to("meta"), w.to("meta"))[0].stride()


def test_a_compiled_graph_may_pass_an_operator_another_order():
    operator = tilex.torch.register(scale, "tilex_tests::scale_in_graph")

    def twice(x):
        return operator(operator(x.permute(0, 2, 1) + 1, w)[0] + 1, w)[0]

    x = permuted((0, 2, 1)).permute(0, 2, 1)
    found = torch.compile(twice, fullgraph=True, dynamic=True)(x)
    assert torch.equal(found, twice(x)) and found.stride() == twice(x).stride()


def test_a_plan_of_version_1_runs_with_an_output_in_any_order():
    samples = Path(__file__).parents[2] / "tilex/tests/cli/version1"
    kernel = tilex.compile(samples / "columns.tile", plan=samples / "columns.json")
    x = torch.arange(70 * 33.0).reshape(70, 33).T
    assert torch.equal(kernel(x), kernel(x.contiguous())) and not kernel(x).is_contiguous()
    assert torch.allclose(kernel(x), x - x.mean(0))
