"""Times small calls from Python against torch's and NumPy's, and torch's threads beside ours."""

import statistics
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import tilex

ROUNDS = 41


def compare(title: str, ours: Callable[[], Any], theirs: Callable[[], Any], calls: int) -> None:
    ours(), theirs()
    rounds = [
        [timeit.timeit(f, number=calls) / calls for f in (ours, theirs)] for _ in range(ROUNDS)
    ]
    report(title, rounds)


def report(title: str, rounds: list[list[float]]) -> None:
    own, other = (statistics.median(times) * 1e6 for times in zip(*rounds, strict=True))
    ratio = statistics.median(own / other for own, other in rounds)
    print(f"{title}: {own:.2f} us against {other:.2f} us, a ratio of {ratio:.2f}")


def beside_idle_workers() -> None:
    """A product on all of torch's threads: straight after a threaded kernel, and after a serial one."""
    x, matrix = torch.randn(256, 1024), torch.randn(256, 256)
    kernels = [tilex.compile("softmax"), tilex.compile("softmax", threads=1)]

    def product_after(kernel: tilex.Kernel) -> float:
        kernel(x, out=x)
        return timeit.timeit(lambda: matrix @ matrix, number=1)

    rounds = [[product_after(kernel) for kernel in kernels] for _ in range(50 * ROUNDS)]
    report("torch's product after our workers ran, against after they did not", rounds)


def main() -> None:
    x, w = torch.randn(1, 4096), torch.randn(4096)
    rmsnorm, rms_norm = tilex.ops.rmsnorm, torch.nn.functional.rms_norm
    compare("rmsnorm of 1x4096", lambda: rmsnorm(x, w), lambda: rms_norm(x, (4096,), w, 1e-5), 1000)

    a, b, c = (np.ones(8, np.float32) for _ in range(3))
    add, theirs = tilex.compile("def add(a: T[N], b: T[N], c: Out[T[N]]): c[...] = a + b"), np.add
    compare("add of 8 elements", lambda: add(a, b, out=c), lambda: theirs(a, b, out=c), 20_000)
    compare(
        "rmsnorm of 8, to add", lambda: rmsnorm(a, b, out=c), lambda: theirs(a, b, out=c), 20_000
    )
    beside_idle_workers()


if __name__ == "__main__":
    main()
