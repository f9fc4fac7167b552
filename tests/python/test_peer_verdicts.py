"""The verdicts on what the released msprobe records by default, alone and beside our recordings."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from recordings import compare
from warm import PEER, warm_python_for

PROGRAM = Path(__file__).with_name("peer_runs.py")
PAIRS = [("msprobe", "msprobe"), ("msprobe", "tensorprobe"), ("tensorprobe", "msprobe")]
pytestmark = pytest.mark.skipif(not PEER.exists(), reason="run `make test` once")


@pytest.fixture(scope="module", params=["L0", "L1", "mix"])
def runs(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / request.param
    for tool in ("msprobe", "tensorprobe"):
        command = [warm_python_for(tool), PROGRAM, tool, request.param, folder / tool]
        subprocess.run(command, check=True)
    return folder


def answers(runs, name):
    for target, golden in PAIRS:
        yield compare(runs / target / name, runs / golden / name.split("-")[0], runs / "out")


def edited(source, path, change):
    shutil.copytree(source / "step0", path / "step0")
    dump = json.loads((path / "step0/rank0/dump.json").read_text())
    dump["data"] = change(dump["data"])
    (path / "step0/rank0/dump.json").write_text(json.dumps(dump))
    return path


@pytest.mark.parametrize("model", ["attention", "convolution"])
@pytest.mark.parametrize("variant", ["", "-bfloat16"])
def test_three_sound_steps_of_training(runs, model, variant):
    for answer, tools in zip(answers(runs, model + variant), PAIRS, strict=True):
        assert answer.status == 0, answer.out + answer.err
        assert ("record an optimizer differently" in answer.out) == ("tensorprobe" in tools)


@pytest.mark.parametrize(("fault", "line"), [("frozen", "self.value(x)"), ("detached", "")])
def test_a_missing_gradient(runs, fault, line):
    for answer in answers(runs, f"attention-{fault}"):
        assert answer.cause["kind"] == "missing_gradient"
        assert "in the golden run" in answer.cause["message"]
        assert len(answer.summary["findings"]) == 1
        assert line in answer.out


@pytest.mark.parametrize(("fault", "call"), [("product", "Tensor.__mul__"), ("root", "Torch.sqrt")])
def test_another_call(runs, fault, call):
    for answer in answers(runs, f"attention-{fault}"):
        assert answer.cause["name"].startswith("Module.norm" if runs.name == "L0" else call)
        assert len(answer.summary["findings"]) == 1


def test_another_argument(runs):
    for answer in answers(runs, "convolution-epsilon"):
        ending = "%." if runs.name == "L0" else "is 0.5 in the target and 1e-05 in the golden run."
        assert answer.cause["message"].endswith(ending)
        assert ";" not in answer.cause["message"]


def test_a_missing_backward_pass_is_named(runs):
    for answer, (target, _) in zip(answers(runs, "attention-forward"), PAIRS, strict=True):
        may_be_cut = target == "msprobe"
        assert answer.verdict == ("inconclusive" if may_be_cut else "within_noise")
        assert "no backward pass" in str(answer.summary["problems" if may_be_cut else "notes"])


def test_a_dump_that_ends_early_is_no_pass(runs, tmp_path):
    source = runs / "msprobe/attention-forward"
    short = edited(source, tmp_path / "short", lambda data: dict(list(data.items())[:2]))
    for tool in ("msprobe", "tensorprobe"):
        answer = compare(short, runs / tool / "attention-forward", tmp_path / "out")
        assert answer.verdict == "inconclusive"
        assert "ends at" in answer.summary["problems"][0]


@pytest.mark.parametrize("files", [["construct.json"], ["construct.json", "stack.json"]])
def test_all_is_compared_without_the_side_files(runs, files, tmp_path):
    golden = runs / "msprobe/attention"
    bare = edited(golden, tmp_path / "bare", dict)
    for name in files:
        (bare / "step0/rank0" / name).unlink()
    answer = compare(bare / "step0", golden / "step0", tmp_path / "out")
    assert answer.status == 0
    assert not [row["NPU Name"] for row in answer.rows if row["Result"] == "unmatched"]


def test_rows_that_a_mapping_pairs_are_judged(runs, tmp_path):
    golden = runs / "msprobe/attention/step0"
    names = ["Module.query.Linear.forward.0", "Module.norm.LayerNorm.forward.0"]
    if runs.name == "L1":
        names = ["Functional.linear.0.forward", "Torch.matmul.1.forward"]
    for slot in ("input.0", "output.0"):
        (tmp_path / "rows.yaml").write_text(f"{names[0]}.{slot}: {names[1]}.{slot}")
        answer = compare(golden, golden, tmp_path / "out", "-dm", tmp_path / "rows.yaml")
        assert answer.verdict == "diverged", answer.out
