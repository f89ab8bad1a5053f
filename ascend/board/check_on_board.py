"""Checks this project's kernel on an Ascend board, and times it against torch_npu.

Build the project first. With -o, the times go into a bundle that `tilex audit` reads.

An index operation is checked against CPU torch, and any other kernel against tilex on the CPU.
Floats that were computed must be within 1e-5 * (1 + |y|) in f32, and 1e-2 * (1 + |y|) in f16 and
bf16. All else must be exact.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import torch
from bundle import ATTEMPTS, BOUNDARY, Bundle, digest, is_dispersed
from cases import (
    DESCRIPTION_VERSION,
    Case,
    Impossible,
    Json,
    Refusal,
    Tensors,
    make_case,
    usual_cases,
)
from references import Function, expected, load_function, peer, touched

HERE = Path(__file__).parent
# The arms alternate in one process, since processes differ by more than kernels do.
WARM_UPS, BATCHES, CALLS, REPEATS = 20, 5, 50, 13
# A multiple of 64 bytes in every dtype, so that the output stays aligned.
GUARDS = 256
GUARD_BYTE = 0xC6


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
    # The same, into given `Out` and `InOut` tensors.
    fill: Callable[[Tensors], Any]


def connect(library: Path) -> Board:
    try:
        import torch_npu
    except ImportError as error:
        raise Refusal(f"{error}; run this where torch_npu and a board are installed") from None
    torch.ops.load_library(str(library))
    versions = {"torch_npu": torch_npu.__version__}
    return Board("npu", torch_npu.npu.get_device_name(), versions, torch_npu.npu.synchronize)


def own_arm(case: Case, inputs: Tensors) -> Arm:
    ops, numbers = getattr(torch.ops, f"tilex_{case.description['name']}"), case.numbers()
    arguments = [*inputs.values(), *numbers]

    def fill(outputs: Tensors) -> None:
        given = [outputs.get(name, each) for name, each in inputs.items()]
        made = [each for name, each in outputs.items() if name not in inputs]
        ops.out(*given, *numbers, *made, **{"check": True} if case.description["can_fail"] else {})

    return Arm("tilex", lambda: ops.run(*arguments), fill)


def native_arm(function: Function, inputs: Tensors) -> Arm:
    def fill(outputs: Tensors) -> None:
        results = function(*(outputs.get(name, each) for name, each in inputs.items()))
        made = [each for name, each in outputs.items() if name not in inputs]
        if made:
            results = [results] if torch.is_tensor(results) else results
            for output, result in zip(made, results, strict=True):
                output.copy_(result.reshape(output.shape))

    return Arm("torch_npu", lambda: function(*inputs.values()), fill)


def as_bytes(tensor: Any) -> Any:
    return tensor.reshape(-1).view(torch.uint8)


def fingerprint(tensor: Any) -> str:
    return digest(as_bytes(tensor.cpu()).numpy().tobytes())


def check(case: Case, arm: Arm, wanted: Tensors, board: Board) -> tuple[Json, Json]:
    """Gives the counts of what was checked, and the outputs' fingerprints."""
    buffers, views = {}, {}
    for output in case.outputs:
        name, blank = output["name"], case.blank(output)
        guard = torch.full([GUARDS * blank.element_size()], GUARD_BYTE, dtype=torch.uint8)
        # An element of an `Out` tensor that nothing writes is then seen to be wrong.
        inside = as_bytes(blank) if name in case.inputs else ~as_bytes(wanted[name])
        buffers[name] = torch.cat([guard, inside, guard]).view(blank.dtype).to(board.device)
        views[name] = buffers[name][GUARDS:-GUARDS].view(blank.shape)
    arm.fill(views)
    board.wait()
    fingerprints = {}
    for output in case.outputs:
        name, tolerance = output["name"], float(case.tolerance(output))
        right = wanted[name].reshape(-1)
        before, found, after = buffers[name].cpu().split([GUARDS, len(right), GUARDS])
        if any((as_bytes(guard) != GUARD_BYTE).any() for guard in (before, after)):
            raise Refusal(f"{arm.name} wrote outside {name} in the case {case.name}")
        if right.is_floating_point():
            wrong = ~found.double().isclose(right.double(), tolerance, tolerance, equal_nan=True)
        else:
            wrong = found.long() != right.long()
        if wrong.any():
            at = int(wrong.nonzero()[0])
            raise Refusal(
                f"{arm.name} is wrong in {int(wrong.sum())} elements of the case {case.name}: "
                f"element {at} of {name} is {found[at].item()}, not {right[at].item()}"
            )
        fingerprints[name] = fingerprint(found)
    elements = sum(each.numel() for each in wanted.values())
    return {"elements": elements, "guards": 2 * GUARDS * len(wanted)}, fingerprints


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


def on_board(case: Case, board: Board) -> Tensors:
    return {name: each.to(board.device, copy=True) for name, each in case.inputs.items()}


def verify(case: Case, wanted: Tensors, board: Board) -> None:
    inputs = on_board(case, board)
    check(case, own_arm(case, inputs), wanted, board)
    if case.has_indices and (index := case.serving("index"))["serves_as"] == ["index"]:
        from_end = {index["name"]: inputs[index["name"]] - case.axis_length()}
        check(case, own_arm(case, inputs | from_end), wanted, board)
    loosest = max((case.tolerance(each) for each in case.outputs), key=float)
    margin = "exactly" if loosest == "0" else f"within {loosest} * (1 + |y|)"
    print(f"{case.name}: agrees with the CPU {margin}")


def arms_that_pass(case: Case, function: Function | None, board: Board) -> list[Arm]:
    """torch_npu races on duplicate indices, and is left out if it fails."""
    own, function = own_arm(case, on_board(case, board)), peer(case, function)
    try:
        if function is None:
            raise Refusal("give the same work in PyTorch, as --torch FILE.py:FUNCTION")
        native = native_arm(function, on_board(case, board))
        check(case, native, expected(case), board)
    except (Refusal, RuntimeError, TypeError, ValueError) as error:
        print(f"{case.name}: torch_npu is left out: {error}")
        return [own]
    return [own, native]


def describe(case: Case, arms: list[Arm], codes: dict[str, str], source: str) -> Json:
    def tensor(each: Json) -> Json:
        name, shape = each["name"], case.shape(each)
        return {
            "name": name,
            "dtype": each["dtype"],
            "role": each["role"],
            "shape": shape,
            "touched": touched(case, each),
            "fill": case.fills.get(name),
            "fingerprint": fingerprint(case.inputs[name]) if name in case.inputs else None,
            "tolerance": None if each["role"] == "in" else case.tolerance(each),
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
    wanted = expected(case)
    visits: list[Json] = []
    inputs = {t["name"]: t["fingerprint"] for t in record["tensors"] if t["role"] != "out"}
    codes = {arm["name"]: Path(arm["code"]).stem for arm in record["arms"]}
    orders = [arms, arms[::-1]][: len(arms)]
    for number, order in enumerate(orders * REPEATS):
        for arm in order:
            before, _ = check(case, arm, wanted, board)
            attempts = sample(arm, board)
            after, outputs = check(case, arm, wanted, board)
            visits.append(
                {
                    "case": case.name,
                    "arm": arm.name,
                    "round": number,
                    "boundary": BOUNDARY,
                    "code": codes[arm.name],
                    "inputs": inputs,
                    "outputs": outputs,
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


def cases_that_run(description: Json, texts: list[str]) -> Iterator[tuple[Case, Tensors]]:
    """Leaves out those that the kernel itself rules out, as by an assertion."""
    for text in dict.fromkeys(texts):
        try:
            case = make_case(description, text)
            yield case, expected(case)
        except Impossible as reason:
            print(f"left out: {reason}")


def run(texts: list[str], library: Path | None, spelling: str | None, folder: Path | None) -> None:
    definition = (HERE / "kernel.json").read_bytes()
    description = json.loads(definition)
    if description["version"] != DESCRIPTION_VERSION:
        raise Refusal("kernel.json is from another version of tilex; compile the project again")
    library = library or HERE / "build" / f"libtilex_{description['name']}.so"
    if not library.is_file():
        raise Refusal(
            f"there is no {library}; build it with: cmake -B build && cmake --build build"
        )
    if folder and (folder.exists() or not folder.parent.is_dir()):
        raise Refusal(f"{folder} exists, or its parent does not; give -o a new folder")
    function, file = load_function(spelling) if spelling else (None, HERE / "references.py")
    asked = [make_case(description, text) for text in dict.fromkeys(texts)]
    board, cases = connect(library), []
    timed = [] if asked else usual_cases(description)
    usual = cases_that_run(description, [] if asked else timed + description["cases"])
    for case, wanted in chain(((case, expected(case)) for case in asked), usual):
        verify(case, wanted, board)
        if asked or case.name in [*timed, "bound"]:
            cases.append(case)
    if not cases:
        raise Refusal("the kernel takes none of the usual sizes; give some with --case")
    if folder is None:
        return

    passed = [arms_that_pass(case, function, board) for case in cases]
    bundle, count = Bundle(), min(map(len, passed))
    source = bundle.artifact((HERE / "kernel.tile").read_bytes(), "tile")
    codes = {"tilex": bundle.artifact(library.read_bytes(), "so")}
    if count > 1:
        codes["torch_npu"] = bundle.artifact(file.read_bytes(), "py")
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
        help="the open dims and scalars of one case; may be repeated (default: one for each way of "
        "launching, an empty one, and for the times a small and a large one)",
    )
    parser.add_argument(
        "--torch", metavar="FILE.py:FUNCTION", help="the same work in PyTorch, to time against"
    )
    parser.add_argument("--library", type=Path, help="the built library (default: in build/)")
    parser.add_argument("-o", "--output", type=Path, help="time the cases, into this new folder")
    options = parser.parse_args(words)
    try:
        run(options.case, options.library, options.torch, options.output)
    except (Refusal, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
