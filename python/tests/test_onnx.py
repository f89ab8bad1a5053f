"""ONNX's node tests, read from the onnx package.

An adapter either calls the library and reshapes, or spells the node's attributes in the language.
"""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tilex
from tilex import ops

statistics = tilex.compile("""
    def statistics(x: T[R, N], centre: Out[T[R]], scale: Out[T[R]], eps: f32):
        for r in parallel(R):
            middle = mean(x[r, :])
            centred = x[r, :] - middle
            centre[r] = middle
            scale[r] = rsqrt(mean(centred * centred) + eps)
""")
from_end = tilex.compile("def k(x: i64[N], size: i64, y: Out[i64[N]]): y[...] = size - 1 - x")


def gather(x, index, axis=0):
    axis %= x.ndim
    shape = x.shape[:axis] + index.shape + x.shape[axis + 1 :]
    return ops.index_select(x, axis, index.ravel()).reshape(shape)


def scatter(x, index, updates, axis=0, reduction=b"none"):
    if reduction == b"none":
        return ops.scatter(x, axis, index, updates)
    word = {b"add": "sum", b"mul": "prod", b"max": "amax", b"min": "amin"}[reduction]
    return ops.scatter_reduce(x, axis, index, updates, word)


def locating(operation):
    def locate(x, axis=0, keepdims=1, select_last_index=0):
        if not select_last_index:
            return operation(x, axis, bool(keepdims))
        found = operation(np.flip(x, axis), axis, bool(keepdims))
        return from_end(found.ravel(), x.shape[axis]).reshape(found.shape)

    return locate


def as_rows(x, axis):
    return x.reshape(-1, np.prod(x.shape[axis:]))


def layer_norm(x, w, b, axis=-1, epsilon=1e-5):
    rows, kept = as_rows(x, axis), x.shape[:axis] + (1,) * len(x.shape[axis:])
    y = ops.layernorm(rows, w.ravel(), b.ravel(), epsilon).reshape(x.shape)
    return y, *(each.reshape(kept) for each in statistics(rows, epsilon))


def rms_norm(x, w, axis=-1, epsilon=1e-5):
    return ops.rmsnorm(as_rows(x, axis), w.ravel(), epsilon).reshape(x.shape)


def rotary(x, c, s, positions=None, interleaved=0, rotary_embedding_dim=0, num_heads=0):
    y = x.copy()
    heads = y.swapaxes(1, 2) if x.ndim == 4 else y.reshape(*x.shape[:2], num_heads, -1)
    turned = heads[..., : rotary_embedding_dim or None]
    if positions is not None:
        c, s = gather(c, positions), gather(s, positions)
    c, s = (table[..., : turned.shape[-1] // 2] for table in (c, s))
    if interleaved:
        for batch in range(len(x)):
            ops.rope_interleaved(turned[batch], np.arange(c.shape[1]), c[batch], s[batch])
    else:
        ops.rope(turned, c[:, :, None], s[:, :, None], out=turned)
    return y


def compute(expression, *inputs):
    """The value of `expression` in a kernel whose inputs are `a`, `b` and so on."""
    declared = "".join(f"{name}: {name.upper()}[...], " for name in "abc"[: len(inputs)])
    source = f"def k({declared}y: Out[U[...]]): y[...] = {expression}"
    return tilex.compile(source)(*inputs)


def spelled(expression):
    return lambda *inputs: compute(expression, *inputs)


def reshape(x, shape, allowzero=0):
    shape = [int(n) if n or allowzero else x.shape[at] for at, n in enumerate(shape)]
    return compute(f"reshape(a, {shape})", x)


def pad(x, pads, value=0, axes=None, mode=b"constant"):
    widths = [(0, 0)] * x.ndim
    for axis, pair in zip(
        range(x.ndim) if axes is None else axes, pads.reshape(2, -1).T.tolist(), strict=True
    ):
        widths[axis] = tuple(pair)
    return compute(f"pad(a, {widths}, value={value})", x)


def depth_to_space(x, blocksize, mode=b"DCR"):
    n, h, w, b = "a.shape[0]", "a.shape[2]", "a.shape[3]", blocksize
    split, order = (
        (f"{b}, {b}, -1", "3, 4, 1, 5, 2") if mode == b"DCR" else (f"-1, {b}, {b}", "1, 4, 2, 5, 3")
    )
    moved = f"transpose(reshape(a, ({n}, {split}, {h}, {w})), (0, {order}))"
    return compute(f"reshape({moved}, ({n}, -1, {h} * {b}, {w} * {b}))", x)


def space_to_depth(x, blocksize):
    (n, c, h, w), b = x.shape, blocksize
    moved = f"transpose(reshape(a, {n, c, h // b, b, w // b, b}), (0, 3, 5, 1, 2, 4))"
    return compute(f"reshape({moved}, {n, -1, h // b, w // b})", x)


def scanning(name, identity):
    def scan(x, axis, exclusive=0, reverse=0):
        before = ":, " * (axis % x.ndim)
        flip = f"[{before}::-1]" if reverse else ""
        found = f"{name}(a{flip}, axis={axis})"
        if exclusive:
            widths = [(int(at == axis % x.ndim), 0) for at in range(x.ndim)]
            found = f"pad({found}, {widths}, value={identity})[{before}:-1]"
        return compute(f"a.dtype({found}{flip})", x)

    return scan


def reducing(name, init=""):
    def reduce(x, axes=(), keepdims=1, noop_with_empty_axes=0):
        axes = tuple(map(int, axes)) if len(axes) or noop_with_empty_axes else None
        first = init if x.size == 0 else ""
        return compute(f"{name}(a, axis={axes}, keepdims={bool(keepdims)}{first})", x)

    return reduce


def top_k(x, k, axis=-1, largest=1, sorted=1):
    return ops.topk(x, int(k[0]), axis, bool(largest))


def is_infinite(x, detect_negative=1, detect_positive=1):
    return compute(f"isinf(a) & where(a < 0, {bool(detect_negative)}, {bool(detect_positive)})", x)


def cast(x, to, saturate=1):
    # ONNX stops at the greatest f8e5m2, where torch goes on to infinity.
    value = "clamp(a, -57344, 57344)" if saturate and DTYPES[to] == "f8e5m2" else "a"
    return compute(f"{DTYPES[to]}({value})", x)


NAMES = "FLOAT FLOAT16 DOUBLE BFLOAT16 FLOAT8E4M3FN FLOAT8E5M2 BOOL"
NAMES += " INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64"
OURS = "f32 f16 f64 bf16 f8e4m3 f8e5m2 bool i8 i16 i32 i64 u8 u16 u32 u64"
DTYPES = {
    getattr(onnx.TensorProto, name): ours
    for name, ours in zip(NAMES.split(), OURS.split(), strict=True)
}
# For the unsigned integers alone.
ARITHMETIC = {
    "Add": spelled("a + b"),
    "Sub": spelled("a - b"),
    "Mul": spelled("a * b"),
    "Div": spelled("a // b"),
    "Mod": spelled("a % b"),
    "Max": spelled("maximum(a, b)"),
    "Min": spelled("minimum(a, b)"),
    "Less": spelled("a < b"),
    "Equal": spelled("a == b"),
    "GreaterOrEqual": spelled("a >= b"),
}
ADAPTERS = ARITHMETIC | {
    "Reshape": reshape,
    "Transpose": lambda x, perm=None: compute(f"transpose(a, {perm})", x),
    "Concat": lambda *parts, axis: compute(f"concatenate((a, b), axis={axis})", *parts),
    "Pad": pad,
    "DepthToSpace": depth_to_space,
    "SpaceToDepth": space_to_depth,
    "CumSum": scanning("cumsum", 0),
    "CumProd": scanning("cumprod", 1),
    "TopK": top_k,
    "ReduceSum": reducing("sum"),
    "ReduceProd": reducing("prod"),
    "ReduceMean": reducing("mean"),
    "ReduceMax": reducing("max", ", init=-inf"),
    "ReduceMin": reducing("min", ", init=inf"),
    "Sign": spelled("sign(a)"),
    "IsInf": is_infinite,
    "Softplus": spelled("log1p(exp(a))"),
    "BitCast": lambda x, to: compute(f"bitcast(a, {DTYPES[to]})", x),
    "Cast": cast,
    "BitShift": lambda a, b, direction: compute(
        "a << b" if direction == b"LEFT" else "a >> b", a, b
    ),
    "BitwiseXor": spelled("a ^ b"),
    "Gather": gather,
    "GatherElements": lambda x, index, axis=0: ops.gather(x, axis, index),
    "ScatterElements": scatter,
    "ArgMax": locating(ops.argmax),
    "ArgMin": locating(ops.argmin),
    "Softmax": lambda x, axis=-1: ops.softmax(x, axis),
    "LayerNormalization": layer_norm,
    "RMSNormalization": rms_norm,
    "Gelu": lambda x, approximate=b"none": (ops.gelu if approximate == b"none" else ops.gelu_tanh)(
        x
    ),
    "RotaryEmbedding": rotary,
}


def is_sayable(name, graph):
    """Not so for other dtypes, other ways to pad, and an f8e4m3 that overflows to NaN."""
    if len(graph.node) != 1 or graph.node[0].op_type not in ADAPTERS:
        return False
    if graph.node[0].op_type in ARITHMETIC:
        return "_uint" in name
    others = "_expanded|(edge|reflect|wrap)_pad|no_saturate.*E4M3"
    dtypes = {each.type.tensor_type.elem_type for each in (*graph.input, *graph.output)}
    return not re.search(others, name) and dtypes <= DTYPES.keys()


def cases():
    for folder in sorted(Path(onnx.__file__).parent.glob("backend/test/data/node/*")):
        graph = onnx.load(folder / "model.onnx").graph
        if is_sayable(folder.name, graph):
            yield pytest.param(folder / "test_data_set_0", graph.node[0], id=folder.name)


CASES = list(cases())


def test_every_case_is_found():
    assert len(CASES) == 300


@pytest.mark.parametrize("folder, node", CASES)
def test_node(folder, node):
    def tensors(prefix):
        paths = sorted(folder.glob(f"{prefix}_*.pb"))
        return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]

    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    found = ADAPTERS[node.op_type](*tensors("input"), **attributes)
    found = found if isinstance(found, tuple) else (found,)
    for result, expected in zip(found, tensors("output"), strict=True):
        # The tolerances are those of ONNX's own runner.
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "iub":
            np.testing.assert_array_equal(result, expected)
        np.testing.assert_allclose(result.astype(float), expected.astype(float), 1e-3, 1e-7)
