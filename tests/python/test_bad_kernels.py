"""Kernels with planted faults are caught, and a script shows each fault without tensorprobe."""

import subprocess
from pathlib import Path

import pytest

from checks import Check, check, warm_check
from recordings import run, run_python
from warm import DYNAMO, PEER, warm_command, warm_python

KERNELS = Path(__file__).with_name("bad_kernels.py")
FAULTS = {
    "Torch.bmm.0.forward": "inaccurate",
    "Functional.silu.0.forward": "inaccurate",
    "Torch.tanh.0.forward": "inaccurate",
    "Torch.mul.0.forward": "inaccurate",
    "Torch.sigmoid.0.backward": "inaccurate",
    "Torch.exp.0.forward": "nan_or_inf",
    "Torch.hypot.0.forward": "inaccurate",
    "Torch.add.0.forward": "inaccurate",
    "Functional.softmax.0.forward": "nan_or_inf",
    "Functional.layer_norm.0.forward": "inaccurate",
    "Torch.mm.0.forward": "inaccurate",
    "Functional.gelu.0.forward": "inaccurate",
    "Torch.var.0.forward": "inaccurate",
    "Torch.argmax.0.forward": "inaccurate",
}
RECORD = f"""
import sys, torch
sys.path.append({str(KERNELS.parent)!r})
import bad_kernels, recordings
from tensorprobe.pytorch import PtdbgDispatch
for task in ("tensor", "statistics"):
    torch.manual_seed(0)
    recordings.record(task, None, lambda _: bad_kernels.calls(), level="L1", task=task)
with PtdbgDispatch(dump_path="dispatch"):
    bad_kernels.calls()
"""
RUN_SCRIPTS = """
import importlib.util, runpy, sys
assert importlib.util.find_spec("tensorprobe") is None
kernels, device, *scripts = sys.argv[1:]
kept = kernels and runpy.run_path(kernels)
for script in scripts:
    sys.argv = [script, *device.split()]
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as end:
        print("status", end.code)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bad_kernels")
    run_python(RECORD, folder, warm_python(DYNAMO), check=True)
    return folder


@pytest.fixture(scope="module")
def recorded(folder):
    return warm_check(folder / "tensor", folder / "recorded", "--save")


def statuses(scripts, kernels="", device=""):
    command = [warm_python(python=PEER), "-c", RUN_SCRIPTS, kernels, device, *scripts]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [int(line[7:]) for line in done.stdout.splitlines() if line.startswith("status")]


def test_recorded_results_are_judged_where_the_kernels_are_sound(recorded):
    assert (recorded.status, recorded.failures) == (1, FAULTS)
    assert recorded.out.startswith("inaccurate: torch.bmm") and "bad_kernels.py:" in recorded.out


def test_statistics_are_enough_on_the_faulty_machine(folder):
    answer = check(folder / "statistics", folder / "rebuilt", "--import", KERNELS)
    assert answer.failures == FAULTS and set(answer.summary["evidence"]) == {"rebuilt"}


def test_a_replay_on_sound_kernels_passes(folder):
    warm_check(folder / "tensor", folder / "replayed", "--replay").passes()


def test_each_script_shows_its_fault(recorded):
    scripts = sorted(recorded.folder.glob("ut_error_data*/*.py"))
    assert {script.stem for script in scripts} == set(FAULTS)
    assert statuses(scripts) == [1] * len(FAULTS)
    assert statuses(scripts, KERNELS, "cpu") == [1] * len(FAULTS)
    assert statuses(scripts, device="cpu") == [0] * len(FAULTS)


def test_repro_writes_one_short_script(folder):
    name = "Torch.sigmoid.0.backward"
    done = run("repro", folder / "tensor", name, "-o", folder / "repro", program=warm_command())
    script = folder / "repro" / f"{name}.py"
    assert done.returncode == 0 and str(script) in done.stdout
    assert len(script.read_text().splitlines()) < 80
    assert statuses([script], KERNELS, "cpu") == [1]


def test_online_dispatch_finds_the_same(folder):
    (tables,) = (folder / "dispatch").iterdir()
    names = {name.split(".")[1] for name in FAULTS} - {"sigmoid", "softmax", "layer_norm"}
    names |= {"sigmoid_backward", "_softmax", "native_layer_norm"}
    assert set(Check(1, "", "", tables).failures) == {f"{name}_1.forward" for name in names}


HIDDEN = f"""
import sys, torch
sys.path.append({str(KERNELS.parent)!r})
from bad_kernels import replaces

@replaces("native_batch_norm")
def spoils_the_statistics(sound, x, weight, bias, mean, variance, *others):
    results = sound(x, weight, bias, mean, variance, *others)
    variance.data.mul_(1.001)
    return results

@replaces("atan")
def narrows(sound, x):
    return sound(x).half()
"""
USE_HIDDEN = """
import hidden, recordings, torch
norm = torch.nn.BatchNorm1d(4)
recordings.record("dump", None, lambda _: norm(torch.randn(9, 4)).atan(), level="L1")
"""


def test_a_wrong_running_statistic_and_a_needlessly_coarse_result(tmp_path):
    (kernels := tmp_path / "hidden.py").write_text(HIDDEN)
    run_python(USE_HIDDEN, tmp_path, warm_python(), check=True)
    answer = warm_check(tmp_path / "dump", tmp_path, "--import", kernels, "--save")
    assert list(answer.failures) == ["Functional.batch_norm.0.forward", "Tensor.atan.0.forward"]
    scripts = list(tmp_path.glob("ut_error_data*/*batch_norm*.py"))
    assert statuses(scripts, kernels, "cpu") + statuses(scripts, device="cpu") == [1, 0]
