"""Products, convolutions and attention against torch, and the bits that they keep."""

import itertools

import pytest
import torch
import torch.nn.functional as F

import tilex
from tilex import ops

NAN, INF = float("nan"), float("inf")
attend = ops.scaled_dot_product_attention


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def close(found, expected):
    torch.testing.assert_close(
        found, expected.to(found.dtype), rtol=1e-4, atol=1e-4, equal_nan=True
    )


def by_columns(x):
    return x.mT.contiguous().mT


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([7], [7]),
        ([5, 7], [7]),
        ([7], [2, 7, 3]),
        ([3, 1, 7], [7, 9]),
        ([2, 1, 4, 7], [3, 7, 5]),
        ([2, 0], [0, 3]),
        ([0, 4], [4, 3]),
    ],
)
def test_matmul_has_numpys_shapes(a, b):
    a, b = torch.randn(a), torch.randn(b)
    close(ops.matmul(a, b), a @ b)


def test_narrow_operands_accumulate_widely():
    ones = torch.ones(20, 1536, dtype=torch.bfloat16)
    for left in (ones, ones[0]):
        found = ops.matmul(left, ones.T)
        assert found.dtype == torch.bfloat16 and (found == 1536).all()
    least = torch.full((40, 3000), -128, dtype=torch.int8)
    found = ops.matmul(least, least.T)
    assert found.dtype == torch.int32 and (found == 3000 * 128 * 128).all()


def test_no_terms_and_zero_times_nan():
    close(
        ops.linear(torch.ones(2, 0), torch.ones(3, 0), torch.full([3], 15.0)),
        torch.full((2, 3), 15),
    )
    for length in (2, 33, 513):
        for at in range(0, length - 1, 7):
            a, b = torch.zeros(3, length), torch.zeros(length)
            a[:, at], a[:, -1], b[-1] = torch.tensor([NAN, INF, 3]), torch.tensor([1, 2, 4]), 1
            close(ops.matmul(a, b), torch.tensor([NAN, NAN, 4]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_row_has_the_same_bits_in_any_batch_layout_and_thread_count(dtype):
    x, w = torch.randn(101, 1100).to(dtype), torch.randn(150, 1100).to(dtype)
    alone, shared = (tilex.compile("linear", threads=threads) for threads in (1, 3))
    whole = alone(x, w)
    for left, right in itertools.product((x, by_columns(x)), (w, by_columns(w))):
        assert torch.equal(shared(left, right), whole)
    for rows in (slice(1), slice(50, 54), slice(80, None)):
        assert torch.equal(alone(x[rows], w), whole[rows])
    assert torch.equal(alone(F.pad(x, (0, 1000)), F.pad(w, (0, 1000))), whole)


@pytest.mark.parametrize("depth", [64, 1000, 4096, 65536])
@pytest.mark.parametrize("draw", [torch.randn, torch.rand])
def test_the_error_is_at_most_twice_atens(depth, draw):
    for rows in (1, 16):
        x, w = draw(rows, depth), draw(128, depth)
        exact = x.double() @ w.double().T
        own, its = ((each(x, w) - exact).square().mean().sqrt() for each in (ops.linear, F.linear))
        assert own <= 2 * its


def test_quantised_weights():
    x, scales = torch.randn(11, 96), torch.randn(5, 3, 1).half()
    for bits, kernel in ((8, ops.linear_q8_0), (4, ops.linear_q4_0)):
        packed = torch.randint(256, (5, 3, 4 * bits), dtype=torch.uint8)
        levels = (
            packed.view(torch.int8)
            if bits == 8
            else torch.cat((packed & 15, packed >> 4), -1) - 8.0
        )
        blocks = torch.cat((scales.view(torch.uint8), packed), -1).flatten(1)
        assert torch.equal(kernel(x, blocks), ops.linear(x, (scales.float() * levels).flatten(1)))
    scales = torch.tensor([[1.5], [-2], [2**-20]]).half()
    blocks = torch.cat((scales.view(torch.uint8), torch.full((3, 16), 15, dtype=torch.uint8)), 1)
    assert torch.equal(ops.linear_q4_0(torch.arange(32.0), blocks), -2168 * scales[:, 0].float())


@pytest.mark.parametrize(
    ("x", "w", "options"),
    [
        ([2, 3, 40, 130], [130, 3, 3, 2], {"stride": (2, 1), "padding": [1, 3]}),
        ([1, 6, 11, 9], [4, 3, 2, 3], {"dilation": 2, "groups": 2}),
        ([2, 19, 70, 20], [19, 1, 3, 3], {"stride": 2, "padding": 4, "groups": 19}),
    ],
)
def test_conv2d(x, w, options):
    x, w, bias = torch.randn(x), torch.randn(w), torch.randn(w[0])
    found = ops.conv2d(x, w, bias, **options)
    close(found, F.conv2d(x, w, bias, **options))
    x, w = (each.contiguous(memory_format=torch.channels_last) for each in (x, w))
    last = ops.conv2d(x, w, bias, **options)
    assert torch.equal(last, found) and last.is_contiguous(memory_format=torch.channels_last)


def test_attention_with_masks_groups_and_strides():
    q, k, v = (
        torch.randn(2, 6, 70, 18)[..., ::2],
        torch.randn(2, 2, 45, 9),
        torch.randn(2, 2, 45, 5),
    )
    masks = [torch.rand(2, 1, 70, 45) < 0.8, torch.randn(70, 45)]
    for options in [{"is_causal": True, "scale": 0.5}, *({"attn_mask": mask} for mask in masks)]:
        found = attend(q, k, v, enable_gqa=True, **options)
        close(found, F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options))
    assert torch.equal(
        attend(q.contiguous(), by_columns(k), by_columns(v), masks[1], enable_gqa=True), found
    )


def test_awkward_attention():
    def means(queries, keys, **options):
        values = torch.arange(1.0, keys + 1).view(1, keys, 1)
        return (
            attend(torch.zeros(1, queries, 4), torch.ones(1, keys, 4), values, **options)
            .flatten()
            .tolist()
        )

    assert means(3, 3, attn_mask=torch.tensor([[1, 1, 0], [0, 0, 0], [0, 1, 1]]).bool()) == [
        1.5,
        0,
        2.5,
    ]
    assert means(2, 0) == [0, 0]
    causal = [means(*shape, is_causal=True) for shape in ((2, 6), (1, 7), (5, 3))]
    assert causal == [[1, 1.5], [1], [1, 1.5, 2, 2, 2]]
    values = torch.tensor([10.0, 20]).view(2, 1, 1)
    found = attend(torch.zeros(6, 1, 4), torch.zeros(2, 1, 4), values, enable_gqa=True)
    assert found.flatten().tolist() == [10, 10, 10, 20, 20, 20]


def test_prefill_decode_and_a_paged_cache_have_the_same_bits():
    q, k, v = (torch.randn(1, heads, 1104, 24) for heads in (4, 2, 2))
    shared = tilex.compile("scaled_dot_product_attention", threads=3)
    prefill = shared(q, k, v, is_causal=True, enable_gqa=True)
    table = torch.randperm(69)
    caches = [each[0].transpose(0, 1).reshape(69, 16, 2, 24)[table.argsort()] for each in (k, v)]
    for at in (0, 30, 47, 48, 500, 1024, 1103):
        step = attend(q[:, :, at, None], k[:, :, : at + 1], v[:, :, : at + 1], enable_gqa=True)
        paged = ops.paged_attention(q[:, :, at], *caches, table[None], torch.tensor([at + 1]))
        assert torch.equal(step[:, :, 0], prefill[:, :, at]) and torch.equal(paged, step[:, :, 0])


def paged(table, length):
    cache = torch.ones(3, 4, 1, 8)
    return ops.paged_attention(
        torch.ones(1, 2, 8), cache, cache, torch.tensor([table]), torch.tensor([length])
    )


def test_a_table_is_read_only_as_far_as_its_length():
    assert (paged([2, -1], 4) == 1).all() and (paged([-1, 99], 0) == 0).all()


IMAGE, FILTER, HEADS = torch.ones(1, 2, 4, 4), torch.ones(2, 2, 3, 3), torch.ones(4, 3, 8)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: paged([0, 3], 5), "`block_table` names a block"),
        (lambda: paged([-1, 0], 1), "`block_table` names a block"),
        (lambda: paged([0, 1], 9), "past the end of `block_table`"),
        (lambda: paged([0, 1], -1), "`lengths` cannot be negative"),
        (lambda: ops.matmul(torch.ones(2, 3), torch.ones(4, 5)), "`b`.*4"),
        (lambda: ops.matmul(torch.ones(()), torch.ones(4)), "needs an axis"),
        (lambda: ops.linear(torch.ones(2, 3), torch.ones(4, 3), torch.ones(5)), "`bias`"),
        (lambda: ops.linear_q8_0(torch.ones(32), torch.ones(2, 36, dtype=torch.uint8)), "`blocks`"),
        (lambda: attend(HEADS, HEADS[:2], HEADS[:2]), "enable_gqa"),
        (lambda: attend(HEADS, HEADS[:3], HEADS[:3], enable_gqa=True), "`q`"),
        (lambda: attend(HEADS, HEADS, HEADS, torch.ones(3, 2)), "`attn_mask`"),
        (lambda: attend(HEADS, HEADS, HEADS, torch.ones(3, 3).long()), "`attn_mask` takes bools"),
        (lambda: paged([0, 1], 1.5), "must be an integer.*lengths"),
        (lambda: ops.matmul(HEADS, HEADS.mT, out=torch.ones(4, 3, 3).int()), "i32"),
        (lambda: ops.conv2d(IMAGE, FILTER, dilation=0), "`dilation` has to be"),
        (lambda: ops.conv2d(IMAGE, FILTER, stride=0), "stride"),
        (lambda: ops.conv2d(IMAGE, FILTER, stride=(1, 2, 3)), "`stride`"),
        (lambda: ops.conv2d(IMAGE, FILTER, padding=-1), "padding"),
        (lambda: ops.conv2d(IMAGE, FILTER, dilation=2), "larger than"),
        (lambda: ops.conv2d(IMAGE, FILTER, groups=2), "`w`|`x`"),
    ],
)
def test_a_mistake_is_named(call, words):
    with pytest.raises(tilex.Error, match=f"(?s){words}"):
        call()


def test_optional_tensors_and_pairs_in_an_operator():
    conv = tilex.torch.register(ops.conv2d, "tests::conv2d")
    traced = torch.compile(
        lambda *given: conv(*given, stride=(1, 2)), backend="aot_eager", fullgraph=True
    )
    for given in ((IMAGE, FILTER), (IMAGE, FILTER, torch.ones(2))):
        assert torch.equal(traced(*given), F.conv2d(*given, stride=(1, 2)))
    by_step = torch.compile(
        lambda step: conv(IMAGE, FILTER, stride=step), backend="aot_eager", fullgraph=True
    )
    assert [by_step(step).shape[-1] for step in (1, 2, 3)] == [2, 1, 1]
    bound = tilex.torch.register(tilex.compile("conv2d", set={"stride": 2}), "tests::conv2d_by_two")
    assert torch.equal(bound(IMAGE, FILTER), F.conv2d(IMAGE, FILTER, stride=2))


def test_an_optional_tensor_takes_its_dims_with_it():
    kernel = tilex.compile(
        "def k(x: f32[N], y: Out[f32[N]], b: f32[P] = None): y[...] = x if b is None else x + sum(b) / P"
    )
    assert [kernel(torch.ones(1), *rest).item() for rest in ([], [torch.ones(3)])] == [1, 2]


def test_the_scores_of_a_long_context_fit_the_limit():
    keys = torch.ones(1, 1, 1, 128).expand(1, 1, 131072, 128)
    assert (attend(torch.zeros(1, 32, 1, 128), keys, keys) == 1).all()
    found = attend(torch.zeros(1, 8, 100, 128), keys, keys, is_causal=True)
    assert (found == 1).all()
    cache, table = torch.ones(2, 16, 1, 128), torch.zeros(1, 8192, dtype=torch.int32)
    assert (
        ops.paged_attention(torch.zeros(1, 16, 128), cache, cache, table, torch.tensor([5])) == 1
    ).all()
