"""A new output lies in memory as its input does."""

import itertools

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


def test_an_input_with_gaps_gives_a_row_major_output():
    x = permuted((2, 1, 0))[:, :, ::2]
    y, _ = scale(x, w)
    assert torch.equal(y, x * w[:, None]) and y.is_contiguous()


def test_an_operator_keeps_to_its_shape_function():
    operator = tilex.torch.register(scale, "tilex_tests::scale_in_order")
    x = permuted((0, 2, 1))
    y, _ = operator(x, w)
    assert torch.equal(y, x * w[:, None])
    assert y.stride() == operator(x.to("meta"), w.to("meta"))[0].stride()
