#!/usr/bin/env python3
"""Draws the kernels and shapes of the `generated` suite, which `tilex measure regret` times."""

import random
from pathlib import Path

KERNELS = 16
MEASURE = Path(__file__).parents[1] / "measure"
HEADING = "# Drawn at random by scripts/regret-kernels.py.\n"
LENGTHS = [2, 4, 6, 9, 14, 24, 48, 75, 130, 200, 450, 800, 1536, 3000, 7000, 20000]
ELEMENTS = [2_000, 20_000, 60_000, 400_000]
# All are smooth and keep their size, so that f32 stays near the oracle.
UNARY = ["tanh({})", "sigmoid({})", "abs({})", "exp(-abs({}))", "sqrt(abs({}) + 1)", "{} * 0.5"]
BINARY = ["{} + {}", "{} - {}", "{} * {}", "maximum({}, {})", "{} / (abs({}) + 2)"]
REDUCTIONS = ["mean({})", "max({})", "min({})", "mean(abs({}))"]


def kernel(name: str, draw: random.Random) -> str:
    rows, lines = ["x[r, :]", "u[r, :]", "w"], []
    latest = rows[0]
    for step in range(draw.randint(2, 6)):
        other = draw.choice(rows)
        if draw.random() < 0.45:
            other = draw.choice(REDUCTIONS).format(draw.choice([latest, other]))
        value = draw.choice(BINARY).format(latest, other)
        if draw.random() < 0.5:
            value = draw.choice(UNARY).format(f"({value})")
        latest = f"v{step}"
        lines.append(f"        {latest} = {value}\n")
        rows.append(latest)
    heading = f"def {name}(x: T[R, N], u: T[R, N], w: T[N], y: Out[T[R, N]]):\n"
    return f"{heading}    for r in parallel(R):\n{''.join(lines)}        y[r, :] = {latest}\n"


def main() -> None:
    draw = random.Random(1)
    kernels, cases = [HEADING], [f"{HEADING}version = 1\n"]
    for number, length in enumerate(draw.sample(LENGTHS, KERNELS)):
        rows = max(2, draw.choice(ELEMENTS) // length)
        kernels.append(kernel(f"drawn{number}", draw))
        shapes = f"shapes = [{{ R = {rows}, N = {length} }}]"
        cases.append(f'[[case]]\nkernel = "generated:drawn{number}"\n{shapes}\n')
    (MEASURE / "kernels/generated.tile").write_text("\n\n".join(kernels))
    (MEASURE / "experiments/suites/generated.toml").write_text("\n".join(cases))


if __name__ == "__main__":
    main()
