"""The benchmark's generated job, with a few ranks."""

import numpy as np
import pytest

import many_ranks
from recordings import compare, own, records, unpack
from warm import DYNAMO, warm_python

RANKS = 12


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    return folder, many_ranks.generate(folder, RANKS, 2, 2, warm_python(DYNAMO))


@pytest.mark.parametrize("side", ["target", "golden"])
def test_each_rank_has_its_own_values_and_all_reduce_adds_them_up(job, side):
    ranks = [records(job[0] / side, rank=rank) for rank in range(RANKS)]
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


def test_the_planted_rank_is_found_alone(job):
    folder, fault = job
    summary = compare(folder / "target", folder / "golden", folder / "output").summary
    assert [(found["rank"], found["name"]) for found in summary["findings"]] == [fault]
    many_ranks.check(summary, RANKS, fault)
    with pytest.raises(SystemExit):
        many_ranks.check(summary, RANKS, fault._replace(rank=0))
