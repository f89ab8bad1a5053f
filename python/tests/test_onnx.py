"""ONNX's node tests, read from the onnx package. The adapters only reshape and reverse."""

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


ADAPTERS = {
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


def cases():
    folders = Path(onnx.__file__).parent.glob("backend/test/data/node/*")
    for folder in sorted(folder for folder in folders if "_expanded" not in folder.name):
        nodes = onnx.load(folder / "model.onnx").graph.node
        if len(nodes) == 1 and nodes[0].op_type in ADAPTERS:
            yield pytest.param(folder / "test_data_set_0", nodes[0], id=folder.name)


CASES = list(cases())


def test_every_case_is_found():
    assert len(CASES) == 103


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
        np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-7, strict=True)
