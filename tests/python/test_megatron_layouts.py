"""A hand-sharded GPT in Megatron's manner, as we record it and as msprobe does."""

import json
import subprocess
from pathlib import Path

import pytest

from megatron_layouts import FAULTY_LAYER
from recordings import compare, run
from warm import DYNAMO, warm_python

LAYER = f"decoder.layers.{FAULTY_LAYER}.mlp"
SOUND = ["tp2", "tp2-hints", "tp2-sequence-hints", "pp2-vpp2-micro2", "tp2-dp2-hints-bf16"]
FAULTS = {
    "tp2-forward1": ("activation", 1),
    "tp2-hints-backward0": ("activation", 0),
    "tp2-hints-weight1": ("linear_fc1", 1),
    "tp2-pp2-micro2-hints-forward3": ("activation", 3),
}
UNREDUCED = {"tp2-alone1": ("linear_fc1", "backward"), "tp2-alone2": ("linear_fc2", "forward")}


def record(python, tool, folder, cases):
    command = [python, Path(__file__).with_name("megatron_layouts.py"), tool, folder, *cases]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    cases = ["one", "plain", "plain-tensors", "tp2-dp2-tensors", "tp2-tensors-weight0"]
    folder = tmp_path_factory.mktemp("megatron")
    return record(warm_python(DYNAMO), "tensorprobe", folder, [*cases, *SOUND, *FAULTS, *UNREDUCED])


@pytest.fixture(scope="module")
def peer_dumps(root, tmp_path_factory):
    cases = ["one-tensors", "tp2-tensors-forward1", "tp2-pp2-vpp2-micro2-tensors"]
    folder = tmp_path_factory.mktemp("megatron_peer")
    return record(root / ".venv-peer/bin/python", "msprobe", folder, cases)


def against(dumps, target, golden, *flags):
    return compare(dumps / target, dumps / golden, dumps / "out", "--report-size", "0", *flags)


def passes(answer):
    assert (answer.status, answer.verdict) == (0, "within_noise"), answer.out + answer.err
    return answer.summary["evidence"]


@pytest.mark.parametrize("golden", ["one", "plain"])
@pytest.mark.parametrize("case", SOUND)
def test_a_sound_job_is_within_noise(dumps, case, golden):
    evidence = passes(against(dumps, case, golden))
    assert evidence["unchecked"] < 0.2 * (evidence["sketches"] + evidence["statistics"])


def test_hints_give_sketches_in_place_of_statistics(dumps):
    without, hinted = (passes(against(dumps, case, "one")) for case in ("tp2", "tp2-hints"))
    assert hinted["statistics"] < 0.2 * without["statistics"]


def test_updates_that_cannot_be_judged_are_named(dumps):
    without, hinted = (against(dumps, case, "one").summary for case in ("tp2", "tp2-hints"))
    assert "could not be judged" in " ".join(without["notes"])
    assert "could not be judged" not in " ".join(hinted["notes"])


def test_one_layout_against_another(dumps):
    passes(against(dumps, "tp2-sequence-hints", "pp2-vpp2-micro2"))
    passes(against(dumps, "tp2-dp2-hints-bf16", "tp2-hints"))


@pytest.mark.parametrize("golden", ["one", "plain"])
@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_is_located_with_its_rank(dumps, case, golden):
    answer = against(dumps, case, golden)
    module, rank = FAULTS[case]
    assert (answer.cause["module"], answer.cause["rank"]) == (f"{LAYER}.{module}", rank), answer.out
    assert len(answer.summary["findings"]) == 1, answer.out


@pytest.mark.parametrize("case", UNREDUCED)
def test_a_missing_reduction_is_found_where_the_addends_are_made(dumps, case):
    answer = against(dumps, case, "plain")
    module, phase = UNREDUCED[case]
    place = (answer.cause["kind"], answer.cause["module"], answer.cause["phase"])
    assert place == ("collective", f"{LAYER}.{module}", phase), answer.out


def test_whole_tensors_need_no_hints(dumps):
    evidence = passes(against(dumps, "tp2-dp2-tensors", "plain-tensors"))
    assert evidence["statistics"] < 0.02 * evidence["sketches"]
    cause = against(dumps, "tp2-tensors-weight0", "plain-tensors").cause
    assert (cause["kind"], cause["module"], cause["rank"]) == ("weights", f"{LAYER}.linear_fc1", 0)


def test_msprobes_tensors_with_its_flags(peer_dumps, tmp_path):
    target, golden = peer_dumps / "tp2-pp2-vpp2-micro2-tensors", peer_dumps / "one-tensors"
    flags = "--rank_size 4 1 --tp 2 1 --pp 2 1 --vpp 2 1 --order tp-cp-ep-dp-pp".split()
    done = run("graph_visualize", "-tp", target, "-gp", golden, "-o", tmp_path, *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["verdict"], summary["coverage"]["golden_only"]) == ("within_noise", 0)
    assert summary["evidence"]["statistics"] < 0.02 * summary["evidence"]["sketches"]

    cause = against(peer_dumps, "tp2-tensors-forward1", "one-tensors", "--tp", "2", "1").cause
    assert (cause["module"], cause["rank"]) == (f"{LAYER}.activation", 1)


@pytest.mark.parametrize(
    ("merge", "status", "words"),
    [
        ({"npu": {"rank_size": 2, "tp": 2, "pp": 1}, "bench": {"rank_size": 1}}, 1, ""),
        ({"npu": {"tpp": 2}}, 2, 'unknown key "tpp"'),
        ({"npu": {"tp": "two"}}, 2, "compare.json"),
        ({"npu": {"tp": 2}, "gpu": {}}, 2, "parallel_merge"),
        ([2], 2, "parallel_merge"),
    ],
)
def test_the_sizes_in_compare_json(peer_dumps, tmp_path, merge, status, words):
    paths = [str(peer_dumps / name) for name in ("tp2-tensors-forward1", "one-tensors")]
    settings = {"npu_path": paths[0], "bench_path": paths[1], "parallel_merge": merge}
    (tmp_path / "compare.json").write_text(json.dumps(settings))
    done = run("graph", "-i", tmp_path / "compare.json", "-o", tmp_path)
    assert (done.returncode, words in done.stderr) == (status, True), done.stderr
