"""Two gloo ranks under torchrun, recorded through `tensorprobe run`."""

import os
import sys
from pathlib import Path

import pytest
import torch

from programs import folders
from recordings import compare, own, records, run, unpack


def record_two_ranks(path):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torchrun = [Path(sys.executable).with_name("torchrun"), "--nproc-per-node", 2]
    torchrun += [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    program = Path(__file__).with_name("two_ranks.py")
    done = run("run", "-o", path, "--seed", 1, "--summary_mode", "md5", "--", *torchrun, program)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("tensorprobe:") == 1 and "recorded 4 steps of 2 ranks" in done.stderr
    return path


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    return record_two_ranks(tmp_path_factory.mktemp("ranks") / "dump")


def collectives(dump, step, rank):
    found = records(dump, step, rank)
    return {
        name.split(".", 1)[1].removesuffix(".forward"): found[name]
        for name in found
        if name.startswith("Distributed.")
    }


def test_each_rank_has_its_folders_and_a_second_run_agrees(dump, tmp_path):
    assert folders(dump) == [f"step{step}/rank{rank}" for step in range(4) for rank in (0, 1)]
    answer = compare(record_two_ranks(tmp_path / "again"), dump, tmp_path / "out")
    assert answer.status == 0, answer.out


@pytest.mark.parametrize("rank", [0, 1])
def test_the_users_calls_have_group_peer_and_results(dump, rank):
    found = collectives(dump, 0, rank)
    for name in ("irecv.0", "isend.0"):
        assert own(found[name])["collective"] == {"group": [0, 1], "peer": 1 - rank, "tag": 0}
    assert found["irecv.0"]["output"][0]["Max"] == 2 - rank
    total = found["all_reduce.0"]
    assert own(total)["collective"] == {"group": [0, 1], "reduction": "sum"}
    assert (total["input_args"][0]["Max"], total["output"][0]["Max"]) == (rank + 1, 3)
    assert (
        own(found["broadcast.0"])["collective"]["peer"],
        found["broadcast.0"]["output"][0]["Max"],
    ) == (1, 2)
    user = records(dump, 0, rank)["Tensor.mul_.0.forward"]["input_args"][0]
    assert own(user)["producer"] == "Distributed.all_reduce.0.forward.output.0"


def test_a_result_is_read_before_what_is_chained_to_its_future(dump):
    assert collectives(dump, 0, 0)["reduce.0"]["output"][0]["Max"] == 3


def test_a_subgroup(dump):
    alone = collectives(dump, 0, 1)["all_reduce.1"]
    assert own(alone)["collective"] == {"group": [1], "reduction": "max"}
    # Only where a mode sees torch.distributed's functions are their other arguments known.
    if hasattr(torch.distributed.distributed_c10d, "handle_torch_function"):
        assert alone["input_kwargs"]["group"]["group_ranks"] == [1]


def test_ddps_own(dump):
    ranks = [collectives(dump, 1, rank) for rank in (0, 1)]
    assert own(ranks[1]["broadcast.0"])["collective"] == {"group": [0, 1], "peer": 0}
    assert (
        ranks[1]["broadcast.0"]["output"][0]["md5"]
        == ranks[0]["broadcast.0"]["input_args"][0]["md5"]
    )
    inputs = [unpack(own(found["all_reduce.0"]["input_args"][0])["sketch"]) for found in ranks]
    assert list(inputs[0]) != list(inputs[1])
    for found in ranks:
        assert own(found["all_reduce.0"])["phase"] == "backward"
        assert unpack(own(found["all_reduce.0"]["output"][0])["sketch"]) == pytest.approx(
            sum(inputs), abs=1e-5
        )


def test_fsdps_own(dump):
    found = collectives(dump, 2, 1)
    gathered, scattered = (
        next(r for n, r in found.items() if n.startswith(kind))
        for kind in ("all_gather", "reduce_scatter")
    )
    assert gathered["output"][0]["shape"] == [20]
    assert own(gathered)["collective"]["group"] == own(scattered)["collective"]["group"] == [0, 1]
    gradients = records(dump, 2, 1)["Module.0.Linear.parameters_grad.0"]
    assert (gradients["weight"][0]["Max"], gradients["bias"][0]["shape"]) == (3, [2])


def test_those_inside_an_optimizers_step(dump):
    found = collectives(dump, 3, 0)
    assert [own(found[f"broadcast.{index}"])["collective"]["peer"] for index in (0, 1)] == [0, 1]
    assert found["broadcast.1"]["output"][0]["shape"] == [4]


def test_dtensors(dump):
    ranks = [records(dump, 3, rank) for rank in (0, 1)]
    whole = own(ranks[0]["Tensor.sin.0.forward"]["output"][0])
    shards = [found["Tensor.sin.1.forward"]["output"][0] for found in ranks]
    assert [shards[1][key] for key in ("type", "shape", "device_mesh", "placements")] == [
        "torch.distributed.tensor.DTensor",
        [70, 50],
        [0, 1],
        [{"Shard": {"dim": 1}}],
    ]
    assert [(own(shard)["global_shape"], own(shard)["offset"]) for shard in shards] == [
        ([70, 101], [0, 0]),
        ([70, 101], [0, 51]),
    ]
    total = sum(unpack(own(shard)["sketch"]) for shard in shards)
    assert total == pytest.approx(unpack(whole["sketch"]), abs=1e-4)
    assert collectives(dump, 3, 0)["all_reduce.0"]["output"][0]["Max"] == 3
