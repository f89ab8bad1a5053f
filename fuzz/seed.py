"""Fills a fuzz target's corpus from the repository's kernels, tests and docs.

Usage: seed.py tile|xir|formats FOLDER
"""

import hashlib
import json
import re
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Declares what the tests' fragments of XIR most often use.
XIR_HEADER = "kernel k dims N, M in x: f32[N] in n: i64 out y: f32[N] scalar s: f32"


def tracked(pattern: str) -> Iterator[str]:
    names = subprocess.check_output(["git", "ls-files", "-z", pattern], cwd=ROOT)
    for name in filter(None, names.decode().split("\0")):
        yield (ROOT / name).read_text(encoding="utf-8", errors="replace")


def quotations() -> Iterator[str]:
    """Rust string literals and Markdown code blocks, near enough."""
    literal = re.compile(r'r#"(.*?)"#|\'\\?.\'|"((?:[^"\\]|\\.)*)"', re.DOTALL)
    for text in tracked("*.rs"):
        for raw, escaped in literal.findall(text):
            yield raw or escaped.replace("\\n", "\n").replace('\\"', '"')
    for text in tracked("*.md"):
        yield from re.findall(r"```\w*\n(.*?)```", text, re.DOTALL)


def tile() -> Iterator[bytes]:
    for text in tracked("*.tile"):
        # Small inputs run faster: split into test cases, or else into functions.
        boundary = r"^# --- .*\n" if "# --- " in text else r"^(?=def )"
        for piece in re.split(boundary, text, flags=re.MULTILINE):
            yield re.sub(r" *#.*", "", piece).encode()
    yield from (text.encode() for text in quotations() if re.search(r"def \w+\(", text))


def xir() -> Iterator[bytes]:
    yield from (text.encode() for text in tracked("*.xir"))
    for text in quotations():
        if re.match(r"\s*kernel .*\{", text, re.DOTALL):
            yield text.encode()
        elif re.search(r"\bv\d+: ", text):
            yield f"{XIR_HEADER} {{ {text} }}".encode()


def formats() -> Iterator[bytes]:
    for descr, shape in [("<f4", (2, 3)), (">i8", (2,)), ("|b1", ()), ("<f2", (0, 4))]:
        for version, length in [(1, "<H"), (2, "<I"), (3, "<I")]:
            fields = {"descr": descr, "fortran_order": version == 2, "shape": shape}
            # The padding lets a mutation lengthen the text without also fixing its length.
            header = repr(fields).ljust(117).encode() + b"\n"
            preamble = b"\x93NUMPY" + bytes([version, 0])
            yield preamble + struct.pack(length, len(header)) + header + bytes(32)

    tensor = {"x": {"dtype": "BF16", "shape": [2, 2], "data_offsets": [0, 8]}}
    header = json.dumps(tensor).ljust(120).encode()
    yield struct.pack("<Q", len(header)) + header + bytes(8)

    choice = {"up_to": 64, "width": 8, "local_lanes": 2, "unroll": 4, "grain": 16}
    storage = {"snapshots": ["3:5"], "layouts": {"3:5": "soa"}}
    choices = [{**choice, **storage, "merge": False, "fuse": True}]
    plan = {"version": 1, "phases": [{"at": "2:5", "by": "N", "choices": choices}]}
    yield json.dumps(plan).encode()
    yield json.dumps({"plan": plan}).encode()

    factors = re.compile(r"(distribution|local_lanes|layout|width)=\w")
    yield from (text.encode() for text in quotations() if factors.match(text))


def main() -> None:
    target, folder = sys.argv[1:]
    for seed in {"tile": tile, "xir": xir, "formats": formats}[target]():
        Path(folder, hashlib.sha1(seed).hexdigest()).write_bytes(seed)


if __name__ == "__main__":
    main()
