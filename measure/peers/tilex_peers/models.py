# mypy: disable-error-code="import-not-found"
"""`tilex measure models`. Each arm is a process of its own, with empty caches, and only one runs at a time."""

import json
import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import Any

import numpy as np
import torch

from . import model_arms
from .case import Refusal
from .model_cases import CASES, STEPS, Case

# The most that an output may differ from eager's in f32, as a share of its norm.
TOLERANCES = {"f32": 1e-4, "bf16": 0.15, "q8_0": 0.15}


def peak_megabytes() -> float:
    line = next(
        each for each in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in each
    )
    return int(line.split()[1]) / 1024


def serve(pipe: Any, arm: str, case: Case, threads: int, folder: Path, scratch: str) -> None:
    """Sends the first call's seconds, and then for each length of a visit: a call's seconds, its result and the peak."""
    log = os.open(Path(scratch) / "log", os.O_WRONLY | os.O_CREAT)
    for stream in (1, 2):
        os.dup2(log, stream)
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=scratch, TILEX_CACHE_DIR=scratch, TMPDIR=scratch)
    tempfile.tempdir = None
    try:
        call = model_arms.prepare(arm, case, threads, folder)
        start = time.perf_counter()
        call()
        pipe.send(time.perf_counter() - start)
        # From here on, the peak is that of warm calls.
        Path("/proc/self/clear_refs").write_text("5")
        while True:
            seconds, calls, start = pipe.recv(), 0, time.perf_counter()
            while not calls or time.perf_counter() - start < seconds:
                result, calls = call(), calls + 1
            each = (time.perf_counter() - start) / calls
            pipe.send((each, torch.as_tensor(result).float().numpy().ravel(), peak_megabytes()))
    except Exception:  # noqa: BLE001 - a peer may raise anything, and the user must see it.
        pipe.send(Refusal(f"{arm} failed on {case.name}:\n{traceback.format_exc(limit=-3)}"))


class Arm:
    def __init__(self, name: str, case: Case, threads: int, folder: Path) -> None:
        self.name, self.scratch = name, tempfile.TemporaryDirectory()
        self.pipe, theirs = multiprocessing.Pipe()
        arguments = (theirs, name, case, threads, folder, self.scratch.name)
        self.process = multiprocessing.get_context("fork").Process(target=serve, args=arguments)
        self.process.start()
        theirs.close()
        self.times: list[float] = []
        self.first_call, self.peak = 0.0, 0.0

    def answer(self) -> Any:
        try:
            answer = self.pipe.recv()
        except EOFError:
            raise Refusal(f"the process of {self.name} ended; is there memory enough?") from None
        if isinstance(answer, Refusal):
            raise answer
        # Idle threads may spin, and take a core from the next arm.
        os.kill(self.process.pid or 0, signal.SIGSTOP)
        return answer

    def visit(self, seconds: float) -> Any:
        os.kill(self.process.pid or 0, signal.SIGCONT)
        self.pipe.send(seconds)
        each, result, self.peak = self.answer()
        self.times.append(each)
        return result

    def end(self) -> None:
        self.process.kill()
        self.process.join()
        self.scratch.cleanup()


def measure(
    case: Case, names: list[str], threads: int, rounds: int, seconds: float, folder: Path
) -> dict[str, Arm]:
    arms: dict[str, Arm] = {}
    try:
        for name in ("exact", *names):
            arms[name] = Arm(name, case, threads, folder)
            arms[name].first_call = arms[name].answer()
        exact = arms["exact"].visit(0)
        # The first round only warms up.
        for turn in range(rounds + 1):
            for name in names if turn % 2 else reversed(names):
                error = np.linalg.norm(arms[name].visit(seconds) - exact) / np.linalg.norm(exact)
                if not error <= TOLERANCES[case.weights]:
                    raise Refusal(
                        f"{name} differs from eager by {error:.2g} of the norm on {case.name}"
                    )
    finally:
        for arm in arms.values():
            arm.end()
    return {name: arms[name] for name in names}


def ratio(own: Arm, other: Arm) -> float:
    return statistics.median(a / b for a, b in zip(own.times[1:], other.times[1:], strict=True))


def run(
    cases: list[str], arms: list[str], threads: int, rounds: int, seconds: float, folder: str
) -> None:
    chosen = [
        case
        for case in CASES
        if not cases or any(text in case.name or text == case.group for text in cases)
    ]
    peers = {peer for case in chosen for peer in case.peers}
    if not chosen or not {*arms} <= peers | {"tilex"}:
        known = ", ".join(case.name for case in CASES) if not chosen else ", ".join(sorted(peers))
        raise Refusal(f"no case or arm matches {', '.join(cases + arms)}; there are {known}")
    Path(folder).mkdir(parents=True, exist_ok=True)
    print(f"Threads: {threads}. torch {torch.__version__}. Medians of {rounds} paired rounds.\n")
    print(
        "| Case | Arm | ms | tilex / arm | First call, s | Peak, MB |\n|---|---|---:|---:|---:|---:|"
    )
    ratios: dict[tuple[str, str], list[float]] = {}
    for case in chosen:
        found = measure(
            case,
            ["tilex", *(peer for peer in case.peers if not arms or peer in arms)],
            threads,
            rounds,
            seconds,
            Path(folder),
        )
        shares = {name: ratio(found["tilex"], arm) for name, arm in found.items()}
        for name, arm in found.items():
            each = statistics.median(arm.times[1:]) * 1e3 / (STEPS if case.decodes else 1)
            print(
                f"| {case.name} | {name} | {each:.2f} | {shares[name]:.2f} | {arm.first_call:.1f} | {arm.peak:.0f} |",
                flush=True,
            )
        if {"onnxruntime", "openvino"} <= shares.keys():
            shares["the better of those two"] = max(shares["onnxruntime"], shares["openvino"])
        for name in [*shares][1:]:
            ratios.setdefault((case.group, name), []).append(shares[name])
    print("\n| Cases | Arm | Geometric mean of tilex / arm | Highest |\n|---|---|---:|---:|")
    for (group, name), shares_of in ratios.items():
        print(
            f"| {group} | {name} | {statistics.geometric_mean(shares_of):.2f} | {max(shares_of):.2f} |"
        )


def main() -> None:
    try:
        run(**json.loads(sys.argv[2]))
    except Refusal as refusal:
        sys.exit(str(refusal))
