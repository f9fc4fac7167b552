"""The compare command on small runs with known differences."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from recordings import compare, record
from small_job import (
    Scale,
    against_clean,
    in_bfloat16,
    recorded,
    tanh_gelu,
    transpose_weight,
    with_activation,
)


@pytest.mark.parametrize(
    ("settings", "verdict", "evidence"),
    [
        ({}, "within_noise", "sketches"),
        ({"options": {"summary_mode": "md5"}}, "identical", "sketches"),
        ({"task": "tensor"}, "identical", "tensors"),
    ],
)
def test_identical_needs_checksums_or_tensors(settings, verdict, evidence, tmp_path):
    answer = against_clean(tmp_path, lambda job: None, **settings)
    assert (answer.status, answer.verdict, answer.summary["findings"]) == (0, verdict, [])
    assert answer.out.startswith(verdict)
    assert f"in 3 steps on 1 rank, by {evidence}." in answer.out
    assert answer.summary["coverage"] | {"compared": 0} == dict.fromkeys(
        ("compared", "target_only", "golden_only", "unreadable"), 0
    )


@pytest.mark.parametrize("task", ["statistics", "tensor"])
@pytest.mark.parametrize("level", ["L0", "L1", "mix"])
def test_rounding_passes_and_a_fault_beneath_it_is_found(task, level, tmp_path):
    settings = {"task": task, "level": level}
    assert against_clean(tmp_path / "clean", in_bfloat16, **settings).verdict == "within_noise"
    faults = (in_bfloat16, with_activation(F.relu))
    answer = against_clean(
        tmp_path / "bad", lambda job: [fault(job) for fault in faults], **settings
    )
    assert [answer.cause[key] for key in ("module", "phase", "step")] == ["1.2", "forward", 0]
    assert len(answer.summary["findings"]) == 1


def test_the_answer_names_the_cause(tmp_path):
    answer = against_clean(tmp_path, with_activation(tanh_gelu))
    line = tanh_gelu.__code__.co_firstlineno + 1
    assert answer.summary["schema"] == 1
    assert {
        "kind": "argument",
        "name": "Functional.gelu.0.forward",
        "operator": "torch.nn.functional.gelu",
        "module": "1.2",
        "phase": "forward",
        "step": 0,
        "rank": 0,
        "source": f"small_job.py:{line}",
        "error_in": 0,
    }.items() <= answer.cause.items()
    assert "approximate is 'tanh' in the target" in answer.cause["message"]
    assert answer.cause["error_allowed"] < 5e-5 < answer.cause["error_out"] < 1e-3
    for text in (
        f"{tanh_gelu.__code__.co_filename}:{line}",
        'F.gelu(x, approximate="tanh")',
        "0 in, ",
        "step 0, rank 0",
    ):
        assert text in answer.out
    assert len(answer.out.splitlines()) < 24
    errors = {row["NPU Name"] for row in answer.rows if row["Result"] == "error"}
    assert errors == {"Functional.gelu.0.forward.output.0"}


CAUSES = {
    "weights": (transpose_weight, "1.1", "forward", 0),
    "input": (lambda job: job.data.insert(2, job.data[0]), "", "input", 2),
    "shape_of_input": (lambda job: job.data.insert(1, job.data[1][:4]), "", "input", 1),
    "argument": (lambda job: setattr(job.norm, "eps", 1e-3), "1.0", "forward", 0),
    "different_calls": (with_activation(lambda x: F.gelu(x).flip(0)), "1.2", "forward", 0),
    "nan_or_inf": (with_activation(lambda x: F.gelu(x).sqrt()), "1.2", "forward", 0),
    "optimizer": (lambda job: job.optimizer.param_groups[0].update(lr=0.06), "0", "optimizer", 0),
    "missing_gradient": (lambda job: job.linear.bias.requires_grad_(False), "1.1", "backward", 0),
}


@pytest.mark.parametrize("name", CAUSES)
def test_kinds_of_cause(name, tmp_path):
    change, *place = CAUSES[name]
    answer = against_clean(tmp_path, change)
    assert [answer.cause[key] for key in ("module", "phase", "step")] == place
    assert answer.cause["kind"] == name.removeprefix("shape_of_")
    assert len(answer.summary["findings"]) == 1


@pytest.mark.parametrize(
    ("factors", "phase"), [((1.01, 1), "forward"), ((0, 1), "forward"), ((1, 0), "backward")]
)
def test_fault_in_an_opaque_function(factors, phase, tmp_path, monkeypatch):
    golden = recorded(tmp_path / "golden", with_activation(Scale.apply))
    monkeypatch.setattr(Scale, "factors", factors)
    target = recorded(tmp_path / "target", with_activation(Scale.apply))
    cause = compare(target, golden, tmp_path / "out").cause
    assert (cause["module"], cause["phase"]) == ("1.2", phase)


def test_weights_changed_between_steps(tmp_path):
    def change(job):
        job.before_step = lambda step: step == 2 and job.linear.weight.detach().numpy().fill(0.1)

    cause = against_clean(tmp_path, change).cause
    assert (cause["kind"], cause["module"], cause["step"]) == ("weights", "1.1", 2)


def test_a_forgotten_update_is_found(tmp_path):
    answer = against_clean(tmp_path, lambda job: setattr(job.optimizer, "step", lambda: None))
    assert (answer.cause["kind"], answer.cause["step"]) == ("optimizer", 0)


def with_adam(job, **options):
    job.optimizer = torch.optim.Adam(job.model.parameters(), **options)


def forget_momentum(job):
    with_adam(job)
    states = job.optimizer.state.values()
    job.before_step = lambda step: [state["exp_avg"].numpy().fill(0) for state in states]


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (lambda job: (with_adam(job, lr=2e-3), in_bfloat16(job)), "lr is 0.002 in the target"),
        (lambda job: (with_adam(job, maximize=True), in_bfloat16(job)), "maximize is True"),
        (forget_momentum, "state differs"),
    ],
)
def test_wrong_options_or_state_of_adam(change, text, tmp_path):
    golden = recorded(tmp_path / "golden", with_adam)
    cause = compare(recorded(tmp_path / "target", change), golden, tmp_path / "out").cause
    assert cause["kind"] == "optimizer"
    assert text in cause["message"]


def test_wrong_output_of_the_model_is_found_at_level_l1(tmp_path):
    x = torch.randn(4, 8)
    for name, layers in {"target": [nn.Tanh()], "golden": [nn.Tanh(), nn.Softmax(1)]}.items():
        model = nn.Sequential(*layers)
        record(tmp_path / name, model, lambda _, model=model: model(x), level="L1")
    cause = compare(tmp_path / "target", tmp_path / "golden", tmp_path / "out").cause
    assert (cause["kind"], cause["name"]) == ("different_calls", "Functional.softmax.0.forward")


@pytest.mark.parametrize("level", ["L0", "L1"])
def test_operator_that_hides_autocast_inside(level, tmp_path):
    cell, x = nn.GRUCell(16, 16), torch.randn(8, 16)
    for name in ("target", "golden"):
        with torch.autocast("cpu", enabled=name == "target"):
            record(tmp_path / name, cell, lambda _: cell(x).sum().backward(), level=level)
    assert compare(tmp_path / "target", tmp_path / "golden", tmp_path / "out").status == 0


def test_a_run_that_is_mostly_unchecked_is_no_pass(tmp_path):
    x = torch.ones(2, device="meta")
    path = record(tmp_path / "run", None, lambda _: (x.sin().cos().exp(), torch.ones(1)))
    answer = compare(path, path, tmp_path / "out")
    assert (answer.status, "Too little could be judged" in answer.err) == (2, True)


def test_other_code_for_the_same_function_is_no_cause(tmp_path):
    def by_hand(x):
        x.abs().mean().item()
        return 0.5 * x * (1 + torch.erf(x / 2**0.5))

    answer = against_clean(tmp_path, with_activation(by_hand))
    assert (answer.status, answer.verdict) == (0, "within_noise")
    assert answer.summary["coverage"]["golden_only"] == 6


def test_another_last_call_is_found_with_nothing_after_it(tmp_path):
    x = torch.randn(50)
    target = record(tmp_path / "a", None, lambda _: x.exp().sum(), level="L1")
    golden = record(tmp_path / "b", None, lambda _: x.exp().mean(), level="L1")
    cause = compare(target, golden, tmp_path / "out").cause
    assert (cause["kind"], cause["name"]) == ("different_calls", "Tensor.sum.0.forward")


def test_a_flipped_metric_does_not_excuse_other_data(tmp_path):
    def with_metric(job):
        def run_step(step, plain=job.run_step):
            plain(step)
            with torch.autocast("cpu", enabled=job.autocast), torch.no_grad():
                (job.model(probe) > 0).sum().item()

        job.run_step = run_step

    def faulty(job):
        in_bfloat16(job), with_metric(job), job.data.insert(2, job.data[0])

    probe = torch.randn(2000, 16)
    golden = recorded(tmp_path / "golden", with_metric)
    answer = compare(recorded(tmp_path / "target", faulty), golden, tmp_path / "out")
    assert any(row["Result"] == "unchecked" and "__gt__" in row["NPU Name"] for row in answer.rows)
    assert (answer.cause["kind"], answer.cause["step"]) == ("input", 2)


@pytest.mark.parametrize(
    ("dtype", "choose", "status"),
    [
        (torch.bfloat16, lambda x: x.argmax(1), 2),
        (torch.bfloat16, lambda x: x.argmax(0), 1),
        (torch.float32, lambda x: x.argmin(1), 1),
    ],
)
def test_noise_may_flip_a_few_choices_only(dtype, choose, status, tmp_path):
    x = torch.randn(500, 500)
    noisy = (x.double() * (1 + 1e-7 * torch.randn_like(x))).to(dtype)
    target = record(tmp_path / "a", None, lambda _: choose(noisy))
    golden = record(tmp_path / "b", None, lambda _: x.argmax(1))
    answer = compare(target, golden, tmp_path / "out")
    assert answer.status == status
    assert ("Noise changed a discrete choice" in answer.out) == (status != 1)


def test_recording_that_begins_after_the_runs_have_drifted(tmp_path):
    answer = against_clean(tmp_path, in_bfloat16, step=[2])
    assert answer.verdict == "within_noise"
    assert "when step 2 begins" in answer.summary["notes"][0]


class StaleMemory(TorchDispatchMode):
    def __init__(self, filler):
        super().__init__()
        self.filler = filler

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            result = function(*args, **(kwargs or {}))
            is_empty = function is torch.ops.aten.empty_like.default
            return result.fill_(self.filler) if is_empty else result


@pytest.mark.parametrize(
    "fillers", [(torch.nan, 1e30), (1.0, 1 + 2**-22), (0.0, 1e-44), (2.0, 2.0)]
)
def test_uninitialised_memory_is_no_difference(fillers, tmp_path):
    def change(filler):
        def quiet(x):
            with StaleMemory(filler):
                stale = torch.empty_like(x)
            return stale.view(x.shape).copy_(x)

        return with_activation(quiet)

    paths = [recorded(tmp_path / str(i), change(f), task="tensor") for i, f in enumerate(fillers)]
    assert compare(*paths, tmp_path / "out").verdict == "identical"


def test_all_ranks_in_one_call_and_any_part_by_itself(tmp_path):
    for rank in (0, 1):
        recorded(tmp_path / "golden", rank=rank)
        recorded(tmp_path / "target", transpose_weight if rank else lambda job: None, rank=rank)

    def part(target, golden):
        return compare(tmp_path / "target" / target, tmp_path / "golden" / golden, tmp_path / "out")

    for path in ("", "step0", "step0/rank1", "step0/rank1/dump.json"):
        assert (part(path, path).cause["rank"], part(path, "").cause["module"]) == (1, "1.1")
    assert part("step1/rank0", "step1/rank0").status == 0
    assert part("step0/rank1", "step0/rank0").status == 1
    assert {(row["Step"], row["Rank"]) for row in part("", "").rows} == {
        (step, rank) for step in "012" for rank in "01"
    }


def test_unequal_numbers_of_steps_are_mentioned(tmp_path):
    target, golden = recorded(tmp_path / "a", steps=1), recorded(tmp_path / "b")
    answer = compare(target, golden, tmp_path / "out")
    assert answer.status == 0
    assert "2 steps, from 1 to 2, are only in the golden run" in answer.out


def without_sketches(path):
    for file in Path(path).glob("*/*/dump.json"):

        def strip(value):
            return {key: item for key, item in value.items() if key != "sketch"}

        file.write_text(json.dumps(json.loads(file.read_text(), object_hook=strip)))


def test_best_evidence_that_both_sides_have(tmp_path):
    golden = recorded(tmp_path / "golden", task="tensor")
    target = recorded(tmp_path / "target", with_activation(F.relu))
    partial = recorded(tmp_path / "partial", in_bfloat16, options={"tensor_list": ["gelu"]})
    bare = shutil.copytree(target, tmp_path / "bare")
    without_sketches(bare)
    used = []
    for path, status in ((partial, 0), (target, 1), (bare, 1)):
        answer = compare(path, golden, tmp_path / "out")
        assert answer.status == status
        assert status == 0 or answer.cause["module"] == "1.2"
        used.append({row["Evidence"] for row in answer.rows} - {"none"})
    assert used == [{"tensors", "sketches"}, {"sketches"}, {"statistics"}]


def test_table_of_whole_tensors(tmp_path):
    rows = against_clean(tmp_path, with_activation(tanh_gelu), task="tensor").rows
    name = "Functional.gelu.0.forward.output.0"
    row = next(row for row in rows if row["NPU Name"] == name)
    t, g = (
        torch.load(tmp_path / side / f"step0/rank0/dump_tensor_data/{name}.pt").double().flatten()
        for side in ("target", "golden")
    )
    assert float(row["EucDist"]) == pytest.approx(torch.dist(t, g).item())
    assert float(row["MaxAbsErr"]) == pytest.approx((t - g).abs().max().item())
    assert float(row["Cosine"]) == pytest.approx(F.cosine_similarity(t, g, 0).item(), abs=1e-6)
    assert float(row["One Thousandth Err Ratio"]) == ((t / g - 1).abs() < 1e-3).double().mean()
    assert (row["NPU Tensor Shape"], row["Data_name"]) == ("[8, 32]", str([f"{name}.pt"] * 2))


def test_users_text_stays_text(tmp_path):
    model = nn.ModuleDict({"=1+1\x1b[2J": nn.Linear(2, 2)})
    for side in ("a", "b"):
        (layer,) = model.values()
        layer.reset_parameters()
        record(tmp_path / side, model, lambda _, layer=layer: layer(torch.ones(2)))
    answer = compare(tmp_path / "a", tmp_path / "b", tmp_path / "out")
    assert answer.cause["module"] == "=1+1\x1b[2J"
    assert {row["Module"] for row in answer.rows} == {"", "'=1+1\x1b[2J"}
    assert "\x1b" not in answer.out
