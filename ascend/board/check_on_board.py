"""Checks this project's kernel against CPU torch on an Ascend board, and times it against torch_npu.

Build the project first. With -o, the times go into a bundle that `tilex audit` reads.

Results must be exact, but for float sums, products and means. Those must be within 1e-5 * (1 + |y|) in
f32, and 1e-2 * (1 + |y|) in f16 and bf16. The chip's Div is not correctly rounded, so a float mean may
also be one ulp from what tilex gives on a CPU.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from bundle import ATTEMPTS, BOUNDARY, Bundle, digest, is_dispersed
from cases import DTYPES, Case, Json, Refusal, make_case, usual_cases

HERE = Path(__file__).parent
# The arms alternate in one process, since processes differ by more than kernels do.
WARM_UPS, BATCHES, CALLS, REPEATS = 20, 5, 50, 13
# A multiple of 64 bytes in every dtype, so that the output stays aligned.
GUARDS = 256
GUARD_VALUE = -12288


@dataclass
class Board:
    device: str
    name: str
    versions: dict[str, str]
    wait: Callable[[], None]


@dataclass
class Arm:
    name: str
    # What is timed. It allocates its result, as a user's call does.
    call: Callable[[], Any]
    # The same, into a given tensor.
    fill: Callable[[Any], Any]


def connect(library: Path) -> Board:
    try:
        import torch_npu
    except ImportError as error:
        raise Refusal(f"{error}; run this where torch_npu and a board are installed") from None
    torch.ops.load_library(str(library))
    versions = {"torch_npu": torch_npu.__version__}
    return Board("npu", torch_npu.npu.get_device_name(), versions, torch_npu.npu.synchronize)


def own_arm(case: Case, operands: dict[str, Any]) -> Arm:
    ops = getattr(torch.ops, f"tilex_{case.description['name']}")
    arguments = [*operands.values(), *case.numbers()]
    # torch_npu does not wait to hear of a bad index either.
    unchecked = {"check": False} if case.has_indices else {}
    return Arm("tilex", lambda: ops.run(*arguments, **unchecked), lambda y: ops.out(*arguments, y))


def native_arm(case: Case, operands: dict[str, Any]) -> Arm:
    call = case.in_torch(operands)
    return Arm("torch_npu", call, lambda y: y.copy_(call().reshape(y.shape)))


def fingerprint(tensor: Any) -> str:
    return digest(tensor.cpu().reshape(-1).view(torch.uint8).numpy().tobytes())


def check(case: Case, arm: Arm, expected: Any, board: Board) -> tuple[Json, str]:
    """Gives the counts of what was checked, and the output's fingerprint."""
    size, dtype = expected.numel(), DTYPES[case.output["dtype"]]
    buffer = torch.full([size + 2 * GUARDS], GUARD_VALUE, dtype=dtype).to(board.device)
    arm.fill(buffer[GUARDS : GUARDS + size].view(expected.shape))
    board.wait()
    before, found, after = buffer.cpu().split([GUARDS, size, GUARDS])
    if (before != GUARD_VALUE).any() or (after != GUARD_VALUE).any():
        raise Refusal(f"{arm.name} wrote outside its output in the case {case.name}")
    wanted = expected.reshape(-1).double()
    wrong = ~((found.double() - wanted).abs() <= float(case.tolerance) * (1 + wanted.abs()))
    if wrong.any():
        at = int(wrong.nonzero()[0])
        raise Refusal(
            f"{arm.name} is wrong in {int(wrong.sum())} elements of the case {case.name}: "
            f"element {at} is {found[at].item()}, not {wanted[at].item()}"
        )
    return {"elements": size, "guards": 2 * GUARDS}, fingerprint(found)


def sample(arm: Arm, board: Board) -> list[Json]:
    for _ in range(WARM_UPS):
        arm.call()
    attempts: list[Json] = []
    while len(attempts) < ATTEMPTS and (not attempts or is_dispersed(attempts[-1]["ns"])):
        board.wait()
        clock = [time.monotonic_ns()]
        for _ in range(BATCHES):
            for _ in range(CALLS):
                arm.call()
            board.wait()
            clock.append(time.monotonic_ns())
        attempts.append({"clock": clock, "ns": [b - a for a, b in pairwise(clock)]})
    return attempts


def arms_that_pass(case: Case, board: Board) -> list[Arm]:
    """tilex must pass. torch_npu races on duplicate indices, and is left out if it fails."""
    operands, expected = case.operands(lambda tensor: tensor.to(board.device)), case.expected()
    arms = [own_arm(case, operands)]
    check(case, arms[0], expected, board)
    if case.has_indices:
        from_end = operands | {"index": operands["index"] - case.axis_length()}
        check(case, own_arm(case, from_end), expected, board)
    margin = "exactly" if case.tolerance == "0" else f"within {case.tolerance} * (1 + |y|)"
    print(f"{case.name}: agrees with CPU torch {margin}")
    try:
        native = native_arm(case, operands)
        check(case, native, expected, board)
    except (Refusal, RuntimeError) as error:
        print(f"{case.name}: torch_npu is left out: {error}")
        return arms
    return [*arms, native]


def describe(case: Case, arms: list[Arm], codes: dict[str, str], source: str) -> Json:
    def tensor(each: Json) -> Json:
        name, shape = each["name"], case.shape(each)
        return {
            "name": name,
            "dtype": each["dtype"],
            "role": each["role"],
            "shape": shape,
            "touched": case.touched(each),
            "fill": case.fills.get(name),
            "fingerprint": fingerprint(case.inputs[name]) if name in case.inputs else None,
            "tolerance": None if name in case.inputs else case.tolerance,
        }

    def arm(name: str) -> Json:
        is_own = name == "tilex"
        return {
            "name": name,
            "kind": "tilex" if is_own else "peer",
            "detail": case.description["operation"],
            "backend": "ascendc" if is_own else None,
            "open": case.description["open_dims"] if is_own else [],
            "code": codes[name],
            "plan": None,
            "sources": [],
            "threads": 1,
            "tasks": 1,
            "notes": [] if is_own else ["its result is copied between the guards"],
            "candidates": [],
        }

    tensors = case.description["tensors"]
    return {
        "name": case.name,
        "groups": [],
        "source": source,
        "kernel": case.description["kernel"],
        "set": case.settings,
        "oracle": "reference",
        "tensors": [tensor(each) for each in tensors],
        "slots": [each["name"] for each in tensors],
        "arms": [arm(each.name) for each in arms],
    }


def measure(case: Case, arms: list[Arm], record: Json, board: Board) -> list[Json]:
    expected = case.expected()
    visits: list[Json] = []
    inputs = {t["name"]: t["fingerprint"] for t in record["tensors"] if t["role"] == "in"}
    codes = {arm["name"]: Path(arm["code"]).stem for arm in record["arms"]}
    orders = [arms, arms[::-1]][: len(arms)]
    for number, order in enumerate(orders * REPEATS):
        for arm in order:
            before, _ = check(case, arm, expected, board)
            attempts = sample(arm, board)
            after, output = check(case, arm, expected, board)
            visits.append(
                {
                    "case": case.name,
                    "arm": arm.name,
                    "round": number,
                    "boundary": BOUNDARY,
                    "code": codes[arm.name],
                    "inputs": inputs,
                    "outputs": {case.output["name"]: output},
                    "before": before,
                    "after": after,
                    "calls": CALLS,
                    "attempts": attempts,
                }
            )
    for arm in arms:
        ns = [n for v in visits if v["arm"] == arm.name for a in v["attempts"] for n in a["ns"]]
        print(f"{case.name}: {arm.name} takes {min(ns) / CALLS / 1000:.1f} us in its best batch")
    return visits


def run(texts: list[str], library: Path | None, folder: Path | None) -> None:
    definition = (HERE / "kernel.json").read_bytes()
    description = json.loads(definition)
    library = library or HERE / "build" / f"libtilex_{description['name']}.so"
    if not library.is_file():
        raise Refusal(
            f"there is no {library}; build it with: cmake -B build && cmake --build build"
        )
    if folder and (folder.exists() or not folder.parent.is_dir()):
        raise Refusal(f"{folder} exists, or its parent does not; give -o a new folder")
    texts = list(dict.fromkeys(texts)) or usual_cases(description)
    cases = [make_case(description, text) for text in texts]
    board = connect(library)
    passed = [arms_that_pass(case, board) for case in cases]
    if folder is None:
        return

    bundle, count = Bundle(), min(map(len, passed))
    source = bundle.artifact((HERE / "kernel.tile").read_bytes(), "tile")
    codes = {"tilex": bundle.artifact(library.read_bytes(), "so")}
    if count > 1:
        codes["torch_npu"] = bundle.artifact((HERE / "cases.py").read_bytes(), "py")
    for case, arms in zip(cases, passed, strict=True):
        bundle.cases.append(describe(case, arms[:count], codes, source))
        bundle.visits += measure(case, arms[:count], bundle.cases[-1], board)
    protocol = {"standard": False, "warmup_ms": 0, "batches": BATCHES, "batch_ms": 0}
    build = digest(Path(__file__).read_bytes())
    versions = {"tilex": description["tilex"], "build": build, "numerics": cases[0].numerics}
    fields = {
        "name": description["name"],
        "definition": bundle.artifact(definition, "json"),
        "protocol": protocol | {"guards": GUARDS, "repeats": REPEATS},
        "versions": versions | board.versions | {"torch": torch.__version__},
        "omitted": [] if count > 1 else ["torch_npu"],
    }
    print(f"wrote {folder}, with the root digest {bundle.save(folder, board.name, fields)}")


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--case",
        action="append",
        default=[],
        metavar="DIM=SIZE,...",
        help="the open dims and scalars of one case; may be repeated (default: small and large)",
    )
    parser.add_argument("--library", type=Path, help="the built library (default: in build/)")
    parser.add_argument("-o", "--output", type=Path, help="time the cases, into this new folder")
    options = parser.parse_args(words)
    try:
        run(options.case, options.library, options.output)
    except (Refusal, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
