"""`tilex.torch`: kernels as custom operators."""

import pytest
import tilex.torch
import torch

import tilex

register, ops = tilex.torch.register, tilex.ops


def test_operators_pass_torchs_own_checks():
    x, w, index = torch.randn(2, 3, 8), torch.randn(8), torch.tensor([2, 0], dtype=torch.int32)
    edges = tilex.compile("""
        def edges(x: T[2 * H + 1], y: Out[T[H, 3]], total: Out[f64], flip: bool = False):
            y[...] = x[:H, None]
            total[...] = -sum(x) if flip else sum(x)
    """)
    for kernel, arguments, keywords in [
        (ops.rmsnorm, (x.bfloat16(), w), {}),
        (ops.add_rmsnorm, (x, x.clone(), w, 0.5), {}),
        (ops.rope, (x[:1], x[:, :1, :4], x[0, :, 4:]), {}),
        (ops.rope_interleaved, (x.clone(), index, torch.randn(5, 4), torch.randn(5, 4)), {}),
        (ops.route_topk, (x,), {"K": 3}),
        (edges, (w[:7], True), {}),
        (ops.softmax, (x, 1), {}),
        (ops.index_select, (x, 1, index), {}),
        (ops.scatter_reduce, (w, 0, index, w[:2], "amax"), {}),
        (ops.argmax, (x,), {}),
        (tilex.compile("argmin", set={"dim": 1, "keepdim": True}), (x,), {}),
    ]:
        checks = ("test_schema", "test_faketensor", "test_aot_dispatch_dynamic")
        torch.library.opcheck(register(kernel), arguments, keywords, test_utils=checks)


def test_torch_compile_makes_one_graph_for_every_size():
    norm, graphs = register(ops.add_rmsnorm, "example::norm"), []

    def block(x, residual, w):
        return norm(x.sin(), residual, w, eps=1e-3).cos()

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend=backend)
    for rows in (3, 5, 9):
        x, w, residual = torch.randn(rows, 16), torch.randn(16), torch.zeros(rows, 16)
        assert torch.equal(compiled(x, residual, w), block(x, torch.zeros(rows, 16), w))
        assert torch.equal(residual, x.sin())
    assert len(graphs) == 1 and "example.norm" in graphs[0].code


def test_an_operator_takes_a_number_or_a_tensor():
    scatter, repeat = register(ops.scatter), register(ops.repeat_interleave)
    x, index = torch.randn(2, 3), torch.tensor([[2], [0]])

    def block(x, scatter=scatter, repeat=repeat):
        x = scatter(scatter(x, 1, index, 2.5), 1, index // 2, src=x)
        return repeat(x, x.shape[1], dim=0)

    expected = block(x, torch.scatter, torch.repeat_interleave)
    assert torch.equal(block(x), expected)
    assert torch.equal(block(x, torch.ops.tilex.scatter), expected)
    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend="aot_eager")
    assert torch.equal(compiled(x), expected)


def test_an_operator_needs_a_tensor():
    with pytest.raises(tilex.Error, match="takes no tensor"):
        register(tilex.compile("def ones(y: Out[f32[N]]): y[...] = 1"))


def test_a_default_may_be_infinite():
    clip = register(
        tilex.compile("def k(x: T[N], y: Out[T[N]], top: f32 = inf): y += minimum(x, top)")
    )
    assert clip(torch.ones(1)) == 1 and clip(torch.ones(1), 0.5) == 0.5


def test_a_name_must_suit_torch():
    with pytest.raises(tilex.Error, match="namespace::name"):
        register(ops.gelu, "gelu()")
