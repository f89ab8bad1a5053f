#!/usr/bin/env python3
"""Prints the table of llvm-mca estimates in docs/targets.md.

Usage: scripts/with-llvm.sh scripts/arm64-estimates.py target/release/tilex
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

CPUS = {
    "apple-m1": "Apple M1",
    "neoverse-n1": "Neoverse N1",
    "neoverse-v2": "Neoverse V2",
}
# How many passes each makes over its data. Any later loop is for what is left over.
KERNELS = {
    "rmsnorm": 2,
    "layernorm": 3,
    "softmax": 3,
    "swiglu": 1,
    "gelu_tanh": 1,
    "rope": 1,
}
ITERATIONS = 200
# Bytes by the first letter of a vector register's name.
SIZES = {"q": 16, "d": 8, "s": 4}


def output(command: list[str], given: str = "") -> str:
    return subprocess.run(
        command, input=given, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def innermost_loops(assembly: str) -> Iterator[list[str]]:
    """Yields each block that branches back to its own start."""
    for label, block in re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)*)", assembly, re.MULTILINE):
        lines = [line for line in block.splitlines() if not line.startswith("\t.")]
        ends = [at for at, line in enumerate(lines) if line.endswith(label)]
        if ends:
            yield lines[: ends[0] + 1]


def floats_moved(loop: list[str], direction: str) -> int:
    """How many floats one trip loads (`ld`) or stores (`st`), leaving out spills."""
    pattern = re.compile(rf"\t{direction}(u?r|n?p)\t([qds])\d+,(?!.*\[sp)")
    matches = filter(None, map(pattern.match, loop))
    return sum(SIZES[m[2]] * (2 if "p" in m[1] else 1) for m in matches) // 4


def cycles_per_trip(loop: list[str], cpu: str) -> float:
    mca = Path(os.environ["LLVM_SYS_221_PREFIX"], "bin", "llvm-mca")
    flags = ["-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={ITERATIONS}"]
    report = output([str(mca), *flags], "\n".join(loop))
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / ITERATIONS


def estimate(tilex: str, kernel: str, cpu: str) -> str:
    """Cycles for 16 elements in each loop over a row, in order."""
    row = "H=2048" if kernel == "rope" else "N=4096"
    options = f"--target aarch64-linux-gnu --cpu {cpu} --set R=16 --set {row}"
    assembly = output([tilex, "compile", kernel, "--emit", "asm", *options.split()])
    figures = []
    for loop in innermost_loops(assembly):
        # In these kernels a loop writes each element once, or else reads it once.
        if elements := floats_moved(loop, "st") or floats_moved(loop, "ld"):
            figures.append(f"{16 * cycles_per_trip(loop, cpu) / elements:.1f}")
    if len(figures) < KERNELS[kernel]:
        sys.exit(f"found too few loops in {kernel} for {cpu}")
    return " + ".join(figures[: KERNELS[kernel]])


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(f"| Kernel | {' | '.join(CPUS.values())} |\n|---{'|---' * len(CPUS)}|")
    for kernel in KERNELS:
        cells = [estimate(sys.argv[1], kernel, cpu) for cpu in CPUS]
        print(f"| `{kernel}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
