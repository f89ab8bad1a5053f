"""Shape operations against NumPy's, in kernels of any rank and within programs."""

import numpy as np
import pytest

import tilex

RANDOM = np.random.default_rng(0)


def ramp(*shape):
    return RANDOM.permutation(np.prod(shape, dtype=int)).astype(np.float32).reshape(shape)


def pad(x, widths, value=0):
    return np.pad(x, widths, constant_values=value)


def bitcast(x, dtype):
    return np.ascontiguousarray(x).view(dtype)


NAMES = vars(np) | {"pad": pad, "bitcast": bitcast, "f32": np.float32, "u8": np.uint8}
NAMES |= {"u16": np.uint16, "i64": np.int64}

EXPRESSIONS = [
    ("reshape(x, -1) * 2", (3, 5, 7)),
    ("reshape(x, (-1, 7)) + 1", (3, 5, 7)),
    ("reshape(x, (5, -1, 3))", (3, 5, 7)),
    ("reshape(x, (x.shape[1], x.shape[0]))", (33, 10)),
    ("reshape(x.T, -1)", (33, 10)),
    ("reshape(x[:, 1:], (2, -1))", (6, 34)),
    ("reshape(x, (1, -1, 1))", (4, 9)),
    ("reshape(x, (3, -1))", (0, 6)),
    ("sum(reshape(x, (-1, 4)), axis=1)", (132,)),
    ("max(reshape(x, (x.shape[0], -1, 8)), axis=2)", (3, 64)),
    ("x.T - 1", (17, 40)),
    ("transpose(x, (2, 0, 1))", (3, 5, 18)),
    ("transpose(x, (-1, 0, 1)) * x[0, 0, 0]", (3, 5, 18)),
    ("transpose(x)", (2, 3, 4, 5)),
    ("reshape(transpose(reshape(x, (2, 2, 2, 5, 9)), (0, 3, 1, 4, 2)), (2, 10, 18))", (8, 5, 9)),
    ("reshape(transpose(reshape(x, (3, 3, 2, 19)), (2, 0, 3, 1)), (6, 57))", (9, 2, 19)),
    ("reshape(stack((x, x + 1, x * 2, -x), axis=-1), -1)", (35,)),
    ("concatenate((x, x * 2), axis=0)", (3, 19)),
    ("concatenate((-x[:, 9:], x[:, :9]), axis=-1) * x", (3, 19)),
    ("concatenate([x[:0], x, x[:1], x[:0]])", (33,)),
    ("sum(concatenate((x, x[:, ::2]), axis=1), axis=1)", (3, 35)),
    ("concatenate((x, x), axis=1).T", (3, 19)),
    ("concatenate((x, x), axis=1)[:, 5:30:2]", (3, 19)),
    ("stack((x, -x), axis=-1)", (3, 19)),
    ("stack((x, -x, x + 1))", (3, 19)),
    ("reshape(stack((-x[:, 1::2], x[:, ::2]), axis=2), x.shape)", (3, 38)),
    ("pad(x, ((1, 2), (0, 3)))", (3, 19)),
    ("x - pad(x, ((0, 0), (1, 0)), value=7)[:, :-1]", (3, 35)),
    ("pad(x, ((2, 2),), value=-inf)", (0,)),
    ("pad(pad(x, ((1, 1), (1, 1)), value=1), ((1, 0), (0, 1)))", (2, 9)),
    ("bitcast(x, u8)", (3, 9)),
    ("bitcast(x.T, u16)", (3, 9)),
    ("bitcast(x, i64)", (3, 18)),
    ("bitcast(bitcast(x, u8)[:, 4:], f32)", (3, 18)),
    ("sum(x, axis=(0, 2))", (3, 5, 18)),
    ("sort(x, axis=None)", (3, 5)),
    ("concatenate((x, x.T), axis=None)", (3, 5)),
    ("pad(x, ((0, 0),) * (x.ndim - 1) + ((1, 0),))", (2, 3, 5)),
    ("x * (x.shape == x.T.shape) + (x.shape != (3, 3))", (3, 3)),
    ("max(x, axis=(-1, 1), keepdims=True)", (3, 5, 18)),
    ("mean(x, axis=(0, 1))", (4, 2, 18)),
]


def layouts(x):
    yield x
    yield np.asfortranarray(x)
    yield np.stack([x, x], -1)[..., 0]


@pytest.mark.parametrize("expression, shape", EXPRESSIONS)
def test_whole_tensors(expression, shape):
    kernel = tilex.compile(f"def k(x: T[...], y: Out[U[...]]): y[...] = {expression}")
    for x in layouts(ramp(*shape)):
        np.testing.assert_array_equal(kernel(x), eval(expression, NAMES | {"x": x}), strict=True)


@pytest.mark.parametrize("expression, shape", EXPRESSIONS)
def test_tiles_within_programs(expression, shape):
    rows = ramp(3, *shape)
    expected = np.stack([eval(expression, NAMES | {"x": x}) for x in rows])
    dims, lengths = "ABCD"[: len(shape)], ", ".join(map(str, expected.shape[1:]))
    kernel = tilex.compile(f"""
        def k(rows: f32[R, {", ".join(dims)}], y: Out[U[R, {lengths}]]):
            for r in parallel(R):
                x = rows[r]
                y[r] = ({expression})[{", ".join(f":{n}" for n in expected.shape[1:])}]
    """)
    np.testing.assert_array_equal(kernel(rows, out=np.empty_like(expected)), expected)


@pytest.mark.parametrize(
    "expression, shape, words",
    [
        ("reshape(x, (4, -1))", (3, 5), "15"),
        ("reshape(x, (-1, 32))", (20,), "20"),
        ("bitcast(x, i64)", (3, 1), "1"),
        ("topk(x, 1)[0]", (3, 0), "`k` is 1"),
        ("reshape(x, (-1, -1))", (3, 5), "-1"),
        ("reshape(x, (2, 2))", (3, 5), "15"),
        ("transpose(x, (0, 0))", (3, 5), "axis"),
        ("transpose(x, (0, 2))", (3, 5), "axis 2"),
        ("concatenate((x, x.T))", (3, 5), "5"),
        ("concatenate((x, x[0]))", (3, 5), "cannot be joined"),
        ("stack((x, x), axis=3)", (3, 5), "axis 3"),
        ("pad(x, ((1, 1), (1, 1), (1, 1)))", (3, 5), "widths"),
        ("pad(x, ((-1, 1), (0, 0)))", (3, 5), "negative"),
        ("bitcast(x, i64)", (3, 5), "5"),
        ("sum(x, axis=(1, -1))", (3, 5), "twice"),
    ],
)
def test_a_bad_shape_is_named(expression, shape, words):
    with pytest.raises(tilex.Error, match=words):
        tilex.compile(f"def k(x: T[...], y: Out[U[...]]): y[...] = {expression}")(ramp(*shape))


def test_products_and_quotients_in_a_signature():
    halve = tilex.compile("def k(x: T[H], y: Out[T[(H + 1) // 2]]): y[...] = x[::2]")
    assert halve(np.arange(7)).tolist() == [0, 2, 4, 6]
    groups = tilex.compile("""
        def k(q: T[KV * G], k: T[KV], y: Out[T[KV, G]]):
            y[...] = reshape(q, (KV, G)) * k[:, None]
    """)
    assert groups(np.arange(6), np.array([1, 10])).tolist() == [[0, 1, 2], [30, 40, 50]]
    with pytest.raises(ValueError, match=r"KV \* G"):
        groups(np.arange(7), np.array([1, 10]))
