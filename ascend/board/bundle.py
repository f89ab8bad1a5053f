"""Writes a bundle of measurements at the `device` boundary, for `tilex audit` to check."""

from __future__ import annotations

import hashlib
import html
import json
import math
import os
import platform
import tempfile
from pathlib import Path
from statistics import median

from cases import DTYPES, Json

BOUNDARY = "device"
# A 910B3's. A case that fits measures that cache, not memory.
L2_BYTES = 192 << 20
ATTEMPTS = 3


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def is_dispersed(ns: list[int]) -> bool:
    ordered, quarter = sorted(ns), len(ns) // 4
    return 10 * (ordered[-1 - quarter] - ordered[quarter]) > median(ordered)


def interval(ratios: list[float]) -> list[float] | None:
    """Holds the median with a confidence of at least 95%."""
    ordered, count = sorted(ratios), len(ratios)
    tails = (sum(math.comb(count, j) for j in range(k + 1)) for k in range(count))
    k = sum(tail <= 0.025 * 2**count for tail in tails) - 1
    return [ordered[k], ordered[-1 - k]] if k >= 0 else None


def time_of(visit: Json) -> float:
    return float(median(visit["attempts"][-1]["ns"]) / visit["calls"])


class Bundle:
    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self.cases: list[Json] = []
        self.visits: list[Json] = []

    def artifact(self, data: bytes, extension: str) -> str:
        path = f"artifacts/{digest(data)}.{extension}"
        self.files[path] = data
        return path

    def save(self, folder: Path, device: str, fields: Json) -> str:
        """`fields` are those of the experiment that only the caller knows. Gives the root digest."""
        arms = [arm["name"] for arm in self.cases[0]["arms"]]
        machine = {
            "arch": platform.machine(),
            "os": platform.system().lower(),
            "cpu": device,
            "features": [],
            "cpus": os.cpu_count() or 1,
            "caches": [{"name": "L2", "bytes": L2_BYTES}],
        }
        experiment = fields | {
            "version": 1,
            "boundary": BOUNDARY,
            "machine": machine,
            "logs": [],
            "arms": arms,
            "comparisons": [{"arm": arms[0], "baseline": other} for other in arms[1:]],
            "cases": self.cases,
        }
        summary = {
            "boundary": BOUNDARY,
            "visits": len(self.visits),
            "cases": [self.summarise(case) for case in self.cases],
            "means": [],
        }
        texts = {
            "experiment.json": json.dumps(experiment, indent=1),
            "visits.jsonl": "\n".join(map(json.dumps, self.visits)),
            "summary.json": json.dumps(summary, indent=1),
            "report.html": report(f"{fields['name']} on {device}", summary),
        }
        files = self.files | {name: f"{text}\n".encode() for name, text in texts.items()}
        sums = "".join(f"{digest(files[path])}  {path}\n" for path in sorted(files)).encode()
        # It gets its name only once it is whole.
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial-") as scratch:
            staged = Path(scratch, "bundle")
            (staged / "artifacts").mkdir(parents=True)
            for path, data in (files | {"SHA256SUMS": sums}).items():
                (staged / path).write_bytes(data)
            staged.rename(folder)
        return digest(sums)

    def summarise(self, case: Json) -> Json:
        moved = sum(
            each["touched"] * DTYPES[each["dtype"]].itemsize * (1 + (each["role"] == "inout"))
            for each in case["tensors"]
        )
        arms, times = [], {}
        for name in (arm["name"] for arm in case["arms"]):
            visits = [v for v in self.visits if (v["case"], v["arm"]) == (case["name"], name)]
            batches = [(ns, v["calls"]) for v in visits for a in v["attempts"] for ns in a["ns"]]
            times[name] = [time_of(visit) for visit in visits]
            arms.append(
                {
                    "name": name,
                    "median_ns": median(times[name]),
                    "min_ns": min(times[name]),
                    "gb_per_s": moved / min(times[name]),
                    "flagged": sum(is_dispersed(v["attempts"][-1]["ns"]) for v in visits),
                    "total_ns": sum(ns for ns, _ in batches),
                    "total_calls": sum(calls for _, calls in batches),
                }
            )
        (arm, own), *others = times.items()
        ratios = []
        for baseline, theirs in others:
            paired = [a / b for a, b in zip(own, theirs, strict=True)]
            figures = {"paired": paired, "median": median(paired), "interval": interval(paired)}
            ratios.append({"arm": arm, "baseline": baseline} | figures)
        cache = "L2" if moved <= L2_BYTES else "memory"
        return {
            "name": case["name"],
            "bytes": moved,
            "cache": cache,
            "arms": arms,
            "ratios": ratios,
        }


def report(title: str, summary: Json) -> str:
    rows = ["<tr><th>Case<th>Arm<th>Median ns<th>GB/s<th>Cache<th>Time of tilex over this"]
    for at, case in enumerate(summary["cases"]):
        for position, arm in enumerate(case["arms"]):
            cells = [f"<td>{html.escape(case['name'])}<td>{arm['name']}"]
            for field in ("median_ns", "gb_per_s"):
                cells.append(
                    f'<td data-figure="/cases/{at}/arms/{position}/{field}">{arm[field]:.2f}'
                )
            cells.append(f"<td>{case['cache']}")
            if position > 0:
                pointer, ratio = f"/cases/{at}/ratios/{position - 1}", case["ratios"][position - 1]
                cells.append(f'<td data-figure="{pointer}/median">{ratio["median"]:.3f}')
            rows.append(f"<tr>{''.join(cells)}</tr>")
    heading = f"<title>{html.escape(title)}</title><h1>{html.escape(title)}</h1>"
    table = "\n".join(rows)
    return f'<!doctype html><meta charset="utf-8">{heading}\n<table cellpadding="6">{table}</table>'
