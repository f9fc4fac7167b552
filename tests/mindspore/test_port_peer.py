"""The released msprobe's MindSpore dumps, and ours, compare with each other."""

import csv
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

import tensorprobe
from port_runs import START, example
from recordings import compare

ROOT = Path(__file__).resolve().parents[2]
PEER = ROOT / ".venv-peer/bin"
FIXTURES = Path(os.environ.get("MSPROBE_FIXTURES", ROOT.parent / "shared/fixtures/msprobe"))
needs_peer = pytest.mark.skipif(not (PEER / "msprobe").exists(), reason="run `make test` once")


def by_msprobe(folder, task, *runs):
    example("original", task=task, steps=1)
    shutil.copy(START, folder)
    program = Path(__file__).with_name("ms_peer_runs.py")
    subprocess.run([PEER / "python", program, folder / "peer", task, "mix", *runs], check=True)
    return [folder / "peer" / name for name in runs]


def assert_answer(first, second, module):
    for sides in ((first, second), (second, first)):
        answer = tensorprobe.compare(*sides)
        assert answer.verdict == ("diverged" if module else "within_noise"), answer
        assert [cause["module"] for cause in answer.findings[:1]] == [module] * bool(module)


@needs_peer
@pytest.mark.parametrize("task", ["statistics", "tensor"])
def test_msprobes_mindspore_dumps_against_ours(task, tmp_path):
    sound, faulty = by_msprobe(tmp_path, task, "port", "epsilon")
    for name in ("port", "original"):
        ours = example(name, task=task, steps=1)
        assert_answer(sound, ours, None)
        assert_answer(faulty, ours, "blocks.0.norm1")
    assert_answer(sound, example("gelu", task=task, steps=1), "blocks.0.mlp.1")
    answer = compare(sound, example("port", task=task, steps=1), tmp_path / "out")
    assert answer.summary["evidence"]["tensors" if task == "tensor" else task] > 400

    if task == "statistics":
        (tmp_path / "torch").mkdir()
        (source,) = by_msprobe(tmp_path / "torch", task, "original")
        assert_answer(sound, source, None)
        assert_answer(faulty, source, "blocks.0.norm1")
        assert_answer(example("port", steps=1), source, None)


@needs_peer
def test_msprobe_compares_our_mindspore_recordings(tmp_path):
    target, golden = (example(name, "L0", "tensor", steps=1) for name in ("transposed", "port"))
    arguments = ["-tp", target / "step0", "-gp", golden / "step0", "-o", tmp_path]
    subprocess.run([PEER / "msprobe", "compare", *arguments], check=True)
    (table,) = tmp_path.glob("compare_result*.csv")
    with table.open(newline="") as file:
        rows = {row["NPU Name"]: row for row in csv.DictReader(file)}
    given, result = (
        float(rows[f"Cell.blocks.1.attention.proj.Dense.forward.0.{side}.0"]["EucDist"])
        for side in ("input", "output")
    )
    assert given == 0 != result
    assert len(rows) > 150


@pytest.mark.skipif(not FIXTURES.exists(), reason="the fixtures are not here")
def test_the_shortened_dumps_of_msprobes_own_tests(tmp_path):
    sides = (
        FIXTURES / "upstream-mindspore" / name / "dump.json" for name in ("mindspore", "pytorch")
    )
    answer = compare(*sides, tmp_path)
    assert answer.verdict == "within_noise"
    pairs = {row["NPU Name"]: row["Bench Name"] for row in answer.rows}
    assert pairs["Mint.logical_or.0.forward.output.0"] == "Tensor.__or__.0.forward.output.0"
    assert (
        pairs["Primitive.norm.RmsNorm.0.forward.output.0"] == "NPU.npu_rms_norm.0.forward.output.0"
    )
    draft = yaml.safe_load((tmp_path / "draft_mapping.yaml").read_text())
    (guess,) = (golden for target, golden in draft.items() if "ParallelAttention" in target)
    assert guess.endswith("layers.0.self_attention.ParallelAttention")
