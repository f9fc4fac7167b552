"""The benchmark's generated job, with fewer ranks and records."""

import numpy as np
import pytest

import many_ranks
from recordings import compare, own, records, unpack
from warm import DYNAMO, warm_python

RANKS = 96
SIZE = 0.5  # Megabytes, in which the report has room for a few ranks.


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    return folder, many_ranks.generate(folder, RANKS, 2, 2, warm_python(DYNAMO))


def test_each_rank_has_its_own_values_and_all_reduce_adds_them_up(job):
    ranks = [records(job[0] / "target", rank=rank) for rank in range(RANKS)]
    names = [name for name in ranks[0] if name.startswith("Distributed.")]
    sizes = set()
    for name in names:
        sent = [unpack(own(rank[name]["input_args"][0])["sketch"]) for rank in ranks]
        for number, rank in enumerate(ranks):
            group = own(rank[name])["collective"]["group"]
            total = sum(sent[member] for member in group)
            received = unpack(own(rank[name]["output"][0])["sketch"])
            assert number in group
            assert len({sent[member].tobytes() for member in group}) == len(group)
            assert np.linalg.norm(received - total) < 1e-5 * np.linalg.norm(total)
            sizes.add(len(group))
    assert sizes == {2, RANKS // 2}


@pytest.fixture(scope="module")
def answer(job):
    folder = job[0]
    return compare(folder / "target", folder / "golden", folder / "output", "--report-size", SIZE)


def test_the_planted_rank_is_found_alone(job, answer):
    fault, summary = job[1], answer.summary
    assert [(found["rank"], found["name"]) for found in summary["findings"]] == [fault]
    many_ranks.check(summary, RANKS, fault)
    with pytest.raises(SystemExit):
        many_ranks.check(summary, RANKS, fault._replace(rank=0))


def test_the_report_has_the_planted_rank_in_full_and_stays_in_its_size(job, answer, open_report):
    fault = job[1]
    assert (answer.folder / "report.html").stat().st_size <= SIZE * 1e6
    assert "--report-size" in answer.out
    report = open_report(answer.folder, f"view=model&step=0&rank={fault.rank}")
    report.select(fault.name)
    assert "FusedSilu.apply(gate, self)" in report.section("Stack").text_content()
    assert "float32" in report.record.text_content()

    # The nearest ranks would fit, but only every other one of the sound ranks was kept.
    for distance, is_there in ((1, True), (2, False), (3, True)):
        report.choose("Rank", fault.rank - distance)
        assert bool(report.lines()) == is_there
