"""The monitor on two gloo ranks, against one process of plain PyTorch."""

import csv
import json

import numpy as np
import pytest
import torch

from gloo_ranks import launch_ranks
from monitored import assert_figures, figures, of_kinds, oracle, query
from monitored_ranks import DRIFT, FREEZE, SPIKE, STEPS, batch, odd_model
from recordings import run

WHOLE = ("grad_reduced", "param_origin", "param_updated", "exp_avg", "exp_avg_sq")


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return launch_ranks("monitored_ranks.py", tmp_path_factory.mktemp("ranks"))


def alerts(jobs, name, rank):
    lines = (jobs / f"{name}{rank}.log").read_text().splitlines()
    return [line.removeprefix("tensorprobe: ") for line in lines if line.startswith("tensorprobe")]


def plain_figures(rank):
    model, expected, directions = odd_model(), {}, {}
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    names, parameters = zip(*model.named_parameters(), strict=True)
    for step in range(STEPS):

        def note(kind, tensors, step=step):
            for name, tensor in zip(names, tensors, strict=True):
                expected[step, kind, name, None] = oracle(tensor)

        outputs = [model(batch(own, step)) for own in range(2)]
        expected[step, "actv", "2.output", 0] = oracle(outputs[rank])
        expected[step, "actv_grad", "2.output", 0] = oracle(outputs[rank] * 2 / 5)
        local = [torch.autograd.grad(output.square().mean(), parameters) for output in outputs]
        note("grad_unreduced", local[rank])
        for name, parameter, first, second in zip(names, parameters, *local, strict=True):
            parameter.grad = (first + second) / 2
            moment = optimizer.state.get(parameter, {}).get("exp_avg", parameter.grad)
            directions[step, name] = ((parameter.grad * moment).sign().mean().item() + 1) / 2
        note("grad_reduced", [parameter.grad for parameter in parameters])
        note("param_origin", parameters)
        for key in ("exp_avg", "exp_avg_sq") if step else ():
            note(key, [optimizer.state[parameter][key] for parameter in parameters])
        optimizer.step()
        note("param_updated", parameters)
    return expected, directions


def bare_figures(folder, rank):
    return {
        (step, kind, name.removeprefix("module.").removeprefix("_fsdp_wrapped_module."), micro): row
        for (step, kind, name, micro), row in figures(folder, rank).items()
    }


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("name", ["ddp", "fsdp2"])
def test_figures_are_those_of_whole_tensors(jobs, name, rank):
    (expected, directions), found = plain_figures(rank), bare_figures(jobs / name, rank)
    weights = of_kinds(found, *WHOLE, "grad_unreduced")
    outputs = {key: row for key, row in found.items() if key[2] == "2.output"}
    assert_figures(weights | outputs, expected)
    rows = of_kinds(found, "mg_direction").values()
    own = {(row["step"], row["name"].removeprefix("module.")): row["mg_direction"] for row in rows}
    assert own == pytest.approx(directions)
    assert alerts(jobs, name, rank) == []


@pytest.mark.parametrize("name", ["fsdp1", "sliced"])
def test_flat_shards_are_merged(jobs, name):
    expected = of_kinds(plain_figures(0)[0], *WHOLE)
    for own in expected.values() if name == "fsdp1" else ():
        own["shape"] = str([int(np.prod(json.loads(own["shape"])))])
    for rank in range(2):
        assert_figures(of_kinds(bare_figures(jobs / name, rank), *WHOLE), expected)
        assert alerts(jobs, name, rank) == []


def test_tensor_parallel_shards_are_merged(jobs):
    key = (0, "param_origin", "weight", None)
    found = figures(jobs / "tensor_parallel", 1)
    assert_figures({key: found[key]}, {key: oracle(torch.arange(24.0).view(6, 4))})


def test_the_spectrum_of_a_sharded_weight(jobs):
    found = figures(jobs / "fsdp2", 1)
    for name, layer in zip("02", odd_model()[::2], strict=True):
        largest = np.linalg.norm(layer.weight.detach().numpy(), 2)
        row = found[0, "linear_hook", f"{name}.linear", None]
        assert row["kernel_norm"] == pytest.approx(largest, rel=1e-5)


def test_calls_of_a_collective_merge_as_one_tensor(jobs):
    def tensor(*parts):
        return oracle(torch.tensor([value for value, count in parts for _ in range(count)]))

    expected = {
        "all_reduce.input": tensor((2.0, 4), (-2.0, 12)),
        "all_reduce.output": tensor((3.0, 4), (-3.0, 12)),
        "all_gather_into_tensor.input": tensor((2.0, 2)),
        "all_gather_into_tensor.output": tensor((1.0, 2), (2.0, 2)),
        "recv.output": tensor((1.0, 9)),
    }
    found = {key[2]: row for key, row in figures(jobs / "communicating", 1).items()}
    assert_figures(found, expected)
    (path,) = (jobs / "communicating").glob("*rank1*/other_0-0.csv")
    rows = {row["name"]: float(row["norm"]) for row in csv.DictReader(path.open())}
    assert rows == pytest.approx({name: own["norm"] for name, own in expected.items()})
    assert [key[2] for key in figures(jobs / "listed")] == ["broadcast.output"]


def test_a_wrappers_own_collectives_are_seen(jobs):
    norms = [row["norm"] for key, row in plain_figures(0)[0].items() if key[:2] == (2, WHOLE[0])]
    for name, title in (("ddp", "all_reduce"), ("fsdp2", "all_gather_into_tensor")):
        assert (2, "cc", f"{title}.output", None) in figures(jobs / name)
    reduced = figures(jobs / "ddp")[2, "cc", "all_reduce.output", None]
    assert reduced["norm"] == pytest.approx(np.linalg.norm(norms), rel=1e-5)


def test_a_shard_does_not_pass_for_the_whole(jobs):
    assert figures(jobs / "alone")[0, "param_origin", "0.weight", None]["shape"] == "[4, 4]"
    assert "its own shards alone" in alerts(jobs, "alone", 0)[0]


def test_the_rank_whose_shard_holds_a_nan_is_named(jobs):
    assert alerts(jobs, "poisoned", 0)[0].startswith(
        "nan_or_inf at step 0, rank 1: The parameter 0.w"
    )


def test_replicas_are_found_without_a_wrapper_and_all_ranks_record(jobs):
    folder = jobs / "reduced_by_hand"
    first = query(folder, "SELECT step, rule, name FROM anomalies")[0]
    assert first == {"step": 7, "rule": "drift", "name": "fc1.bias"}
    assert not [*folder.glob("*rank1*")]
    dumps = sorted(folder.glob("recorded/step*/rank*/dump.json"))
    assert [path.parts[-3:-1] for path in dumps] == [("step8", "rank0"), ("step8", "rank1")]
    assert "Distributed.all_reduce.0.forward" in json.loads(dumps[1].read_text())["data"]


def test_a_healthy_run_reports_nothing(jobs):
    for rank in range(2):
        assert len(query(jobs / "healthy", "SELECT * FROM steps", rank)) == 500
        assert query(jobs / "healthy", "SELECT * FROM anomalies", rank) == []
        assert alerts(jobs, "healthy", rank) == []


def test_each_planted_fault_is_alerted_at_its_step_and_place(jobs):
    spike, frozen, drift = alerts(jobs, "faulty", 1)
    assert spike.startswith(f"spike at step {SPIKE}, rank 1: The activation module.act.output ")
    assert frozen.startswith(f"stalled at step {FREEZE}, rank 1: The updated parameter module.fc1.")
    assert drift.startswith(f"drift at step {DRIFT}, rank 1: The parameter module.fc2.weight ")


def test_trend_gives_the_same_answers(jobs):
    assert run("trend", jobs / "healthy", "-o", jobs / "clean").returncode == 0
    assert run("trend", jobs / "faulty", "-o", jobs / "found").returncode == 1
    findings = json.loads((jobs / "found/summary.json").read_text())["findings"]
    assert [(one["kind"], one["step"], one["module"]) for one in findings] == [
        ("spike", SPIKE, "module.act"),
        ("stalled", FREEZE, "module.fc1"),
        ("drift", DRIFT, "module.fc2"),
    ]
    assert (findings[0]["rank"], findings[2]["rank"]) == (1, 1)
