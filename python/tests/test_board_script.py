"""The script for an Ascend board, with the CPU standing in for the board and tilex for the kernel."""

import importlib
import json
import subprocess
import sys

import pytest
import torch

import tilex


def command(*words):
    done = subprocess.run([sys.executable, "-m", "tilex", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Emits a project, and gives its script's `main`."""

    def emit(source, *settings, spoil=lambda y: None):
        options = [word for setting in settings for word in ("--set", setting)]
        command("compile", source, *options, "--emit", "ascendc", "-o", tmp_path)
        description = json.loads((tmp_path / "kernel.json").read_text())
        name, tensors = description["name"], description["tensors"]
        scalars = [each["name"] for each in description["scalars"]]
        unset = scalars + description["dims"]
        bound = {k: v for k, v in description["set"].items() if k not in unset}
        kernel = tilex.compile(tmp_path / "kernel.tile", description["kernel"], set=bound)
        names = [each["name"] for each in tensors if each["role"] != "out"]
        names += scalars
        results = [each["name"] for each in tensors if each["role"] == "out"]

        class Binding:
            def run(*arguments):
                given = dict(zip(names, arguments, strict=False))
                # The kernel needs the result's length only where a tensor of counts decides it.
                if description["passed_dims"] and not description["scalar"]:
                    given[f"y_{description['axis']}"] = arguments[-1]
                return kernel(**given)

            def out(*arguments, check=False):
                made = arguments[len(names) + len(description["passed_dims"]) :]
                kernel(**dict(zip(names + results, arguments[: len(names)] + made, strict=True)))
                spoil(arguments[-1])

        (tmp_path / "build").mkdir()
        (tmp_path / "build" / f"libtilex_{name}.so").write_text("a stand-in")
        monkeypatch.syspath_prepend(tmp_path)
        script = importlib.import_module("check_on_board")
        monkeypatch.setattr(
            script, "connect", lambda _: script.Board("cpu", "none", {}, lambda: None)
        )
        monkeypatch.setattr(script, "REPEATS", 3)
        monkeypatch.setattr(sys.modules["cases"], "USUAL_ELEMENTS", (50, 3000))
        monkeypatch.setattr(torch.ops, f"tilex_{name}", Binding, raising=False)
        return script.main

    yield emit
    for module in ("check_on_board", "cases", "references", "bundle"):
        sys.modules.pop(module, None)


@pytest.mark.parametrize(
    "kernel",
    [
        "gather T=bf16 J=i32",
        "index_select dim=0 T=f16",
        "index_add dim=-1",
        "scatter_reduce reduce=amax include_self=False",
        "repeat_interleave T=i32",
        "repeat_interleave repeats=3",
        "argmin",
        "rmsnorm T=bf16 U=bf16",
        "add_rmsnorm",
        "masked_softmax T=f16",
    ],
)
def test_its_bundle_passes_the_audit(project, tmp_path, kernel):
    assert project(*kernel.split())(["-o", str(tmp_path / "results")]) == 0
    verdict = json.loads(command("audit", tmp_path / "results", "--replay", "--json"))
    assert verdict["ok"] and verdict["counts"]["visits"] == 2 * 2 * 6


@pytest.mark.parametrize(
    "kernel", ["argmin dim=1", "layernorm", "swiglu", "rope", "rope_interleaved", "route_top2"]
)
def test_the_default_cases_reach_each_way_of_launching(project, tmp_path, capsys, kernel):
    assert project(*kernel.split())([]) == 0
    cases = json.loads((tmp_path / "kernel.json").read_text())["cases"]
    printed = capsys.readouterr().out
    assert len(cases) >= 3 and all(f"{case}: agrees" in printed for case in cases)
    assert any("=0" in case for case in cases)


def test_a_users_kernel_is_timed_against_the_users_function(project, tmp_path, capsys):
    (tmp_path / "mine").mkdir()
    source, reference = tmp_path / "mine" / "shift.tile", tmp_path / "mine" / "shift.py"
    source.write_text(
        "def shift(x: f32[R, N], y: Out[f32[R, N]], top: Out[i64[R]], by: f32):\n"
        "    y[...] = x + by\n    top[...] = argmax(x, axis=1)\n"
    )
    reference.write_text("def shift(x, by):\n    return x + by, x.argmax(1)\n")
    main, case = project(source), ["--case", "R=3,N=5,by=0.5"]
    assert main([*case, "-o", str(tmp_path / "alone")]) == 0
    assert "--torch FILE.py:FUNCTION" in capsys.readouterr().out
    assert main([*case, "--torch", f"{reference}:shift", "-o", str(tmp_path / "both")]) == 0
    for folder, visits in [("alone", 3), ("both", 12)]:
        verdict = json.loads(command("audit", tmp_path / folder, "--replay", "--json"))
        assert verdict["ok"] and verdict["counts"]["visits"] == visits


@pytest.mark.parametrize(
    "phrase, spoil",
    [
        ("wrong in 1 elements", lambda y: y[-1:].add_(1e-3)),
        ("wrote outside", lambda y: y.as_strided([1], [1], y.storage_offset() + len(y)).zero_()),
    ],
)
def test_a_wrong_kernel_is_never_timed(project, tmp_path, capsys, phrase, spoil):
    assert project("take", spoil=spoil)(["-o", str(tmp_path / "results")]) == 1
    assert phrase in capsys.readouterr().err and not (tmp_path / "results").exists()


def test_a_mean_may_be_an_ulp_off(project, tmp_path, capsys):
    def nudge(y):
        y.copy_(y.nextafter(torch.tensor(9.0)))

    main = project("scatter_reduce", "reduce=mean", spoil=nudge)
    assert main(["-o", str(tmp_path / "results")]) == 0
    assert "within 1e-5 * (1 + |y|)" in capsys.readouterr().out
    verdict = json.loads(command("audit", tmp_path / "results", "--replay", "--json"))
    assert verdict["ok"] and verdict["counts"]["interpreted"] == 0
    assert sum("the maths of the 910B" in line for line in verdict["not_verified"]) == 2


def test_only_what_an_index_picks_counts_as_moved(project, tmp_path):
    assert project("take")(["--case", "A=100000,K=3", "-o", str(tmp_path / "results")]) == 0
    (case,) = json.loads((tmp_path / "results" / "experiment.json").read_text())["cases"]
    assert [tensor["touched"] for tensor in case["tensors"]] == [3, 3, 3]


def test_mistakes_in_a_case(project, capsys):
    main = project("take")
    for case, phrase in [("A=3", "lacks the dim K"), ("B=3", "A, K"), ("A=x,K=1", "a number")]:
        assert main(["--case", case]) == 1 and phrase in capsys.readouterr().err
