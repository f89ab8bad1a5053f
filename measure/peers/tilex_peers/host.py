# mypy: disable-error-code="import-not-found"
"""The `host` boundary: this process calls every arm, on tensors that it shares with tilex."""

import ctypes
import gc
import math
import mmap
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from itertools import repeat
from typing import Any

import numpy as np

from . import eager, order
from .case import Case, Json, Refusal, Tensor

ALIGNMENT = 64
# NumPy has no bf16 or 8-bit floats, so ATen is given their bits.
NUMPY_DTYPES = {"bf16": "i2", "bool": "?", "u8": "u1", "i8": "i1", "i16": "i2", "i32": "i4"}
NUMPY_DTYPES |= {"i64": "i8", "f16": "f2", "f32": "f4", "f64": "f8"}
NUMPY_DTYPES |= {"u16": "u2", "u32": "u4", "u64": "u8", "f8e4m3": "u1", "f8e5m2": "u1"}
ORIGIN = time.monotonic_ns()


def copy(result: Any, output: Any, declared: Tensor) -> None:
    if math.prod(result.shape) != output.size:
        raise Refusal(f"it gives {list(result.shape)} for `{declared.name}`, not {declared.shape}")
    if not isinstance(result, np.ndarray):
        import torch

        from .spellings import DTYPES

        if result.dtype != DTYPES[declared.dtype]:
            raise Refusal(f"it gives {result.dtype} for `{declared.name}`, not {declared.dtype}")
        result = result.contiguous().flatten().view(torch.uint8).numpy().view(output.dtype)
    np.copyto(output, result.reshape(output.shape))


class Host:
    def __init__(self, case: Case, path: str, offsets: list[int]) -> None:
        self.case, self.offsets = case, offsets
        with open(path, "r+b") as file:
            self.memory = mmap.mmap(file.fileno(), 0)
        self.calls: list[Callable[[], Any]] = []
        self.workspaces: list[Any] = []

    def arrays(self) -> list[Any]:
        def array(tensor: Tensor, offset: int) -> Any:
            dtype, axes = NUMPY_DTYPES[tensor.dtype], tensor.order or range(len(tensor.shape))
            flat = np.frombuffer(self.memory, dtype, math.prod(tensor.shape), offset)
            return flat.reshape([tensor.shape[axis] for axis in axes]).transpose(np.argsort(axes))

        return [array(*each) for each in zip(self.case.tensors, self.offsets, strict=True)]

    def add(self, calls: eager.Calls, versions: dict[str, str]) -> Json:
        first = len(self.calls)
        self.calls += calls.values()
        return {"first": first, "details": list(calls), "versions": versions}

    def add_peer(self, peer: str) -> Json:
        if peer == "onnxruntime":
            from .graphs import sessions

            return self.add(sessions(self.case, self.arrays()), {peer: version(peer)})
        calls = {"aten": eager.aten, "compile": eager.compiled, "numpy": eager.numpy}[peer]
        package = "numpy" if peer == "numpy" else "torch"
        return self.add(calls(self.case, self.arrays()), {package: version(package)})

    def add_library(self, path: str, symbol: str, is_tilex: bool, dims: list[int]) -> Json:
        """`dims` are those that tilex left open."""
        try:
            library = ctypes.CDLL(path)
            entry = library[symbol]
        except (OSError, AttributeError) as error:
            raise Refusal(f"cannot load `{symbol}`: {error}") from error
        base = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        arguments: list[Any] = [ctypes.c_void_p(base + offset) for offset in self.offsets]
        if is_tilex:
            measure = library[f"{symbol}_workspace_bytes"]
            measure.restype = ctypes.c_size_t
            sizes = [ctypes.c_int64(size) for size in dims]
            workspace = ctypes.create_string_buffer(measure(*sizes, ctypes.c_int64(1)) + ALIGNMENT)
            self.workspaces.append(workspace)
            aligned = -(-ctypes.addressof(workspace) // ALIGNMENT) * ALIGNMENT
            arguments += [*sizes, ctypes.c_void_p(aligned)]
        else:
            entry.restype = None
        return self.add({symbol: partial(entry, *arguments)}, {})

    def run(self, number: int) -> Json:
        """Calls an arm once, and leaves its results in the outputs."""
        result = self.calls[number]()
        if isinstance(result, int) and result != 0:
            raise Refusal(f"the entry returned the status {result}")
        if self.case.operation.endswith("_f32") and not isinstance(result, int):
            import torch

            from .spellings import DTYPES

            result = torch.as_tensor(result).to(DTYPES[self.case.output.dtype])
        results = [*result] if isinstance(result, tuple | list) else [result]
        pairs = zip(self.arrays(), self.case.tensors, strict=True)
        outputs = [(array, tensor) for array, tensor in pairs if tensor.role == "out"]
        # For `argsort`, `torch.sort` gives the values too.
        results = results[-1:] if self.case.operation == "argsort" else results
        for output, each in zip(outputs, results, strict=False):
            if hasattr(each, "shape"):
                copy(each, *output)
        if self.case.operation in ("sort", "argsort", "topk") and not isinstance(result, int):
            order.settle_ties(self.case, self.arrays()[0], outputs[-1][0])
        return {}

    def time(self, number: int, calls: int, batches: int) -> Json:
        call, now = self.calls[number], time.monotonic_ns
        gc.disable()
        clock = [now()]
        for _ in range(batches):
            for _ in repeat(None, calls):
                call()
            clock.append(now())
        gc.enable()
        return {"clock": [reading - ORIGIN for reading in clock]}
