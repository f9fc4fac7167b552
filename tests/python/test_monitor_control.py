"""Configs, schedules, switching while the job runs, and what a monitor must leave alone."""

import copy
import csv
import json
import os
import pickle
import zlib

import numpy as np
import pytest
import torch

from jobs import Job
from monitored import (
    EVERYTHING,
    WEIGHTS,
    config_file,
    figures,
    monitoring,
    of_kinds,
    query,
    small_model,
    steps_of,
    train,
)
from recordings import record, run_python
from tensorprobe.pytorch import PrecisionDebugger, TrainerMon, TrainerMonitorV2
from test_msprobe_fixtures import FIXTURES
from warm import DYNAMO, warm_python

SAMPLES = FIXTURES.with_name("msprobe-monitor")


@pytest.fixture
def job():
    model = small_model()
    return model, torch.optim.AdamW(model.parameters(), lr=0.01)


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({}, [*range(10, 20)]),
        ({"start_step": 13, "step_interval": 3}, [13, 16, 19]),
        ({"step_interval": 4, "collect_times": 1}, [12]),
        ({"module_ranks": [0], "stop_step": 12}, [10, 11]),
    ],
)
def test_the_schedule(tmp_path, job, settings, steps):
    with monitoring(tmp_path, *job, {"start_iteration": 10}, **EVERYTHING, **settings):
        train(*job, 10)
    assert steps_of(tmp_path, "actv") == steps_of(tmp_path, "grad_unreduced") == steps


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"wg_distributon": True}, 'did you mean "wg_distribution"'),
        ({**WEIGHTS, "ops": ["nrom"]}, 'did you mean "norm"'),
        ({**WEIGHTS, "module_ranks": [3]}, "the job has no rank 3"),
        ({**WEIGHTS, "targets": {"fc3": {}}}, '"fc3" is not in the model'),
        ({**WEIGHTS, "output_dir": "/dev/null/x"}, "could not write"),
    ],
)
def test_what_gives_no_data_gets_one_warning(tmp_path, job, capfd, settings, message):
    with monitoring(tmp_path, *job, **settings):
        train(*job, 3)
    assert capfd.readouterr().err.count(message) == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"step_interval": 0},
        {"format": "xml"},
        {"wg_distribution": "perhaps"},
        {"alert": {"rules": [{"rule_name": "Anomaly"}]}},
        {"forward_only": True, "backward_only": True},
    ],
)
def test_a_bad_value_names_the_file(tmp_path, settings):
    with pytest.raises(ValueError, match=r"monitor\.json: "):
        TrainerMon(config_file(tmp_path, **settings))


def test_targets_chunks_and_squashed_names(tmp_path):
    models = [torch.nn.Sequential() for _ in range(2)]
    for model in models:
        model.add_module("decoder", torch.nn.ModuleDict({"layers": small_model()}))
    optimizer = torch.optim.SGD([one for model in models for one in model.parameters()], 0.1)
    settings = {"targets": {"1:decoder.layers.fc1": {}}, "squash_name": True, "forward_only": True}
    with monitoring(tmp_path, models, optimizer, **EVERYTHING, **settings):
        sum(model.decoder.layers(torch.ones(4)).sum() for model in models).backward()
        optimizer.step()
    rows = query(tmp_path, "SELECT DISTINCT chunk, name FROM figures")
    ends = ("input", "output", "weight", "bias")
    assert {tuple(row.values()) for row in rows} == {(1, f"layers.fc1.{end}") for end in ends}
    assert steps_of(tmp_path, "actv_grad") == []


def test_switching_on_off_and_over_while_running(tmp_path, job, monkeypatch, capfd):
    monkeypatch.setenv("DYNAMIC_MONITOR", "True")
    path = tmp_path / "monitor.json"

    def edit(steps, text=None, **settings):
        path.write_text(text) if text else config_file(tmp_path, **settings)
        os.utime(path, ns=(edit.time, edit.time))
        edit.time += 1
        train(*job, steps)

    edit.time = 1
    with monitoring(tmp_path, *job, **WEIGHTS):
        train(*job, 2)
        edit(2, dynamic_on=True, wg_distribution=True)  # An edit is seen at the end of a step.
        edit(2, text="{ broken")
        edit(2, dynamic_on=False, wg_distribution=True)
        edit(5, dynamic_on=True, xy_distribution=True, collect_times=2)
    assert steps_of(tmp_path, "grad_reduced") == [3, 4, 5, 6]
    assert steps_of(tmp_path, "actv") == [9, 10]
    assert capfd.readouterr().err.count("keeps its earlier settings") == 1
    assert json.loads(path.read_text())["dynamic_on"] is False


def test_figures_and_settings_through_the_api(tmp_path, job):
    model, optimizer = job
    monitor = TrainerMon(config_file(tmp_path, wg_distribution=True, format="api"))
    monitor.monitor_gnorm_with_ad(model)
    monitor.ops = ["max"]
    monitor.reload_xy(True)
    output = model(torch.randn(3, 4))
    output.sum().backward()
    for _ in range(2):
        activations, gradients = monitor.generate_xy_metrics()
        reduced, unreduced = monitor.generate_wgrad_metrics({})
        expected = {"max": output.max().item(), "shape": [3, 2], "dtype": "torch.float32"}
        assert activations["0:fc2.output:0/rank0/actv"] == expected
        assert gradients["0:fc2.output:0/rank0/actv_grad"]["max"] == 1
        assert reduced["0:fc2.bias/rank0/post_grad"] == unreduced["0:fc2.bias/rank0/pre_grad"]
        if not optimizer.state:
            optimizer.step()
    monitor.stop()
    assert [path.name for path in tmp_path.iterdir()] == ["monitor.json"]


def test_structure_and_stacks_are_written_and_the_job_goes_on(tmp_path, job):
    with monitoring(tmp_path, *job, print_struct=True, stack_info=True):
        train(*job, 2)
    structure = json.loads((tmp_path / "module_struct/rank0/module_struct.json").read_text())
    assert structure["0:fc1"]["output_grad"] == {"size": [16, 8], "dtype": "torch.float32"}
    (path,) = tmp_path.glob("*/stack_info.csv")
    stacks = {row["module_name"]: row["stack_info"] for row in csv.DictReader(path.open())}
    assert "monitored.py[" in stacks["0:fc2"]


@pytest.mark.parametrize("name", ["llama", "resnet"])
def test_a_monitored_run_is_bit_identical(tmp_path, name, capfd):
    def outcome(job):
        for step in range(3):
            job.run_step(step)
        return [*job.model.state_dict().values(), torch.get_rng_state()]

    options = {"autocast": torch.bfloat16, "checkpoints": name == "llama"}
    plain, job = outcome(Job(name, **options)), Job(name, **options)
    features = {"recording_l2_features": True, "l2_targets": {"linear_hook": []}}
    settings = EVERYTHING | features | {"mg_direction": True, "ur_distribution": True}
    with monitoring(tmp_path, job.model, job.optimizer, **settings):
        assert all(map(torch.equal, outcome(job), plain))
    assert len(of_kinds(figures(tmp_path), "actv_grad")) > 100
    assert "tensorprobe" not in capfd.readouterr().err


def test_nothing_is_left_on_the_model_or_in_pytorch(tmp_path, job):
    call, step = torch.nn.Module.__call__.__code__, torch.amp.GradScaler.step
    with monitoring(tmp_path, *job, **EVERYTHING, collect_times=2):
        train(*job)
        for twin in (copy.deepcopy(job), pickle.loads(pickle.dumps(job))):
            train(*twin)
        train(*job)
        assert torch.nn.Module.__call__.__code__ is call
        assert not job[0].fc1.weight._post_accumulate_grad_hooks
    assert torch.amp.GradScaler.step is step
    assert {micro_step for *_, micro_step in figures(tmp_path)} == {None, 0}


def test_the_recorder_and_a_monitor_work_side_by_side(tmp_path, job):
    with monitoring(tmp_path, *job, **EVERYTHING):
        train(*job)
        record(tmp_path / "dump", job[0], lambda _: train(*job))
        train(*job)
    found = figures(tmp_path)
    assert len({sum(key[:2] == (step, "actv_grad") for key in found) for step in range(3)}) == 1
    dump = json.loads((tmp_path / "dump/step0/rank0/dump.json").read_text())["data"]
    norm = dump["Module.fc1.Linear.forward.0"]["output"][0]["Norm"]
    assert norm == pytest.approx(found[1, "actv", "fc1.output", 0]["norm"])


def test_a_step_that_the_job_dies_in_is_written(tmp_path):
    config_file(tmp_path, xy_distribution=True)
    source = """
import torch
from tensorprobe.pytorch import TrainerMon
model = torch.nn.Linear(2, 2)
TrainerMon("monitor.json").set_monitor(model, torch.optim.SGD(model.parameters(), 0.1))
assert model(torch.full([2], torch.nan)).isfinite().all()
"""
    assert "nan_or_inf at step 0" in run_python(source, tmp_path, warm_python(DYNAMO)).stderr
    assert steps_of(tmp_path) == [0]


def run_the_samples_job(model, optimizer, steps):
    for step in range(steps):
        optimizer.zero_grad()
        for micro_step in range(2):
            inputs = torch.arange(12.0).view(3, 4) / 10 - 0.5 + 0.1 * micro_step
            model(inputs * (10 if step == 2 else 1)).square().mean().backward()
        optimizer.step()


@pytest.mark.skipif(not SAMPLES.exists(), reason="the fixtures are not here")
@pytest.mark.parametrize("version", [1, 2])
def test_msprobes_configs_give_msprobes_rows(tmp_path, job, version):
    theirs = SAMPLES / f"monitor_v{version}"
    settings = json.loads((theirs / "config.json").read_text()) | {"output_dir": str(tmp_path)}
    path = config_file(tmp_path, **settings, format="csv")
    monitor = TrainerMon(path) if version == 1 else TrainerMonitorV2(path)
    (monitor.set_monitor if version == 1 else monitor.start)(*job, grad_acc_steps=2)
    run_the_samples_job(*job, 3)
    monitor.stop()
    files = sorted(theirs.glob("*rank*0*/*.csv"))
    assert len(files) > 7
    for file in files:
        (own,) = tmp_path.glob(f"*/{file.name}")
        ours = [*csv.DictReader(own.open(encoding="utf-8-sig"))]
        for row in (row for row in csv.DictReader(file.open()) if row["norm"] != "nan"):
            numbers = {key: float(row.pop(key)) for key in [*row] if key in settings.get("ops", [])}
            numbers |= {
                key: float(row.pop(key))
                for key in ("min", "max", "mean", "norm", "nans")
                if key in row
            }
            if version == 2:
                row.pop("micro_step", None)
            twins = [one for one in ours if row.items() <= one.items()]
            found = [{key: float(one[key]) for key in numbers} for one in twins]
            assert pytest.approx(numbers, rel=1e-5, abs=1e-7) in found, (file.name, row)


def test_the_second_monitor_stepped_by_hand(tmp_path, job):
    parts = {"module": {"targets": ["c1"]}, "weight_grad": {"ops": ["max"]}}
    monitor = TrainerMonitorV2(config_file(tmp_path, monitors=parts))
    monitor.start(job[0])
    for _ in range(2):
        train(*job, 2)
        monitor.step()
    monitor.stop()
    found = figures(tmp_path)
    assert {key[2:] for key in of_kinds(found, "actv_grad")} == {
        ("fc1.grad_output.0", micro_step) for micro_step in range(2)
    }
    assert found[1, "grad_unreduced", "fc2.bias", None]["max"] == job[0].fc2.bias.grad.max()


@pytest.mark.parametrize("level", ["L0", "L1", "L2"])
def test_the_gradient_probe(tmp_path, job, level, monkeypatch):
    options = {"grad_level": level, "param_list": ["fc1.weight"], "bounds": [-0.01, 0, 0.02]}
    path = config_file(tmp_path, task="grad_probe", step=[1], grad_probe=options)
    monkeypatch.setattr(PrecisionDebugger, "_instance", None)
    debugger = PrecisionDebugger(path, dump_path=tmp_path / "out")
    debugger.monitor(job[0])
    train(*job, 2)
    debugger._close()
    gradient = job[0].fc1.weight.grad.numpy()
    expected = {"max": gradient.max(), "min": gradient.min(), "norm": np.linalg.norm(gradient)}
    if level == "L2":
        titles = ["(-inf, -0.01]", "(-0.01, 0]", "(0, 0.02]", "(0.02, inf)"]
        bins = np.searchsorted(options["bounds"], gradient.ravel())
        expected |= dict(zip(titles, np.bincount(bins, minlength=4) / 32, strict=True))
        expected["=0"] = (gradient == 0).mean()
    folder = tmp_path / "out/rank0"
    (row,) = csv.DictReader((folder / "grad_summary_1.csv").open())
    assert (row.pop("param_name"), row.pop("shape")) == ("fc1.weight", "[8, 4]")
    if level == "L0":
        assert row.pop("MD5") == f"{zlib.crc32(gradient.tobytes()):08x}"
    else:
        assert np.array_equal(np.load(folder / "step1/fc1.weight.npy"), gradient > 0)
    assert {key: float(value) for key, value in row.items()} == pytest.approx(expected)
    assert len([*folder.iterdir()]) == (1 if level == "L0" else 2)
