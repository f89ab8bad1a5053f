"""The unsigned integers and the 8-bit floats against torch and NumPy, and the maths on bits."""

import ml_dtypes
import numpy as np
import pytest
import torch

import tilex

BACKENDS = ["llvm", "cranelift", "interp"]
FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2]
COPY = "def copy(x: T[N], y: Out[U[N]]): y[...] = U(x)"


def convert(x, dtype, backend="llvm"):
    return tilex.compile(COPY, backend=backend)(x, out=torch.empty(len(x), dtype=dtype))


def bits(x):
    """With every NaN alike."""
    return torch.where(x.float().isnan(), -1, x.view(torch.uint8).int())


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", FLOAT8, ids=str)
def test_8_bit_floats_convert_as_in_torch(dtype, backend):
    every = torch.arange(256, dtype=torch.uint8).view(dtype)
    wide = convert(every, torch.float32, backend)
    torch.testing.assert_close(wide, every.float(), rtol=0, atol=0, equal_nan=True)
    # Every tie is an f16, and so are its neighbours in f32 once nudged.
    halves = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.float16).float()
    ties = halves[::32]
    nudged = [ties.nextafter(torch.tensor(side * torch.inf)) for side in (-1, 1)]
    values = torch.cat([halves[::3], ties, *nudged, torch.tensor([1e30, -1e30, 1e-30])])
    assert torch.equal(bits(convert(values, dtype, backend)), bits(values.to(dtype)))


def test_8_bit_floats_of_numpy():
    double = tilex.compile("def k(x: T[N], y: Out[T[N]]): y[...] = x * 2")
    for dtype in (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2):
        found = double(np.array([1, -0.5, 3], dtype))
        assert (found.dtype, found.tolist()) == (dtype, [2, -1, 6])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64])
def test_unsigned_integers_are_numpys(dtype, backend):
    most, random = np.iinfo(dtype).max, np.random.default_rng(0)
    edges = np.array([1, 2, 7, most // 2, most // 2 + 1, most - 1, most], dtype)
    values = np.concatenate([edges, random.integers(1, most, 6, dtype)])
    a, b = (each.ravel() for each in np.meshgrid(values, values))
    names = vars(np) | {"a": a, "b": b, "f32": np.float32, "f64": np.float64, "i64": np.int64}
    for expression in [
        "a * b - (a ^ ~b)",
        "a // b + a % b",
        "(a >> 3) + (b << 2)",
        "(a < b) & (a >= 7)",
        "maximum(a, b) - minimum(a, 7)",
        "f32(a)",
        "f64(a)",
        "a > i64(b)",
        "max(a) + b",
        "sort(a)",
    ]:
        source = f"def k(a: T[...], b: T[...], y: Out[U[...]]): y[...] = {expression}"
        found = tilex.compile(source, backend=backend)(a, b)
        np.testing.assert_array_equal(found, eval(expression, names), expression, strict=True)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64], ids=str)
def test_a_cast_to_an_unsigned_integer_saturates(dtype):
    found = convert(torch.tensor([-1.5, 2.9, 1e30, torch.nan, 2.0**15]), dtype)
    assert found.tolist() == [0, 2, torch.iinfo(dtype).max, 0, 2**15]


def test_a_scalar_may_be_past_i64():
    add = tilex.compile("def k(x: u64[N], by: u64, y: Out[u64[N]]): y[...] = x + by")
    assert add(np.array([1], np.uint64), 2**64 - 2).tolist() == [2**64 - 1]
    with pytest.raises(tilex.Error, match="by"):
        add(np.array([1], np.uint64), -1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "name", ["log1p", "expm1", "log2", "exp2", "sign", "trunc", "isinf", "isfinite"]
)
def test_maths_is_numpys(name, dtype):
    sizes = np.concatenate([np.geomspace(1e-44, 1e38, 3000), np.linspace(0, 160, 3201)])
    x = np.concatenate([sizes, -sizes, [np.inf, -np.inf, np.nan]]).astype(dtype)
    found = tilex.compile(f"def k(x: T[...], y: Out[U[...]]): y[...] = {name}(x)")(x)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(np.longdouble)).astype(found.dtype)
    limits = np.finfo(dtype)
    np.testing.assert_allclose(found, expected, 3 * limits.eps, limits.smallest_subnormal)
    if not name.startswith("is") and name != "sign":
        zeros = expected == 0
        assert (np.signbit(found[zeros]) == np.signbit(expected[zeros])).all()


def test_random_numbers_are_uniform_and_depend_on_their_arguments_alone():
    source = "def k(seed: i64, y: Out[f32[N]]): y[...] = random(seed, arange(N))"
    draw = tilex.compile(source)
    first, second = (draw(seed, N=100_000) for seed in (1, 2))
    assert first.min() >= 0 and first.max() < 1
    pairs, _, _ = np.histogram2d(first, second, 10, [(0, 1), (0, 1)])
    # The 0.1% tails of chi-squared with 99 degrees of freedom.
    assert 61 < ((pairs - 1000) ** 2 / 1000).sum() < 149
    for backend in BACKENDS:
        assert (tilex.compile(source, backend=backend)(1, N=37) == first[:37]).all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_bitcast_keeps_a_given_nan_and_reads_computed_ones_alike(backend):
    source = """
        def k(x: f32[N], moved: Out[u32[N]], computed: Out[u32[N]]):
            moved[...] = bitcast(x[::-1], u32)
            computed[...] = bitcast(x - x[::-1], u32)
    """
    given = np.array([0x7F800001, 0x7F800000, 0xFFC12345], np.uint32)
    moved, computed = tilex.compile(source, backend=backend)(given.view(np.float32))
    assert (moved.tolist(), computed.tolist()) == (given[::-1].tolist(), [0x7FC00000] * 3)
