"""A fault on one of four gloo ranks is blamed on that rank, and on no other.

The answer is the same on one core, and on two nodes of which each has only its own ranks.
"""

import csv
import os
import shutil
import signal

import pytest
import torch

from gloo_ranks import launch_ranks
from nodes import WORKER, deal, run_crew, start_crew, start_torchrun
from parallel_layouts import FAULTY_RANK, FAULTY_STEP, LAYOUTS, blocks
from recordings import COMMAND, compare, record, run

HALVES = [(0, 1), (2, 3)]
COMPARE = ("compare", "target", "golden")


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    return launch_ranks("parallel_layouts.py", tmp_path_factory.mktemp("layouts"))


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    """A large job's ranks are read once, unless a finding is in doubt."""
    monkeypatch.setenv("TENSORPROBE_JOB_IS_LARGE", str(int(request.param == "large")))


def against_golden(dumps, layout, variant):
    return compare(dumps / f"{layout}-{variant}", dumps / f"{layout}-golden", dumps / "out")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rounding_is_no_fault(dumps, size, layout):
    answer = against_golden(dumps, layout, "rounded")
    assert (answer.status, answer.verdict) == (0, "within_noise"), answer.out + answer.err


@pytest.mark.parametrize(
    ("layout", "phase"),
    [(layout, "forward") for layout in LAYOUTS]
    + [(layout, "backward") for layout in LAYOUTS if layout != "early_pipeline"],
)
def test_the_rank_of_birth_is_blamed(dumps, size, layout, phase):
    answer = against_golden(dumps, layout, phase)
    cause = answer.cause
    assert (cause["rank"], cause["step"], cause["phase"]) == (FAULTY_RANK, FAULTY_STEP, phase)
    assert cause["module"].removeprefix("module.") == "1.act"
    assert len(answer.summary["findings"]) == 1, answer.out
    assert len(cause["consequences"]["ranks"]) > 1 or layout == "early_pipeline"  # Its run ends.


def test_a_wrong_reduction_is_one_cause_on_all_ranks(dumps, size):
    answer = against_golden(dumps, "tensor", "reduction")
    assert (answer.cause["kind"], answer.cause["module"]) == ("collective", "0")
    assert "the reduction is" in answer.cause["message"]
    assert answer.cause["repeats"]["ranks"] == [0, 1, 2, 3]
    assert {finding["kind"] for finding in answer.summary["findings"]} == {"collective"}


@pytest.mark.parametrize(("variant", "status"), [("rounded", 2), ("forward", 1)])
def test_a_rank_is_missing(dumps, size, variant, status, tmp_path):
    target = shutil.copytree(dumps / f"ddp-{variant}", tmp_path / "target")
    for folder in target.glob("*/rank3"):
        shutil.rmtree(folder)
    answer = compare(target, dumps / "ddp-golden", tmp_path / "out")
    assert (answer.status, "rank3 is missing" in answer.err) == (status, True)
    assert [finding["rank"] for finding in answer.summary["findings"]] == [2] * (status == 1)


@pytest.mark.parametrize("layout", ["pipeline", "tensor", "ddp"])
def test_one_rank_by_itself(dumps, size, layout):
    paths = [dumps / f"{layout}-{variant}/step0/rank1" for variant in ("rounded", "golden")]
    answer = compare(*paths, dumps / "out")
    assert answer.status == 0, answer.out


def test_one_rank_of_ddp_against_a_single_process(dumps, tmp_path):
    model = blocks()
    torch.manual_seed(0)

    # The ranks average their gradients, so only the forward pass can agree.
    single = record(tmp_path / "single", model, lambda _: model(torch.randn(16, 32)))
    answer = compare(dumps / "ddp-rounded/step0/rank0", single / "step0/rank0", tmp_path / "out")
    assert answer.status == 0, answer.out
    assert answer.summary["coverage"]["golden_only"] == 0


def test_the_files_do_not_depend_on_the_threads(dumps, size, tmp_path):
    runs = (dumps / "pipeline-backward", dumps / "pipeline-golden")
    one_core = ("taskset", "-c", str(min(os.sched_getaffinity(0))), COMMAND)
    assert run("compare", *runs, "-o", tmp_path / "one", program=one_core).returncode == 1
    compare(*runs, tmp_path / "all")
    for name in ("summary.json", "compare_result.csv"):
        assert (tmp_path / "one" / name).read_text() == (tmp_path / "all" / name).read_text()


def dealt(dumps, folder, case, ranks=HALVES):
    golden = dumps / f"{case.split('-')[0]}-golden"
    return deal(folder, ranks, target=dumps / case, golden=golden)


def assert_is_one_process_answer(answer, dumps, case, *flags):
    alone = compare(dumps / case, dumps / f"{case.split('-')[0]}-golden", dumps / "out", *flags)
    assert answer.summary == alone.summary, answer.err
    assert answer.out.split("Details")[0] == alone.out.split("Details")[0]
    assert answer.status == alone.status
    return alone


def tables(nodes):
    return sorted(
        (path for node in nodes for path in node.glob("output/compare_result*.csv")),
        key=lambda path: path.name,
    )


@pytest.mark.parametrize(
    "case",
    [
        "ddp-backward",
        "fsdp-rounded",
        "fsdp-forward",
        "tensor-rounded",
        "tensor-reduction",
        "pipeline-rounded",
        "pipeline-backward",
        "early_pipeline-forward",
    ],
)
def test_two_nodes_reach_the_one_process_answer(dumps, case, tmp_path):
    nodes = dealt(dumps, tmp_path, case)
    alone = assert_is_one_process_answer(run_crew(nodes, *COMPARE), dumps, case)
    lines = [path.read_text().splitlines(keepends=True) for path in tables(nodes)]
    assert [row for table in lines for row in csv.DictReader(table)] == alone.rows


def test_two_torchrun_nodes(dumps, tmp_path):
    nodes = dealt(dumps, tmp_path, "tensor-forward")
    first, second = start_torchrun(nodes, *COMPARE).finish()
    assert_is_one_process_answer(first, dumps, "tensor-forward")
    assert (second.out, (nodes[1] / "output/summary.json").exists()) == ("", False)


def test_a_small_report_fetches_the_rank_of_the_finding(dumps, open_report, tmp_path):
    """The page is written on the first node, and the fault is on the second."""
    answer = run_crew(dealt(dumps, tmp_path, "ddp-forward"), *COMPARE, "--report-size", 0.001)
    assert "lacks the records of 7 of the job's 8 steps and ranks" in " ".join(answer.out.split())
    report = open_report(answer.folder, f"view=model&step={FAULTY_STEP}&rank={FAULTY_RANK}")
    report.select(answer.cause["name"])
    assert "cause" in [line["status"] for line in report.lines()]


def test_workers_share_a_disk_and_one_may_see_nothing(dumps, monkeypatch, tmp_path):
    monkeypatch.setenv("TENSORPROBE_JOB_IS_LARGE", "1")
    shared, empty = dealt(dumps, tmp_path, "pipeline-forward", [range(4), ()])
    flags = ("--noise", dumps / "pipeline-rounded", "--advisor")
    answer = run_crew([shared, empty, shared], *COMPARE, *flags)
    assert_is_one_process_answer(answer, dumps, "pipeline-forward", *flags)
    assert (len(tables([shared])), tables([empty])) == (8, [])
    advice = "advisor_step1_rank2.txt"
    assert (answer.folder / advice).read_text() == (dumps / "out" / advice).read_text()


def test_a_restart_has_moved_the_ranks_to_other_nodes(dumps, tmp_path):
    nodes = dealt(dumps, tmp_path, "ddp-rounded")
    for side in ("target", "golden"):
        (nodes[0] / side / "step1/rank0").rename(nodes[1] / side / "step1/rank0")
    assert_is_one_process_answer(run_crew(nodes, *COMPARE), dumps, "ddp-rounded")


def test_ranks_that_no_worker_sees_are_no_pass(dumps, tmp_path):
    nodes = dealt(dumps, tmp_path, "ddp-rounded", [(0,), (1,)])
    answer = run_crew(nodes, *COMPARE)
    assert (answer.status, answer.verdict) == (2, "inconclusive")
    assert "No worker sees 2 of the job's 4 ranks, such as rank 2" in answer.err
    assert run_crew(nodes, *COMPARE, "--rank", 0, "--rank", 1).status == 0


def test_a_rank_whose_runs_lie_on_two_nodes_is_no_pass(dumps, tmp_path):
    nodes = dealt(dumps, tmp_path, "ddp-rounded")
    (nodes[1] / "golden/step1/rank3").rename(nodes[0] / "golden/step1/rank3")
    answer = run_crew(nodes, *COMPARE)
    assert (answer.status, answer.verdict) == (2, "inconclusive")
    (problem,) = answer.summary["problems"]
    assert "step 1, rank 3: target/step1/rank3 is with worker 1" in problem
    assert "golden/step1/rank3 is with worker 0" in problem


# The kernel ends worker 1 as it writes its first table, which is when step 0 has been settled.
DOOMED = f"""
import os, resource, signal
if os.environ["RANK"] == "1":
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))
{WORKER}
"""


def test_a_lost_worker_is_named_and_the_rerun_goes_on(dumps, tmp_path):
    nodes = dealt(dumps, tmp_path, "ddp-forward")
    first, lost = start_crew(nodes, *COMPARE, program=DOOMED, TENSORPROBE_WORKER_TIMEOUT=2).finish()
    assert abs(lost.status) % 128 == signal.SIGXFSZ
    assert (first.status, first.verdict, first.out) == (2, "inconclusive", "")
    assert "worker 1" in first.err and "Traceback" not in first.err

    again = run_crew(nodes, *COMPARE)
    assert_is_one_process_answer(again, dumps, "ddp-forward")
    assert "reused finished work for 4 of 8 steps and ranks" in again.err
    assert len(tables(nodes)) == 8


def test_a_rerun_does_only_what_has_changed(dumps, tmp_path):
    nodes = dealt(dumps, tmp_path, "ddp-rounded")
    assert "reused" not in run_crew(nodes, *COMPARE).err
    removed, *kept = tables(nodes)
    times, text = [path.stat().st_mtime_ns for path in kept], removed.read_text()
    removed.unlink()
    torn = nodes[1] / "output/finished_work/compare/step0.rank2.files"
    torn.write_bytes(torn.read_bytes()[:-5])
    again = run_crew(nodes, *COMPARE)
    assert_is_one_process_answer(again, dumps, "ddp-rounded")
    assert "reused finished work for 8 of 8" in again.err
    now = [path.stat().st_mtime_ns for path in kept]
    rewritten = [
        path.name for path, *both in zip(kept, times, now, strict=True) if len({*both}) > 1
    ]
    assert (removed.read_text(), rewritten) == (text, ["compare_result_step0_rank2.csv"])

    shutil.rmtree(nodes[1] / "target")
    shutil.rmtree(nodes[0] / "target")
    deal(tmp_path, HALVES, target=dumps / "ddp-forward")
    assert_is_one_process_answer(run_crew(nodes, *COMPARE), dumps, "ddp-forward")
    assert "reused" not in run_crew(nodes, *COMPARE, "--tolerance", "1%").err
