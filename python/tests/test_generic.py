"""Kernels of any rank, and those with compile-time parameters."""

import pickle

import numpy as np
import pytest
import torch

import tilex

SOFTMAX = """
    def softmax(x: T[...], y: Out[T[...]], axis: i64 = -1):
        powers = exp(x - max(x, axis=axis, keepdims=True))
        y[...] = powers / sum(powers, axis=axis, keepdims=True)
"""


def test_one_kernel_serves_every_rank_and_axis():
    softmax = pickle.loads(pickle.dumps(tilex.compile(SOFTMAX)))
    for shape in [(5,), (3, 1), (2, 3, 17), (2, 1, 3, 2, 2)]:
        x = torch.randn(shape)
        for axis in (0, -1, len(shape) // 2):
            torch.testing.assert_close(softmax(x, axis), x.softmax(axis))
    assert "softmax" in softmax.explain(x, 1)
    with pytest.raises(tilex.Error, match="no axis 2"):
        softmax(torch.ones(3, 3), 2)
    with pytest.raises(TypeError, match="`axis` takes a whole number"):
        softmax(x, 0.5)


@pytest.mark.parametrize("name", ["gather", "scatter_add", "index_select", "argmax", "topk"])
def test_a_copy_of_the_library_is_ordinary_source(root, name):
    source = (root / "kernels" / ("order.tile" if name == "topk" else "index.tile")).read_text()
    x, index = torch.randn(3, 4, 5), torch.randint(4, (3, 2, 5))
    arguments = {
        "gather": (1, index),
        "scatter_add": (1, index, x[:, :2]),
        "index_select": (1, index[0, 0]),
        "argmax": (1,),
        "topk": (2, 1),
    }[name]
    expected = getattr(torch, name)(x, *arguments)
    found = tilex.compile(source, name)(x, *arguments)
    torch.testing.assert_close(found, tuple(expected) if name == "topk" else expected)


def test_tensors_of_any_rank_broadcast():
    add = tilex.compile("def add(a: T[...], b: T[...], y: Out[T[...]]): y[...] = a + b")
    for first, second in [((3, 1), (4,)), ((), (2, 2)), ((2, 3), (2, 3)), ((1, 5), (0, 1))]:
        a, b = torch.randn(first), torch.randn(second)
        assert torch.equal(add(a, b), a + b)
    with pytest.raises(ValueError, match=r"`b` has shape \[4\]"):
        add(torch.ones(2, 3), torch.ones(4))


def test_a_length_of_one_may_also_be_a_dim():
    kernel = tilex.compile(
        "def k(x: T[...], n: J[A], y: Out[T[...]]): y[...] = repeat(x, n, axis=0)"
    )
    assert kernel(np.array([7]), np.array([2]), y_0=2).tolist() == [7, 7]


@pytest.mark.parametrize(
    "expression, expected",
    [
        ("x[..., :n]", [5, 6]),
        ("pad(x[:1], n)", [0, 0, 5, 0, 0]),
        ("repeat(x[1:], n)", [6, 6, 7, 7]),
    ],
)
def test_a_scalar_may_decide_a_shape(expression, expected):
    kernel = tilex.compile(f"def k(x: T[...], n: i64, y: Out[T[...]]): y[...] = {expression}")
    assert kernel(np.array([5, 6, 7]), 2).tolist() == expected


def test_a_constant_may_be_part_of_a_size():
    kernel = tilex.compile("""
        def k(x: T[N], y: Out[T[N // group]], group: Const[i64] = 2):
            assert N % group == 0, "whole groups"
            y[...] = sum(reshape(x, (-1, group)), axis=1)
    """)
    assert [kernel(np.arange(6), size).tolist() for size in (2, 3)] == [[1, 5, 9], [3, 12]]
    with pytest.raises(ValueError, match="whole groups"):
        kernel(np.arange(6), 7)
    with pytest.raises(ValueError, match="`group` is 0"):
        kernel(np.arange(6), 0)


def test_a_group_may_stand_anywhere():
    scale = tilex.compile("""
        def scale(x: T[N, C, *S], w: T[C], y: Out[T[N, C, *S]], means: Out[T[N, C]]):
            y[...] = x * w[:, None]
            means[...] = mean(x, axis=2)
    """)
    w = torch.randn(3)
    for x in [torch.randn(2, 3), torch.randn(2, 3, 4, 5), torch.randn(2, 3, 5, 4, 2).mT]:
        y, means = scale(x, w)
        assert torch.equal(y, x * w.view(3, *[1] * (x.dim() - 2)))
        torch.testing.assert_close(means, x.reshape(2, 3, -1).mean(2))


def test_words_and_constants_choose_code():
    kernel = tilex.compile("""
        def k(x: T[N], y: Out[T[N]], mode: str = "twice", negate: Const[bool] = False):
            assert mode == "twice" or mode == "square", "`mode` is twice or square"
            found = x * 2 if mode == "twice" else x * x
            y[...] = -found if negate else found
    """)
    x = np.array([3, 4])
    assert kernel(x).tolist() == [6, 8]
    assert kernel(x, "square", True).tolist() == [-9, -16]
    with pytest.raises(tilex.Error, match="is twice or square"):
        kernel(x, "cube")


def test_a_dim_may_be_given_by_name():
    kernel = tilex.compile("def k(x: T[...], y: Out[T[K]]): y[...] = sum(x) + arange(K)")
    assert kernel(np.ones((2, 2), np.int64), K=3).tolist() == [4, 5, 6]


def test_a_generic_operator_traces_with_open_sizes():
    softmax = tilex.torch.register(tilex.compile(SOFTMAX), "generic::softmax")
    topk = tilex.torch.register(tilex.ops.topk, "generic::topk")

    @torch.compile(backend="aot_eager", fullgraph=True, dynamic=True)
    def best(x):
        return topk(softmax(x, 0), 2)

    for x in (torch.randn(3, 5), torch.randn(4, 7), torch.randn(2, 3, 4)):
        torch.testing.assert_close(best(x), tuple(x.softmax(0).topk(2)))
