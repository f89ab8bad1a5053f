"""Backward kernels: the library's, and a user's own."""

import pytest
import torch
from tilex.torch import register
from torch.autograd import gradcheck

import tilex


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def arguments(name):
    x, row = leaf(2, 3, 6), lambda: leaf(6)
    return {
        "rmsnorm": (x, row()),
        "layernorm": (x, row(), row(), 0.1),
        "softmax": (x, 1),
        "causal_softmax": (x, 1),
        "masked_softmax": (x, torch.tensor([1, 0, 1, 1, 0, 1]).bool()),
        "swiglu": (x, leaf(3, 1, 1, 6)),
        "gelu_residual": (x, leaf(2, 3, 6)),
        "rope": (x, leaf(3, 3), leaf(3, 3)),
    }.get(name, (x,))


@pytest.mark.parametrize(
    "name",
    [
        "rmsnorm",
        "layernorm",
        "softmax",
        "log_softmax",
        "causal_softmax",
        "masked_softmax",
        "swiglu",
        "gelu",
        "gelu_erf",
        "gelu_tanh",
        "gelu_residual",
        "rope",
    ],
)
def test_the_row_kernels_pass_gradcheck(name):
    torch.manual_seed(0)
    assert gradcheck(register(getattr(tilex.ops, name), f"checked::{name}"), arguments(name))


def test_routers_pass_gradcheck():
    torch.manual_seed(0)
    two, any_count = (register(tilex.compile(f"route_{end}")) for end in ("top2", "topk"))
    assert gradcheck(lambda x: (two(x)[0], any_count(x, K=3)[0]), leaf(2, 3, 6))


def test_kernels_that_update_pass_gradcheck():
    torch.manual_seed(0)
    add_rmsnorm, rope = register(tilex.ops.add_rmsnorm), register(tilex.ops.rope_interleaved)
    position, c, s = torch.tensor([2, 0]), leaf(3, 3).detach(), leaf(3, 3).detach()

    def update(x, residual, w):
        x, residual = x.clone(), residual.clone()
        rope(x, position, c, s)
        return add_rmsnorm(x, residual, w), residual

    assert gradcheck(update, (leaf(2, 3, 6), leaf(2, 3, 6), leaf(6)))
    with pytest.raises(ValueError, match="`c` requires grad"):
        rope(x := leaf(2, 3, 6).clone(), position, leaf(3, 3), s)
        x.sum().backward()


SOURCE = """
    def power(x: T[...], scale: T[...], y: Out[T[...]], by: f32 = 3):
        y[...] = scale * x**by

    def slope(x: T[...], scale: T[...], grad_y: T[...], grad_x: Out[T[...]], by: f32):
        grad_x[...] = grad_y * scale * by * x ** (by - 1)

    def stray(x: T[...], grad_z: T[...], grad_x: Out[T[...]]):
        grad_x[...] = grad_z
"""


def own(backward):
    return register(tilex.compile(SOURCE, "power"), "own::power", tilex.compile(SOURCE, backward))


def test_a_users_backward_kernel_runs_eagerly_and_compiled():
    power, x, scale = own("slope"), leaf(3, 4).detach().abs().requires_grad_(), leaf(4).detach()
    assert gradcheck(lambda x: power(x, scale, 2.5), x)
    compiled = torch.compile(lambda x: power(x, scale).sum(), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(torch.autograd.grad(compiled(x), x)[0], 3 * scale * x**2)


def test_no_gradient_goes_missing():
    power = own("slope")
    with pytest.raises(ValueError, match="`scale` requires grad, but `slope` writes no"):
        power(leaf(4), leaf(4)).sum().backward()
    x = leaf(4)
    (first,) = torch.autograd.grad(power(x, x.detach()).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        first.sum().backward()
    with pytest.raises(TypeError, match="grad_z"):
        own("stray")
