#!/usr/bin/env python3
"""Usage: scripts/peers-chart.py BUNDLE > docs/peers.svg

Draws the README's chart from a bundle of `tilex measure peers`.
"""

import json
import math
import sys
from html import escape
from pathlib import Path

LEFT, PLOT, TOP, ROW = 130, 560, 44, 30
LOWEST, HIGHEST = 0.03, 2.0
COLOURS = {"inductor": "#d9730d", "halide": "#2b6cb0"}
NAMES = {"inductor": "against TorchInductor", "halide": "against hand-scheduled Halide"}


def place(ratio: float) -> float:
    return LEFT + PLOT * math.log(ratio / LOWEST) / math.log(HIGHEST / LOWEST)


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#333") -> str:
    return (
        f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'
    )


def main() -> None:
    cases = json.loads((Path(sys.argv[1]) / "summary.json").read_text())["cases"]
    kernels = list(dict.fromkeys(case["name"].split()[0] for case in cases))
    bottom, shapes = TOP + ROW * len(kernels), []
    for tick in (0.05, 0.1, 0.2, 0.5, 1, 2):
        x, colour = place(tick), "#333" if tick == 1 else "#ddd"
        shapes.append(f'<path d="M{x:.0f} {TOP - 8}V{bottom}" stroke="{colour}"/>')
        shapes.append(text(x, bottom + 16, f"{tick:g}"))
    for row, kernel in enumerate(kernels):
        shapes.append(text(LEFT - 10, TOP + ROW * row + 14, kernel, "end"))
    for side, (peer, colour) in enumerate(COLOURS.items()):
        shapes.append(text(LEFT + 220 * side, 20, f"● {NAMES[peer]}", "start", colour))
        for case in cases:
            pair = next(r for r in case["ratios"] if (r["arm"], r["baseline"]) == ("tilex", peer))
            x, y = place(pair["median"]), TOP + ROW * kernels.index(case["name"].split()[0])
            dot = f'cx="{x:.0f}" cy="{y + 5 + 10 * side}" r="4" fill="{colour}" opacity=".75"'
            shapes.append(f"<circle {dot}/>")
    caption = "tilex's time over the peer's, with a dot for each shape. Left of 1 is faster."
    shapes.append(text(LEFT + PLOT / 2, bottom + 36, caption))
    size = f'width="{LEFT + PLOT + 20}" height="{bottom + 48}"'
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    print(f'<rect {size} fill="#fff"/>', *shapes, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
