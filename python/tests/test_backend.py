"""`torch.compile(backend="tilex")` means what eager means."""

import io
import random
import sys

import pytest
import torch
import torch.nn.functional as F
from conftest import IS_FULL
from torch import nn

import tilex

pytestmark = pytest.mark.filterwarnings("error:tilex left")


@pytest.fixture(autouse=True)
def afresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def compiled(function, strict=True, **options):
    return torch.compile(
        function, backend=tilex.torch.backend, options={"strict": strict}, **options
    )


def agree(function, *inputs, **options):
    found, expected = compiled(function, **options)(*inputs), function(*inputs)
    torch.testing.assert_close(found, expected, check_stride=True, equal_nan=True)


def test_it_is_found_with_no_import_and_a_second_process_compiles_nothing(
    run_python, tmp_path, monkeypatch
):
    monkeypatch.setenv("TILEX_CACHE_DIR", str(tmp_path / "cache"))
    code = """
import torch
print(torch.compile(lambda x: (x @ x + 1).relu(), backend="tilex", options={"strict": True})(torch.eye(2)).sum().item())
"""
    seen = []
    for _ in range(2):
        assert run_python(code).strip() == "6.0"
        seen.append(
            {path: path.stat().st_ino for path in (tmp_path / "cache").rglob("*") if path.is_file()}
        )
    assert seen[0] and seen[0] == seen[1]


@pytest.mark.parametrize("length", [4, 33, 513])
def test_mutation_and_copies(length):
    def change(x, saved, now):
        x[1:] = x[:-1].clone()
        saved[0:] = now[0:]
        now.mul_(3)
        return x / 1.0

    ramp = torch.arange(float(length))
    x, saved, now = ramp.clone(), torch.zeros(length), ramp.clone()
    copy = compiled(change)(x, saved, now)
    assert (
        torch.equal(x, (ramp - 1).relu())
        and torch.equal(saved, ramp)
        and torch.equal(now, 3 * ramp)
    )
    assert torch.equal(copy, x) and copy.data_ptr() != x.data_ptr()


def test_strides_and_offsets():
    ramp = torch.arange(12.0).view(1, 3, 2, 2).contiguous(memory_format=torch.channels_last)
    assert compiled(lambda x: (x + 1).as_strided([6], [1]))(ramp).tolist() == [1, 5, 9, 2, 6, 10]
    column, ramp = compiled(lambda x: x[:, 3] * 2), torch.arange(24.0).view(3, 2, 4)
    assert [column(ramp[at]).tolist() for at in (1, 2)] == [[22, 30], [38, 46]]


def test_a_float_that_changes():
    clamp, x = (
        compiled(lambda x, cap: (2 * x).clamp(-cap, cap), strict=False),
        torch.tensor([-9.0, -1, 2, 9]),
    )
    for cap in (3.0, 5.0, 0.5, 7.0):
        assert torch.equal(clamp(x, cap), (2 * x).clamp(-cap, cap))


def test_promotion():
    narrow, whole, scalar = (
        torch.tensor([0.1, 0.3, 0.5]).bfloat16(),
        torch.arange(3),
        torch.tensor(0.1).double(),
    )
    agree(
        lambda x, n, s: (x > 0.3, x == 0.1, n * 0.5, n * s, x.half() * s, n / 2, n.byte() - 3),
        narrow,
        whole,
        scalar,
    )


def test_awkward_numbers():
    assert compiled(lambda x: (x * 3.3e10).softmax(0))(torch.tensor([0.7, 1.3, 0.9])).tolist() == [
        0,
        1,
        0,
    ]
    x = torch.tensor([[torch.nan, 1], [torch.inf, 2], [3, 4]])
    agree(
        lambda x: (x @ torch.tensor([0.0, 1]), x * 0, x.relu(), x.amax(1), x.mean(1), x.sign()), x
    )
    agree(lambda x: torch.addmm(x, x[2:].expand(3, 2), torch.eye(2), beta=0), x, strict=False)
    agree(
        lambda a, b: torch.addmm(torch.full((2, 3), 5.0), a, b, beta=3),
        torch.ones(2, 0),
        torch.ones(0, 3),
        strict=False,
    )
    agree(lambda x: F.layer_norm(x, [33]), torch.full((2, 33), 1234.5))


@pytest.mark.parametrize("position", [-6, -1, 5])
@pytest.mark.parametrize(
    "look_up",
    [
        lambda x, at: F.embedding(at, x) + 1,
        lambda x, at: x.index_select(0, at),
        lambda x, at: x.gather(0, at[:, None]),
        lambda x, at: x[at, at],
        lambda x, at: x.index_add(0, at, x[:2]),
    ],
)
def test_a_bad_index_does_what_it_does_in_eager(look_up, position):
    def outcome(function):
        try:
            return function(torch.arange(25.0).view(5, 5), torch.tensor([0, position])).tolist()
        except (IndexError, RuntimeError) as error:
            return type(error), str(error)

    assert outcome(compiled(look_up)) == outcome(look_up)


@torch.no_grad()
def test_a_change_to_the_weights_is_seen():
    model, x = nn.Linear(20, 9), torch.randn(40, 20)
    fast = compiled(model)
    for change in (
        lambda: None,
        lambda: model.weight.data.mul_(2),
        lambda: setattr(model.weight, "data", torch.randn(9, 20)),
    ):
        change()
        torch.testing.assert_close(fast(x), model(x))


def test_what_tilex_lacks_runs_in_aten_and_is_named():
    def mixed(x):
        y = torch.fft.rfft(x + 1).abs() * 2
        return (y[y > 3] + 1).sum() + torch.lgamma(x.exp()).sum(), torch.ones(2, device="meta") + 1

    x = torch.randn(16)
    torch.testing.assert_close(compiled(mixed, strict=False)(x)[0], mixed(x)[0])
    text = tilex.torch.explain(mixed, x)
    for words in (
        "aten.lgamma.default: tilex has no",
        "torch.complex64",
        "is on meta",
        "def fused_add(",
        "phase 1",
    ):
        assert words in text
    with pytest.raises(Exception, match="(?s)`strict`.*aten.lgamma"):
        compiled(lambda x: torch.lgamma(x) + 1)(x)
    with pytest.raises(Exception, match="no option `fast`"):
        torch.compile(lambda x: x + 1, backend=tilex.torch.backend, options={"fast": True})(x)


def test_random_numbers_are_eagers():
    def noisy(x):
        return F.dropout(x + 1, 0.5) + torch.rand_like(x)

    results = []
    for function in (noisy, compiled(noisy, strict=False)):
        torch.manual_seed(1)
        results.append(function(torch.ones(100)))
    assert torch.equal(*results)


@torch.no_grad()
def test_equal_layers_share_their_kernels_and_work_fuses_into_products():
    model = nn.Sequential(*(layer for _ in range(6) for layer in (nn.Linear(8, 8), nn.GELU())))
    text = tilex.torch.explain(model, torch.randn(2, 3, 8))
    assert text.startswith("6 calls of 1 kernels") and "phase 1 of 1" in text
    assert "stored because its user has to read it from memory, or it leaves its segment" in text


@torch.no_grad()
def test_a_registered_kernel_is_called_natively():
    norm = tilex.torch.register(tilex.ops.rmsnorm, "tests::native_norm")
    agree(lambda x, w: norm(x + 1, w, eps=0.5) * 2, torch.randn(3, 8), torch.randn(8))


def test_one_compilation_serves_every_length():
    graphs = []

    def backend(module, inputs):
        graphs.append(module)
        return tilex.torch.backend(module, inputs, options={"strict": True})

    def grow(cache, new):
        cache = torch.cat((cache, new * cache.shape[0]))
        return cache, (cache @ new.T).softmax(0)[1:].flatten()

    fast, cache = torch.compile(grow, backend=backend, dynamic=True), torch.randn(3, 7)
    for new in torch.randn(20, 1, 7):
        found, expected = fast(cache, new), grow(cache, new)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
        cache = found[0]
    assert len(graphs) == 1


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.heads = nn.Embedding(11, 8), nn.LayerNorm(8), nn.Linear(8, 32)

    def forward(self, tokens):
        q, k, v = (
            self.heads(self.norm(self.embed(tokens)))
            .unflatten(-1, (8, 4))
            .transpose(1, 2)
            .split([4, 2, 2], 1)
        )
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return F.cross_entropy(F.gelu(mixed.transpose(1, 2).reshape(-1, 16)), tokens.flatten())


def test_training_follows_eager():
    tokens, weights = torch.randint(11, (3, 9)), []
    for wrap in (lambda model: model, compiled):
        torch.manual_seed(0)
        model = Attention()
        step, optimiser = wrap(model), torch.optim.SGD(model.parameters(), 0.5)
        for _ in range(3):
            optimiser.zero_grad()
            step(tokens).backward()
            optimiser.step()
        weights.append([*model.parameters()])
    torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
@torch.no_grad()
def test_a_convolutional_model(order):
    layers = [
        nn.Conv2d(3, 8, 3, 2, 1),
        nn.BatchNorm2d(8),
        nn.ReLU6(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(8, 8, 3, padding=1, groups=8),
    ]
    layers += [
        nn.GroupNorm(2, 8),
        nn.AvgPool2d(2),
        nn.Flatten(2),
        nn.Conv1d(8, 4, 2),
        nn.AdaptiveAvgPool1d(1),
    ]
    agree(nn.Sequential(*layers).eval(), torch.randn(2, 3, 20, 23).contiguous(memory_format=order))


def test_a_long_compilation_shows_progress_on_a_terminal_alone(monkeypatch):
    monkeypatch.setattr("tilex._graph.replay.PATIENCE", 0)
    for is_terminal in (True, False):
        torch.compiler.reset()
        monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
        stream.isatty = lambda answer=is_terminal: answer
        compiled(lambda x: (x + 1, x.sum()))(torch.ones(3))
        assert ("compiling kernel 2 of 2" in stream.getvalue()) == is_terminal


CALLS = """
    F.batch_norm(x, x.new_zeros(4), x.new_ones(4)); F.batch_norm(x, None, None, training=True); F.group_norm(x, 2); F.rms_norm(x, [6])
    F.leaky_relu(x); F.elu(x); F.hardswish(x); F.hardsigmoid(x); F.softplus(x); F.mish(x); F.glu(x, 1); F.threshold(x, 0.5, 2)
    F.prelu(x, x.new_ones(4)); x.addcmul(x, x); x.lerp(x.flip(0), 0.25); x.nan_to_num(); x.logsumexp(1); x.norm(dim=2); x.std(1)
    x.tril(); x.triu(1); x.roll(1, 1); x.roll((-7, 6), (0, 3)); x.repeat(1, 2, 1, 3); torch.stack((x, x), 2); F.pixel_shuffle(x, 2)
    F.pixel_unshuffle(x, 3); x.softmax(1); F.layer_norm(x, [3, 6]); x.cumsum(1); x.sort(1)[0]; x.topk(2, 1)[0]; F.pad(x, (1, 1)); x.flip(1)
    x.index_put((x > 0,), x.new_ones(())); x[:, torch.tensor([1, 0])]; x.index_select(1, torch.tensor([1, 0])); F.max_pool2d(x, 2); x.sum(0)
"""


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1), (3, 1, 0, 2)])
def test_results_have_eagers_strides(order):
    calls = [call.strip() for line in CALLS.strip().splitlines() for call in line.split(";")]
    function = eval(f"lambda x: [{', '.join(calls)}]", {"torch": torch, "F": F})
    x = torch.empty_permuted((2, 4, 3, 6), order).normal_()
    pairs = zip(calls, compiled(function)(x), function(x), strict=True)
    assert not [
        (call, a.stride(), b.stride())
        for call, a, b in pairs
        if a.stride() != b.stride() or not torch.allclose(a, b, atol=1e-5)
    ]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_scalar_is_rounded_where_eager_rounds_it(dtype):
    def mixed(x, s):
        return (
            x + 0.3,
            0.1 - x,
            x % 0.1,
            x * 0.3,
            x / 0.3,
            s * x,
            x * s,
            x // x.flip(0),
            x.div(x.flip(0), rounding_mode="trunc"),
        )

    inputs = (3 * torch.randn(256)).to(dtype), torch.tensor(0.3)
    torch.testing.assert_close(
        compiled(mixed, strict=False)(*inputs), mixed(*inputs), rtol=0, atol=0
    )


def test_extreme_values():
    def extremes(x):
        large = (
            x[2:4].std(),
            x[4:].log10().ceil(),
            (x[4:].double() * 1e6).to(torch.uint64).double(),
        )
        return (
            x**0.5,
            x**-0.5,
            torch.addmm(x[None, 4:], x[None, :2], x[:4].view(2, 2), alpha=0),
            *large,
        )

    agree(extremes, torch.tensor([-torch.inf, -0.0, 1e20, -1e20, 1e11, 1e13]), strict=False)


def test_awkward_open_sizes():
    def awkward(x, n):
        y, z = x * 2, x * 3
        y[-6:], z[:: x.shape[1]] = 0, -1
        pooled = F.max_pool2d(x[None], 3, 2, 1).flatten(1) + 1
        return y, z, pooled, x[: int(len(x) * 0.5)] + 1, x[:n] * 2, x[n:] * 2

    fast = compiled(awkward, dynamic=True)
    for shape in ((4, 3), (9, 5)):
        x = torch.randn(shape)
        torch.testing.assert_close(fast(x, -2), awkward(x, -2))


def test_a_misaligned_input_is_left_to_aten():
    x = torch.frombuffer(bytearray(41), dtype=torch.float32, offset=1, count=10)
    with pytest.warns(UserWarning, match="misaligned"):
        assert compiled(lambda x: x + 1, strict=False)(x).tolist() == [1] * 10


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_view_of_a_mutated_input_with_an_offset(dynamic):
    def clear(x):
        view = x.unflatten(1, (2, -1))
        view[0].zero_()
        return view

    fast = compiled(clear, strict=not dynamic, dynamic=dynamic)
    for at in (0, 1, 2, 0):
        found, expected = (each(torch.arange(48.0).view(3, 4, 4)[at]) for each in (fast, clear))
        assert torch.equal(found, expected) and found.storage_offset() == expected.storage_offset()


@pytest.mark.parametrize("view", [lambda y: y.unfold(0, 2, 1), lambda y: y.expand(3, 4)])
def test_the_gradient_of_an_output_that_overlaps_itself(view):
    def function(x):
        return view(x * 2)

    x = torch.randn(4, requires_grad=True)
    weights = torch.randn(function(x).shape)
    found, expected = (
        torch.autograd.grad(each(x), x, weights) for each in (compiled(function, False), function)
    )
    torch.testing.assert_close(found, expected)


ELEMENTWISE = """
    a + b; torch.add(a, b, alpha=2); a * 2; 3 - a; a / b; a > b; a.tanh(); a.double(); a.clone(); torch.logical_or(a, b)
    torch.where(a > 1, a, b); a.masked_fill(b > 1, 2); torch.maximum(a, b); torch.atan2(a, b); a.float().addcmul(b, b); a.sum(0) * b
"""


def odd_operand(draw, shape):
    """It may broadcast, leave gaps, overlap itself or need a cast."""
    shape = [n if draw.random() < 0.8 else 1 for n in shape]
    ones = torch.ones(1000, dtype=draw.choice([torch.float32, torch.float16, torch.int32]))
    if draw.random() < 0.5:
        return ones.as_strided(shape, draw.choices([0, 1, 1, 2, 3, 8], k=len(shape)))
    return torch.empty_permuted(shape, draw.sample(range(len(shape)), len(shape))).to(ones).fill_(1)


@pytest.mark.parametrize("seed", range(60 if IS_FULL else 3))
def test_elementwise_results_have_eagers_strides_whatever_their_operands(seed):
    """Only the tracing is of interest, so ATen runs the traced graph."""
    from tilex._graph import decompositions
    from torch.fx.experimental.proxy_tensor import make_fx

    def layouts(results):
        return [
            [by for by, n in zip(it.stride(), it.shape, strict=True) if n > 1] for it in results
        ]

    calls = [call.strip() for line in ELEMENTWISE.strip().splitlines() for call in line.split(";")]
    function, draw = eval(f"lambda a, b: [{', '.join(calls)}]"), random.Random(seed)
    for _ in range(4):
        shape = draw.choices([1, 2, 2, 3, 5], k=draw.randint(2, 4))
        a, b = odd_operand(draw, shape), odd_operand(draw, shape)
        graph = make_fx(function, decompositions.table(), tracing_mode="fake")(a, b).graph
        traced = [node.meta["val"] for node in graph.output_node().args[0]]
        rows = zip(calls, layouts(traced), layouts(function(a, b)), strict=True)
        assert not [row for row in rows if row[1] != row[2]], (
            a.shape,
            a.stride(),
            b.shape,
            b.stride(),
        )


def test_eagers_strides_hold_where_tracing_guesses_others():
    x = torch.randint(3, (9, 1, 9)).half()
    agree(lambda x: torch.logical_or(x, x.movedim(2, 0)), x)
    agree(lambda x: torch.logical_or(x, x.movedim(2, 0)), x, dynamic=True)


def test_open_sizes_are_ordered_by_their_values_in_the_traced_call():
    def awkward(x):
        frames = x.unfold(1, 400, 160) * torch.ones(400)
        heads = x.view(x.shape[0], -1, 128).transpose(1, 2) * 2
        return frames, frames.view(-1), (x[:, 100:] + 1).t() * 2, x[:, ::100] * 2, heads

    agree(awkward, torch.randn(3, 1280), dynamic=True)


def test_asking_eager_for_strides_takes_no_more_than_the_operands():
    agree(lambda x: x.transpose(0, 1) * 2, torch.randn((2,) * 20), strict=False)


def test_a_cast_keeps_the_stride_of_an_axis_of_one():
    agree(lambda x: (x[:, -1].half(), x[:, 1:2, :3].clone()), torch.randn(1, 6, 5))
