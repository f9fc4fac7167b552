"""`tensorprobe find-nan` on several ranks, and on several machines."""

import json
import random
import shutil

import pytest

from gloo_ranks import launch_ranks
from nan_searches import as_msprobe, assert_clean, only_finding, place, search
from nodes import assert_same_answer, deal, run_crew, start_torchrun
from recordings import Answer, run


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    return launch_ranks("nan_ranks.py", tmp_path_factory.mktemp("nan_ranks"))


@pytest.mark.parametrize(
    ("name", "collectives"),
    [("ddp", 6), ("fsdp", 0), ("pipeline", 0), ("many_collectives", 64), ("lopsided", 2)],
)
def test_healthy_ranks(ranks, name, collectives):
    answer = search(ranks / name)
    assert_clean(answer)
    evidence = answer.summary["evidence"]
    assert evidence["collectives"] >= collectives and evidence["unchecked_collectives"] == 0


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ddp_forward", (2, 1, "module.2", "forward")),
        ("ddp_forward_L0", (2, 1, "module.2", "forward")),
        ("ddp_backward", (2, 1, "module.2", "backward")),
        ("ddp_backward_L1", (2, 1, "module.2", "backward")),
        ("fsdp_backward", (2, 1, "2", "backward")),
        ("tensor_parallel", (1, 0, "0.2", "forward")),
        ("tensor_parallel_L0", (1, 0, "0.2", "forward")),
        ("pipeline_forward", (0, 0, "2", "forward")),
        ("pipeline_forward_L0", (1, 0, "2", "forward")),
        ("pipeline_backward", (2, 0, "2", "backward")),
        ("shifted_pipeline", (0, 1, "2", "forward")),
    ],
)
def test_the_rank_of_birth(ranks, name, expected):
    answer = search(ranks / name)
    assert place(answer, "rank", "step", "module", "phase") == expected
    assert only_finding(answer)["also_ranks"] == []


@pytest.mark.parametrize(
    "name",
    [
        "all_gather",
        "gather",
        "scatter",
        "all_to_all",
        "reduce_scatter",
        "all_gather_single",
        "subgroup",
    ],
)
def test_the_way_leads_through_a_collective(ranks, name):
    found = only_finding(search(ranks / name))
    assert (found["name"], found["rank"]) == ("Tensor.log.0.forward", 2)
    assert (found["reaches"], found["way"][-1]["rank"]) == ("loss", 0)


@pytest.mark.parametrize("name", ["overwritten_sum", "overwritten_broadcast"])
def test_a_wrong_delivery(ranks, name):
    assert place(search(ranks / name), "kind", "rank", "step") == ("collective", 1, 1)


def test_a_sum_that_overflows_between_ranks(ranks):
    found = only_finding(search(ranks / "overflowing_sum"))
    assert (found["kind"], found["also_ranks"]) == ("collective", [1, 2])


def test_ranks_without_groups(ranks, tmp_path):
    dump = as_msprobe(shutil.copytree(ranks / "tensor_parallel", tmp_path / "dump"))
    assert place(search(dump), "rank", "module") == (1, "0.2")


def test_a_missing_rank(ranks, tmp_path):
    def without_last(name):
        ignore = shutil.ignore_patterns("rank2")
        return search(shutil.copytree(ranks / name, tmp_path / name, ignore=ignore))

    healthy = without_last("ddp")
    assert (healthy.status, healthy.verdict) == (2, "inconclusive")
    assert "rank 2 is not recorded" in healthy.err
    found = without_last("ddp_forward").summary["findings"][0]
    assert found["kind"] == "unrecorded" and "from rank 2" in found["message"]
    assert_clean(search(ranks / "ddp/step0/rank1", tmp_path / "alone"))


def search_in(folder, *arguments):
    done = run("find-nan", *(arguments or ["dump"]), cwd=folder)
    return Answer(done.returncode, done.stdout, done.stderr, folder / "output")


@pytest.mark.parametrize(
    "name",
    [
        "ddp_backward",
        "ddp_forward_L0",
        "fsdp_backward",
        "tensor_parallel_L0",
        "pipeline_backward",
        "shifted_pipeline",
        "many_collectives",
        "overwritten_sum",
        "overflowing_sum",
        "subgroup",
    ],
)
def test_nodes_reach_the_answer_of_one_process(ranks, tmp_path, name):
    order = random.Random(name).sample(range(3), 3)
    whole, *nodes = deal(tmp_path, [order, order[:1], order[1:]], dump=ranks / name)
    assert_same_answer(run_crew(nodes, "find-nan", "dump"), search_in(whole))


def test_two_torchrun_nodes(ranks, tmp_path):
    whole, *nodes = deal(tmp_path, [range(3), [0], [1, 2]], dump=ranks / "tensor_parallel")
    first, second = start_torchrun(nodes, "find-nan", "dump").finish()
    assert_same_answer(first, search_in(whole))
    assert place(first, "rank") == (1,)
    assert (second.status, second.out) == (1, "")
    assert "Not a crash: tensorprobe has ended with status 1" in first.err


def test_ranks_that_change_their_nodes_or_are_missing(ranks, tmp_path):
    whole, *nodes = deal(tmp_path, [[0, 2], [0], [2]], dump=ranks / "ddp_backward")
    (nodes[1] / "dump/step1/rank2").rename(nodes[0] / "dump/step1/rank2")
    shared = run_crew(nodes, "find-nan", "dump")
    assert_same_answer(shared, search_in(whole))
    assert "rank 1 is not recorded" in shared.err


def test_the_leader_gets_the_files_of_a_finding_on_another_node(ranks, tmp_path, open_report):
    whole, *nodes = deal(tmp_path, [range(3), [0, 1], [2]], dump=ranks / "ddp_backward")
    answers = run_crew(nodes, "find-nan", "-i", "dump"), search_in(whole, "-i", "dump")
    shared, alone = (next(one.folder.glob("anomaly_analyze_*")).read_text() for one in answers)
    assert shared == alone
    assert [path.name for path in (nodes[1] / "output").iterdir()] == ["finished_work"]
    text = open_report(answers[0].folder).page.inner_text("body")
    assert "Tensor.sqrt" in text
    assert "This report shows 2 of those 6 steps and ranks, from the files of worker 1" in text


def test_a_crowd_of_senders(ranks, tmp_path):
    """All but rank 0 are copies of the rank where the NaN is born."""
    count = 40
    for rank in range(count):
        folder = tmp_path / f"dump/step0/rank{rank}"
        shutil.copytree(ranks / f"tensor_parallel/step0/rank{min(rank, 1)}", folder)
        stored = json.loads((folder / "dump.json").read_text())
        for entry in stored["data"].values():
            if "collective" in entry["tensorprobe"]:
                entry["tensorprobe"]["collective"]["group"] = list(range(count))
        (folder / "dump.json").write_text(json.dumps(stored))
    found, among_three = (
        only_finding(search(dump)) for dump in (tmp_path / "dump", ranks / "tensor_parallel")
    )
    assert found == among_three | {"also_ranks": list(range(2, count))}
