"""NumPy arrays, torch tensors and anything else with DLPack."""

import ctypes
import gc
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch

import tilex

double = tilex.compile("def double(x: T[*R, N], y: Out[T[*R, N]]): y[...] = x + x")
x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


class Foreign:
    """Speaks only DLPack."""

    def __init__(self, array, device=1):
        self.array, self.device = array, device

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.device, 0


class Old(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def refused(kind, phrase):
    return pytest.raises(kind, match=phrase, check=lambda error: isinstance(error, tilex.Error))


def unaligned(array):
    bytes_ = np.zeros(array.nbytes + 1, np.uint8)[1:]
    bytes_[...] = array.view(np.uint8).ravel()
    return bytes_.view(array.dtype).reshape(array.shape)


def test_any_numpy_layout():
    record = np.zeros(x.shape, [("flag", "u1"), ("value", "f4")])
    record["value"] = x
    odd = [x.astype(">f4"), unaligned(x), record["value"]]
    for view in [x.T, x[:, ::-1, ::2], np.broadcast_to(x[0, 0], (5, 4)), x[:0], *odd]:
        assert np.array_equal(double(view), view * 2)
    for output in odd:
        with refused(ValueError, "cannot be written"):
            double(x, out=output)
    assert tilex.ops.softmax(np.float32(3)) == 1


def test_outputs_are_written_where_they_lie():
    for whole in (np.zeros((4, 6, 2), np.float32), torch.zeros(4, 6, 2)):
        double(x, out=whole[:, ::2].swapaxes(0, 2))
        assert np.array_equal(np.asarray(whole)[:, ::2].T, x * 2) and not whole[:, 1::2].any()
    row = np.arange(9, dtype=np.float32)
    double(row[:-1], out=row[1:])
    assert row.tolist() == [0, 0, 2, 4, 6, 8, 10, 12, 14]


def test_every_dtype():
    for name in [
        "float16",
        "float32",
        "float64",
        "int8",
        "uint8",
        "int16",
        "int32",
        "int64",
        "bool",
        "bfloat16",
        "uint16",
        "uint32",
        "uint64",
        "float8_e4m3fn",
        "float8_e5m2",
    ]:
        tensor = torch.tensor([0, 1, 2]).to(getattr(torch, name))
        found = tilex.ops.take(tensor, torch.tensor([2, 0]))
        assert found.dtype == tensor.dtype and found.tolist() == [tensor[2].item(), 0]
        array = np.array([0, 1, 2]).astype(getattr(ml_dtypes, name, name))
        found = tilex.ops.take(array, np.array([2, 0]))
        assert found.dtype == array.dtype and np.array_equal(found, array[[2, 0]])
    for array in (x.astype(np.complex64), x.astype(object), torch.ones(2, dtype=torch.complex64)):
        with refused(TypeError, "convert it to one of"):
            double(array)


def test_the_first_array_decides_what_comes_back():
    weights = np.ones(4, np.float32)
    assert type(tilex.ops.rmsnorm(torch.from_numpy(x), weights)) is torch.Tensor
    assert type(tilex.ops.rmsnorm(x, torch.from_numpy(weights))) is np.ndarray
    with torch.device("meta"):
        assert double(torch.from_numpy(x)).is_cpu


@pytest.mark.parametrize("wrap", [Foreign, Old])
def test_dlpack(wrap):
    source, output = x.copy(), np.zeros((4, 3, 2), np.float32)
    assert np.array_equal(double(wrap(source.T)), x.T * 2)
    double(wrap(source), out=Foreign(output.T))
    assert np.array_equal(output.T, x * 2)
    alive = weakref.ref(source)
    del source
    assert alive() is None


def test_an_unversioned_capsule_is_read_only():
    inc, array = tilex.compile("def inc(x: InOut[T[N]]): x[...] = x + 1"), np.zeros(4, np.float32)
    for call in (lambda: inc(Old(array)), lambda: double(x[0, 0], out=Old(array))):
        with refused(ValueError, "counts as read-only"):
            call()
    assert not array.any()


def test_pinned_memory_is_the_cpus():
    for device in (3, 11):
        assert np.array_equal(double(Foreign(x, device)), x * 2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.int64])
def test_a_misaligned_tensor_is_copied(dtype):
    values = torch.arange(24).to(dtype)
    memory = bytearray(b"\0" + values.numpy().tobytes())
    odd = torch.frombuffer(memory, dtype=dtype, offset=1)
    for view in [
        lambda t: t,
        lambda t: t.view(2, 3, 4)[:, 1:, 1:3],
        lambda t: t.view(2, 3, 4).permute(2, 0, 1),
        lambda t: t[5:6].expand(3, 2),
    ]:
        assert torch.equal(double(view(odd)), view(values) * 2)
    backwards = unaligned(x)[:, ::-1, ::-2]
    assert np.array_equal(double(Foreign(backwards)), backwards * 2)
    with refused(ValueError, "not aligned, so it cannot be written"):
        double(values, out=odd)


class Retyped(Old):
    """Claims another dtype: DLPack's code, bits and lanes."""

    def __init__(self, *dtype):
        super().__init__(np.zeros(4))
        self.dtype = bytes([*dtype, 0])

    def __dlpack__(self, stream=None):
        capsule, contents = super().__dlpack__(), ctypes.pythonapi.PyCapsule_GetPointer
        contents.restype, contents.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
        ctypes.memmove(contents(capsule, b"dltensor") + 20, self.dtype, 4)
        return capsule


def test_a_missing_dtype_is_named():
    names = ["float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]
    names += ["float4_e2m1fn_x2", "complex128"]
    tensors = {name: torch.empty(4, dtype=getattr(torch, name)) for name in names}
    for name, array in [
        *tensors.items(),
        *((name, Foreign(tensor)) for name, tensor in tensors.items()),
        ("bits8", torch.empty(4, dtype=torch.bits8)),
        ("float8_e3m4", Retyped(7, 8, 1)),
        ("float6_e3m2fn", Retyped(16, 6, 1)),
        ("int4", Retyped(0, 4, 1)),
        ("float32_x2", Retyped(2, 32, 2)),
        ("number 99 of DLPack, with 8 bits", Retyped(99, 8, 1)),
    ]:
        with refused(TypeError, f"`x` has the dtype {name}; convert it to one of float32"):
            double(array)


def test_what_cannot_be_used():
    frozen = x.copy()
    frozen.flags.writeable = False
    tensor = torch.ones(3, requires_grad=True)
    for kind, phrase, call in [
        (ValueError, "`y` is read-only", lambda: double(x, out=frozen)),
        (ValueError, "`y` is read-only", lambda: double(x, out=Foreign(frozen))),
        (ValueError, "another device", lambda: double(Foreign(x, device=2))),
        (ValueError, "device meta", lambda: double(torch.ones(3, device="meta"))),
        (ValueError, "requires grad", lambda: double(tensor)),
        (ValueError, "resolve_neg", lambda: double(torch.tensor([1j]).conj().imag)),
        (ValueError, "overlap", lambda: double(x, out=torch.zeros(4).expand(2, 3, 4))),
        (TypeError, "cannot share", lambda: double(torch.ones(3).to_sparse())),
        (TypeError, "masked", lambda: double(np.ma.masked_array(x))),
        (tilex.Error, "`x`", lambda: torch.vmap(double)(torch.ones(2, 3))),
    ]:
        with refused(kind, phrase):
            call()
    with torch.no_grad():
        assert double(tensor).tolist() == [2, 2, 2]


def test_a_write_bumps_the_version_counter():
    weight, saved = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * saved).sum()
    double(saved)
    assert saved._version == 0
    double(torch.ones(3), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        assert double(saved, out=torch.empty(3)).tolist() == [4, 4, 4]


@pytest.mark.parametrize("library, other", [("numpy", "torch"), ("torch", "numpy")])
def test_neither_library_needs_the_other(run_python, library, other):
    printed = run_python(f"""
        import sys
        sys.modules["{other}"] = None
        import tilex
        assert "{library}" not in sys.modules
        import {library}
        print(tilex.ops.softmax({library}.zeros(2)).tolist())
    """)
    assert printed == "[0.5, 0.5]\n"


def resident_pages():
    gc.collect()
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1])


def test_a_million_calls_leak_nothing():
    row, tensor = x[0, 0].copy(), torch.ones(4)
    output, foreign, bad = np.empty_like(row), Foreign(row), np.array([9])

    def calls(count):
        for _ in range(count):
            for _ in range(45):
                double(row, out=output)
                double(row)
            for _ in range(3):
                double(tensor)
                double(foreign)
                double(tensor, out=tensor)
            try:
                tilex.ops.take(row, bad)
            except IndexError:
                pass

    def references():
        return [sys.getrefcount(each) for each in (row, tensor, output, foreign, bad, double)]

    calls(500)
    pages, blocks, before = resident_pages(), sys.getallocatedblocks(), references()
    calls(10_000)
    assert resident_pages() - pages < 64
    assert sys.getallocatedblocks() - blocks < 1000 and references() == before
