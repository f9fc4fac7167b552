"""A model under PyTorch's kinds of parallelism, against a single process and against each other."""

import json
import shutil
import statistics
import subprocess
from pathlib import Path

import pytest

from other_layouts import FAULTY_LAYER
from recordings import compare, run
from warm import DYNAMO, warm_python

SOUND = [
    *(f"{layout}-sound" for layout in ("tensor", "pipeline", "fsdp", "ddp")),
    *(f"{layout}-bf16" for layout in ("tensor", "fsdp")),
    "interleaved-sound",
    "renamed-sound",
    "placeholders-sound",
    "fsdp_same_data-sound",
    "fsdp_accumulated-sound",
]
# For each case: the kind, the module in the faulty layer, the phase and the rank.
FAULTS = {
    "tensor-forward1": ("operator", "act", "forward", 1),
    "tensor-noise0": ("operator", "act", "forward", 0),
    "tensor-weight1": ("weights", "up", "forward", 1),
    "tensor-eps1": ("argument", "norm2", "forward", 1),
    "tensor-call1": ("different_calls", "act", "forward", 1),
    "tensor-nan1": ("nan_or_inf", "act", "forward", 1),
    "pipeline-forward1": ("operator", "act", "forward", 1),
    "interleaved-backward0": ("operator", "act", "backward", 0),
    "fsdp-noise1": ("operator", "act", "forward", 1),
    "fsdp-backward1": ("operator", "act", "backward", 1),
    "fsdp-weight1": ("weights", "up", "forward", 1),
    "fsdp-bf16forward1": ("operator", "act", "forward", 1),
    "vocabulary-forward0": ("operator", "act", "forward", 0),
}
LEVELS = [
    f"{layout}-sound-{level}" for layout in ("tensor", "fsdp", "pipeline") for level in ("L0", "L1")
] + ["placeholders-sound-L0"]
ROUTED = ["routed", "routed-L0"]


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("other_layouts")
    jobs = {
        1: ["single-sound", "accumulated-sound", "single-sound-L0", "single-sound-L1"],
        2: [*SOUND, *FAULTS, *LEVELS, "unreduced-sound", "ddp-rate1", "fsdp-idle1"],
        4: ["two_axes-sound", "two_axes-forward3"],
    }
    for ranks, layout in [(1, "single"), (2, "ddp")]:
        jobs[ranks] += [f"{layout}-{variant}" for variant in ROUTED]
    program = [warm_python(DYNAMO), Path(__file__).with_name("other_layouts.py"), folder]
    for ranks, cases in jobs.items():
        done = subprocess.run([*program, str(ranks), *cases], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        (folder / "store").unlink(missing_ok=True)
    return folder


def against(dumps, target, golden="single-sound", *flags):
    return compare(dumps / target, dumps / golden, dumps / "out", "--report-size", "0", *flags)


def assert_passes(answer):
    assert (answer.status, answer.verdict) == (0, "within_noise"), answer.out + answer.err
    coverage, evidence = answer.summary["coverage"], answer.summary["evidence"]
    assert min(coverage["golden_only"], coverage["target_only"]) < 0.1 * coverage["compared"]
    assert evidence["unchecked"] < 0.1 * evidence["sketches"]


@pytest.mark.parametrize("case", [*SOUND, "two_axes-sound"])
def test_a_sound_job_is_within_noise_of_one_process(dumps, case):
    assert_passes(against(dumps, case))


@pytest.mark.parametrize("case", LEVELS)
def test_the_other_levels_do_as_well(dumps, case):
    assert_passes(against(dumps, case, f"single-sound-{case[-2:]}"))


@pytest.mark.parametrize(
    ("target", "golden"),
    [
        ("single", "tensor"),
        ("single", "fsdp"),
        ("tensor", "pipeline"),
        ("fsdp", "tensor"),
        ("interleaved", "pipeline"),
        ("ddp", "fsdp"),
        ("fsdp", "accumulated"),
        ("two_axes", "tensor"),
        ("two_axes", "renamed"),
    ],
)
def test_one_layout_against_another(dumps, target, golden):
    assert_passes(against(dumps, f"{target}-sound", f"{golden}-sound"))


def test_like_microbatches_are_compared_by_sketches(dumps):
    answer = against(dumps, "pipeline-sound", "accumulated-sound")
    assert_passes(answer)
    assert answer.summary["evidence"]["statistics"] == 0


@pytest.mark.parametrize("variant", ROUTED)
def test_each_share_of_the_batch_routes_its_own_tokens(dumps, variant):
    answer = against(dumps, f"ddp-{variant}", f"single-{variant}")
    assert (answer.status, answer.verdict) == (0, "within_noise"), answer.out


def test_limits_do_not_grow_where_only_statistics_are_compared(dumps):
    rows = [row for row in against(dumps, "fsdp-bf16").rows if row["Evidence"] == "statistics"]
    assert statistics.median(float(row["Allowed Error"]) for row in rows) < 0.05


def test_accumulation_against_the_whole_batch(dumps):
    assert_passes(against(dumps, "accumulated-sound", "single-sound", "--rank_size", "1", "1"))


@pytest.mark.parametrize("case", [*FAULTS, "two_axes-forward3"])
def test_a_fault_in_one_shard_is_located_with_its_rank(dumps, case):
    kind, module, phase, rank = FAULTS.get(case, ("operator", "act", "forward", 3))
    answer = against(dumps, case)
    cause = answer.cause
    place = (cause["kind"], cause["module"], cause["phase"], cause["rank"], cause["step"])
    assert place == (kind, f"layers.{FAULTY_LAYER}.{module}", phase, rank, 0), answer.out
    assert len(answer.summary["findings"]) == 1, answer.out
    recorded = json.loads((dumps / case / f"step0/rank{rank}/dump.json").read_text())
    assert cause["name"] in recorded["data"]


def test_a_missing_reduction_is_named(dumps):
    cause = against(dumps, "unreduced-sound").cause
    assert cause["kind"] == "collective"
    assert "different gradients" in cause["message"]


def test_one_rank_with_another_learning_rate(dumps):
    cause = against(dumps, "ddp-rate1").cause
    assert (cause["kind"], cause["rank"]) == ("optimizer", 1)


def test_one_rank_that_skips_its_update(dumps):
    cause = against(dumps, "fsdp-idle1").cause
    assert (cause["kind"], cause["rank"], cause["step"]) == ("optimizer", 1, 0)


@pytest.mark.parametrize("damage", ["rank1", "rank1/dump.json"])
def test_a_job_that_lacks_a_rank_is_no_pass(dumps, tmp_path, damage):
    target = shutil.copytree(dumps / "two_axes-sound", tmp_path / "target")
    for path in target.glob(f"*/{damage}"):
        shutil.rmtree(path) if path.is_dir() else path.write_text("{")
    answer = against(dumps, target)
    assert (answer.status, answer.verdict) == (2, "inconclusive")
    assert "rank1" in answer.err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--rank_size 4 1", "rank2 is missing"),
        ("--rank_size 1 1", "it has 2 ranks"),
        ("--tp 3", "do not divide"),
        ("--rank_size 2 --pp 4", "not a multiple"),
        ("--tp 2 --order tp-xx", "--order tp-xx"),
        ("--tp 0", "--tp"),
        ("--tp 2 --rank 0", "--rank"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(dumps, flags, words):
    answer = against(dumps, "tensor-sound", "single-sound", *flags.split())
    assert (answer.status, words in answer.err) == (2, True), answer.err


def test_the_report_has_one_tree_for_all_stages(dumps, open_report, tmp_path):
    answer = compare(dumps / "pipeline-forward1", dumps / "single-sound", tmp_path)
    assert "--rank" not in answer.summary["next"]
    assert answer.summary["coverage"]["compared"] > 0
    assert " on rank 1" in open_report(tmp_path).page.locator("body").inner_text()
    report = open_report(tmp_path, "view=model")
    assert report.page.get_by_role("combobox", name="Rank").count() == 0
    for name, rank in [
        ("Functional.embedding.0.forward", 0),
        ("Functional.cross_entropy.0.forward", 1),
    ]:
        report.select(name)
        assert f"rank {rank}, as 4 shards" in report.section("Inputs").inner_text()


def test_one_run_as_one_tree(dumps, open_report, tmp_path):
    done = run("report", dumps / "tensor-nan1", "--merge", "-o", tmp_path)
    assert done.returncode == 0, done.stderr
    report = open_report(tmp_path, "view=model")
    assert report.heading() == "Function.Activation.2.forward"
    assert "ranks 0, 1, as 2 shards" in report.section("Inputs").inner_text()
