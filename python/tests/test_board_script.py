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

    def emit(name, *settings, spoil=lambda y: None):
        options = [word for setting in settings for word in ("--set", setting)]
        command("compile", name, *options, "--emit", "ascendc", "-o", tmp_path)
        description = json.loads((tmp_path / "kernel.json").read_text())
        bound = {name: value for name, value in description["set"].items() if value}
        scalar = (description["scalar"] or {}).get("parameter")
        bound.pop(scalar, None)
        kernel = tilex.compile(tmp_path / "kernel.tile", description["kernel"], set=bound)
        names = [each["name"] for each in description["tensors"] if each["role"] == "in"]
        names += [scalar] * bool(scalar)
        # The kernel needs the result's length only where a tensor of counts decides it.
        if description["passed_dims"] and not description["scalar"]:
            names.append(f"y_{description['axis']}")

        class Binding:
            def run(*arguments, check=False):
                return kernel(**dict(zip(names, arguments, strict=False)))

            def out(*arguments):
                spoil(kernel(**dict(zip(names, arguments, strict=False)), out=arguments[-1]))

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
    for module in ("check_on_board", "cases", "bundle"):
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
    ],
)
def test_its_bundle_passes_the_audit(project, tmp_path, kernel):
    assert project(*kernel.split())(["-o", str(tmp_path / "results")]) == 0
    verdict = json.loads(command("audit", tmp_path / "results", "--replay", "--json"))
    assert verdict["ok"] and verdict["counts"]["visits"] == 2 * 2 * 6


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
    assert sum("the Div of the 910B" in line for line in verdict["not_verified"]) == 2


def test_only_what_an_index_picks_counts_as_moved(project, tmp_path):
    assert project("take")(["--case", "A=100000,K=3", "-o", str(tmp_path / "results")]) == 0
    (case,) = json.loads((tmp_path / "results" / "experiment.json").read_text())["cases"]
    assert [tensor["touched"] for tensor in case["tensors"]] == [3, 3, 3]


def test_mistakes_in_a_case(project, capsys):
    main = project("take")
    for case, phrase in [("A=3", "lacks the dim K"), ("B=3", "A, K"), ("A=x,K=1", "a number")]:
        assert main(["--case", case]) == 1 and phrase in capsys.readouterr().err
