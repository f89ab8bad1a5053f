"""A call that PyTorch cannot see gives the right result or an error."""

import pytest
import tilex.torch
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.flop_counter import FlopCounterMode

import tilex

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:.*batching rule")

ops, register = tilex.ops, tilex.torch.register
inc = tilex.compile("def inc(x: InOut[T[N]]): x[...] = x + 1")
scale = tilex.compile("def scale(x: T[N], y: Out[T[N]], by: f32): y[...] = x * by")
add_to = tilex.compile("def add_to(x: InOut[T[N]], u: T[N]): x += u")
gelu_op, inc_op = register(ops.gelu, "rule::gelu"), register(inc, "rule::inc")
add_to_op, norm_op = register(add_to, "rule::add_to"), register(ops.rmsnorm, "rule::norm")


def refused(phrase):
    return pytest.raises(tilex.Error, match=phrase)


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


TRACERS = {
    "make_fx": lambda f, x: make_fx(f)(x),
    "fake": lambda f, x: make_fx(f, tracing_mode="fake")(x),
    "symbolic": lambda f, x: make_fx(f, tracing_mode="symbolic")(x),
    "pre_dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(x),
    "export": lambda f, x: torch.export.export(Module(f), (x,), strict=False).module(),
}
# torch 2.16 has none.
if hasattr(torch.jit, "trace"):
    TRACERS["jit"] = lambda f, x: torch.jit.trace(f, x, check_trace=False)


def updated(update):
    def function(x):
        y = x * 2
        update(y)
        return y + 0

    return function


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_tracer_refuses_a_direct_call_and_records_an_operator(tracer):
    trace, x, other = TRACERS[tracer], torch.randn(4), torch.randn(4)
    array = other.numpy()
    for function in [
        lambda x: ops.gelu(x) + 0,
        lambda x: ops.gelu(x, out=torch.empty(4)) + 0,
        lambda x: torch.from_numpy(scale(array, x.sum())),
        updated(inc),
    ]:
        with refused("tilex.torch.register"):
            trace(function, x)
    torch.testing.assert_close(trace(lambda x: gelu_op(x) + 0, x)(other), F.gelu(other))
    assert torch.equal(trace(updated(inc_op), x)(other), other * 2 + 1)


def test_a_dispatch_mode_sees_only_an_operator():
    x = torch.randn(4)
    with FlopCounterMode(display=False):
        with refused("dispatch mode"):
            ops.gelu(x)
        assert ops.softmax(x.new_zeros(2).numpy()).tolist() == [0.5, 0.5]
        torch.testing.assert_close(gelu_op(x), F.gelu(x))


def test_torch_compile_runs_a_direct_call_between_graphs():
    @tilex.kernel
    def halve(x: "T[N]", y: "Out[T[N]]"):
        y[...] = x / 2

    compiled = torch.compile(lambda x: halve(updated(inc)(x)) + 1, backend="aot_eager")
    for x in (torch.randn(4), torch.randn(4)):
        assert torch.equal(compiled(x), (x * 2 + 1) / 2 + 1)


def test_transforms_refuse_a_direct_call():
    x = torch.randn(2, 4)
    for transformed in [
        torch.vmap(ops.gelu),
        torch.vmap(updated(inc)),
        torch.func.functionalize(ops.gelu),
        torch.func.functionalize(lambda x: ops.gelu(x[1])),
        torch.func.functionalize(lambda x: updated(inc)(x[1])),
        torch.func.grad(lambda x: ops.gelu(x.detach()).sum()),
        torch.vmap(lambda row: scale(x[0], row[0])),
    ]:
        with refused("torch.func.*tilex.torch.register"):
            transformed(x)
    with refused("requires grad"):
        torch.func.grad(lambda x: ops.gelu(x).sum())(x)
    torch.testing.assert_close(torch.vmap(lambda row: row + ops.gelu(x[0]))(x), x + F.gelu(x[0]))
    for transform in (torch.vmap, torch.func.functionalize):
        torch.testing.assert_close(transform(gelu_op)(x), F.gelu(x))


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.no_grad])
def test_no_tangent_is_dropped(grad_mode):
    x = torch.randn(4)
    with forward_ad.dual_level(), grad_mode():
        dual = forward_ad.make_dual(x.clone(), torch.ones(4))
        for call in [
            lambda: ops.gelu(dual),
            lambda: ops.gelu(x, out=dual),
            lambda: inc(dual[1:]),
            lambda: scale(x, dual[0]),
            lambda: gelu_op(dual),
            lambda: torch.ops.rule.gelu(dual),
            lambda: norm_op(x, dual),
            lambda: inc_op(dual),
            lambda: add_to_op(x, dual),
        ]:
            with refused("has a tangent"):
                call()
        for gelu in (ops.gelu, gelu_op):
            torch.testing.assert_close(gelu(dual.detach()), F.gelu(x))


def test_no_tangent_is_dropped_by_a_transform():
    x, jvp = torch.randn(4), torch.func.jvp
    for call in [
        lambda: jvp(ops.gelu, (x,), (x,)),
        lambda: jvp(gelu_op, (x,), (x,)),
        lambda: jvp(updated(inc_op), (x,), (x,)),
        lambda: jvp(torch.vmap(gelu_op), (x[None],), (x[None],)),
        lambda: torch.func.jacfwd(gelu_op)(x),
        lambda: jvp(lambda a: jvp(lambda b: b * gelu_op(a), (x,), (x,))[1], (x,), (x,)),
    ]:
        with refused("has a tangent"):
            call()
    torch.testing.assert_close(jvp(lambda a: a * gelu_op(x), (x,), (x,))[1], x * F.gelu(x))


def test_no_gradient_is_dropped(root):
    # A copy of the library's source has no backward kernel.
    rope = register(tilex.compile(root / "kernels/rope.tile", "rope_interleaved"), "rule::rope")
    gelu = register(tilex.compile(root / "kernels/activations.tile", "gelu"), "rule::copy")
    a = torch.tensor([[[1.0, 2.0]]], requires_grad=True)
    x = a * 1
    rope(x, torch.tensor([0]), torch.zeros(1, 1), torch.ones(1, 1))
    assert x.tolist() == [[[-2, 1]]]
    weight, constant, whole = torch.ones(2, requires_grad=True), torch.ones(2), torch.ones(2, 2)
    add_to_op(constant, weight)
    torch.ops.rule.add_to(whole[1], weight)
    assert constant.tolist() == [2, 2] and whole.tolist() == [[1, 1], [2, 2]]
    for call in [
        lambda: x[0, 0, 0].backward(),
        lambda: (constant + weight).sum().backward(),
        lambda: (whole + weight).sum().backward(),
        lambda: inc_op(weight),
        lambda: inc_op(weight[1:]),
        lambda: torch.func.grad(lambda x: updated(inc_op)(x).sum())(torch.ones(2)),
        lambda: scale(torch.ones(2), weight[0]),
        lambda: ops.scatter(torch.ones(2), 0, torch.tensor([0]), weight[0]),
        lambda: ops.gelu(torch.ones(2), out=weight * 1),
    ]:
        with refused("computes no gradients|has no backward kernel"):
            call()
    with pytest.raises(RuntimeError, match="no autograd formula"):
        gelu(weight).sum().backward()
    with torch.no_grad():
        inc_op(weight)
    assert weight.tolist() == [2, 2] and weight.is_leaf


def test_a_user_may_supply_the_derivatives():
    class Tripled(torch.autograd.Function):
        forward = staticmethod(lambda context, x: scale(x, 3))
        backward = jvp = staticmethod(lambda context, change: scale(change, 3))

    operator = register(scale, "rule::scale")
    operator.register_autograd(lambda context, gradient: (gradient * 3, None))
    for tripled in (Tripled.apply, lambda x: operator(x, 3)):
        x = torch.ones(2, requires_grad=True)
        tripled(x).sum().backward()
        assert x.grad.tolist() == [3, 3]
    with forward_ad.dual_level():
        dual = Tripled.apply(forward_ad.make_dual(torch.ones(2), torch.full([2], 2.0)))
        assert forward_ad.unpack_dual(dual).tangent.tolist() == [6, 6]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode, FakeTensorMode])
def test_an_operator_takes_meta_tensors_only_all_together(mode):
    select = register(ops.index_select, "rule::select")
    with mode():
        x, w, index = torch.ones(2, 4), torch.ones(4), torch.zeros(3, dtype=torch.int64)
        for call in [
            lambda: norm_op(x, w.to("meta")),
            lambda: norm_op(x.to("meta"), w),
            lambda: add_to_op(w, w.to("meta")),
            lambda: select(x, 0, index.to("meta")),
        ]:
            with refused("on the device meta"):
                call()
        for found, shape in [
            (norm_op(x.to("meta"), w.to("meta")), (2, 4)),
            (select(x.to("meta"), 0, index.to("meta")), (3, 4)),
        ]:
            assert found.is_meta and found.shape == shape


def test_elements_outside_the_storage_are_never_touched():
    for bytes_left in (0, 16, 28):
        whole = torch.ones(4, 4)
        views = [whole[1], whole[:, 0], whole[1, 3:].expand(9)]
        number = whole[1, 3]
        whole.untyped_storage().resize_(bytes_left)
        for view in views:
            for call in (ops.gelu, gelu_op, inc, lambda y: ops.gelu(torch.ones(len(y)), out=y)):
                with refused("storage was freed, shrunk"):
                    call(view)
        with refused("storage was freed, shrunk"):
            scale(torch.ones(2), number)
    whole = torch.ones(4, 4)
    row, nothing = whole[1], whole[3, :0]
    whole.untyped_storage().resize_(32)
    assert scale(row, row[3]).tolist() == [1] * 4 and ops.gelu(nothing).shape == (0,)


def test_tensors_with_no_memory_of_their_own():
    with FakeTensorMode():
        fake = torch.ones(4, 4)
    x = torch.randn(4, 4)
    zeros, pair = torch._efficientzerotensor((4, 4)), TwoTensor(x, x * 2)
    for phrase, tensor in [
        ("FakeTensor.*register", fake),
        ("TwoTensor.*register", pair),
        ("never allocated", zeros),
        ("device meta", x.to("meta")),
    ]:
        for call in (ops.gelu, lambda t: inc(t[1]), lambda t: scale(x[0], t[1, 1])):
            with refused(phrase):
                call(tensor)
    assert torch.equal(gelu_op(zeros[1]), torch.zeros(4))
    torch.testing.assert_close(gelu_op(pair[1]).b, F.gelu(x[1] * 2))
    torch.testing.assert_close(gelu_op(torch._neg_view(x)), F.gelu(-x))


def test_a_lazy_clone_is_written_alone():
    x = torch.zeros(4)
    clone = x._lazy_clone()
    inc(clone)
    assert clone.tolist() == [1] * 4 and x.tolist() == [0] * 4


def test_a_torch_without_the_exchange_api(run_python):
    printed = run_python("""
        import torch, tilex

        torch.Tensor.__dlpack_c_exchange_api__ = None
        torch.Tensor.is_pinned = lambda self: True
        torch.Tensor.__dlpack__ = lambda self, stream=None: torch.to_dlpack(self)
        inc = tilex.compile("def inc(x: InOut[T[N]]): x[...] = x + 1")
        x = torch.zeros(4, requires_grad=True)
        with torch.no_grad():
            inc(x)
            print(x.tolist(), tilex.ops.softmax(x[2:]).tolist())
        tail = x.detach()[2:]
        x.untyped_storage().resize_(0)
        try:
            inc(tail)
        except tilex.Error as error:
            print("freed" in str(error))
    """)
    assert printed == "[1.0, 1.0, 1.0, 1.0] [0.5, 0.5]\nTrue\n"
