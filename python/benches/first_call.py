"""Times a new kernel from its text to the end of its first call, against Halide's compile.

Run it with `measure/peers` on PYTHONPATH, and with TILEX_CACHE_DIR=off.
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from tilex_peers import schedules
from tilex_peers.case import Case, Tensor

import tilex

ROWS, LENGTH, ROUNDS = 129, 768, 5
WHOLE, ROW, HALF = [ROWS, LENGTH], [LENGTH], [ROWS, LENGTH // 2]
INPUTS = {
    "rmsnorm": [WHOLE, ROW],
    "layernorm": [WHOLE, ROW, ROW],
    "softmax": [WHOLE],
    "causal_softmax": [WHOLE],
    "swiglu": [WHOLE, WHOLE],
    "gelu_residual": [WHOLE, WHOLE],
    "rope": [WHOLE, HALF, HALF],
}


def ours(name: str) -> float:
    inputs = [np.ones(shape, np.float32) for shape in INPUTS[name]]
    start = time.perf_counter()
    tilex.compile(name, threads=1)(*inputs)
    return time.perf_counter() - start


def halide(name: str, folder: Path) -> float:
    inputs = [Tensor(f"x{at}", "f32", "in", shape, None) for at, shape in enumerate(INPUTS[name])]
    case = Case(name, [*inputs, Tensor("y", "f32", "out", WHOLE, None)], {}, None)
    start = time.perf_counter()
    pipeline = schedules.Rows(case, 8, False)
    schedules.PIPELINES[name](pipeline)
    pipeline.y.compile_to_object(str(folder / "k.o"), pipeline.inputs, "k", schedules.target())
    return time.perf_counter() - start


def main() -> None:
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for name in INPUTS:
            rounds = [(ours(name), halide(name, Path(folder))) for _ in range(ROUNDS)]
            own, other = (statistics.median(times) for times in zip(*rounds, strict=True))
            ratios.append(own / other)
            print(f"{name}: {own * 1e3:.1f} ms against {other * 1e3:.1f} ms")
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, highest {max(ratios):.2f}")


if __name__ == "__main__":
    main()
