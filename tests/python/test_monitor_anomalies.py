"""Each rule on a real training run, and the step that is recorded after an alert."""

import json

import pytest
import torch
from torch import nn

from monitored import EVERYTHING, WEIGHTS, figures, monitoring, query, small_model, train
from recordings import run

FAULT = 30


def anomalies(folder):
    rows = query(folder, "SELECT step, rule, kind, name FROM anomalies")
    return [tuple(row.values()) for row in rows]


def faulty_run(folder, fault, steps=25, dtype=torch.float32, **settings):
    model = small_model(width=32).to(dtype)
    model.register_forward_pre_hook(lambda _, args: args[0].to(dtype))
    optimizer = torch.optim.SGD(model.parameters(), 0.002)
    with monitoring(folder, model, optimizer, **EVERYTHING | settings):
        train(model, optimizer, FAULT)
        fault(model, optimizer)
        train(model, optimizer, steps)
    return anomalies(folder)


def scaled_gradient(factor):
    def scale(_module, _args, output):
        output.register_hook(lambda gradient: gradient * factor)

    return lambda model, _: model.act.register_forward_hook(scale)


def scaled_output(factor):
    return lambda model, _: model.act.register_forward_hook(lambda *call: call[2] * factor)


FAULTS = {
    "nan": (scaled_output(torch.nan), ("nan_or_inf", "actv", "act.output")),
    "inf_in_backward": (scaled_gradient(torch.inf), ("nan_or_inf", "actv_grad", "act.output")),
    "spike_in_backward": (scaled_gradient(30), ("spike", "actv_grad", "act.output")),
    "vanishing": (scaled_gradient(1e-7), ("vanishing", "actv_grad", "act.output")),
    "frozen": (
        lambda model, _: model.fc1.requires_grad_(False),
        ("stalled", "grad_reduced", "fc1.weight"),
    ),
    "dropped_from_the_optimizer": (
        lambda _, optimizer: optimizer.param_groups[0]["params"].pop(2),
        ("stalled", "param_updated", "fc2.weight"),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_alerted_once_where_it_begins(tmp_path, capfd, name):
    fault, expected = FAULTS[name]
    assert faulty_run(tmp_path, fault)[0] == (FAULT, *expected)
    (alert,) = capfd.readouterr().err.splitlines()
    assert f"{expected[0]} at step {FAULT}, rank 0" in alert
    assert expected[2] in alert


def test_rules_can_be_tuned_and_turned_off(tmp_path):
    for name, rule in {"high": {"args": {"threshold": 1000}}, "off": {"enabled": False}}.items():
        alert = {"rules": [{"rule_name": "Spike", **rule}]}
        assert faulty_run(tmp_path / name, scaled_gradient(30), 1, alert=alert) == []


def test_msprobes_rules_and_file(tmp_path):
    rules = [{"rule_name": "AnomalyTurbulence", "args": {"threshold": 5}}]
    rules += [{"rule_name": "Spike", "enabled": False}]
    settings = {"ops": ["norm", "mean"], "alert": {"rules": rules, "dump": True}}
    found = faulty_run(tmp_path, scaled_gradient(30), 1, **settings)
    assert found[0] == (FAULT, "turbulence", "actv_grad", "act.output")
    dumped = json.loads((tmp_path / "anomaly_detected/rank0/anomaly.json").read_text())
    assert {entry["step"] for entry in dumped.values()} == {FAULT}
    limit = {"rules": [{"rule_name": "AnomalyNan", "args": {"threshold": 1000}}]}
    found = faulty_run(tmp_path / "limit", scaled_output(1000), 1, alert=limit)
    assert (FAULT, "limit", "actv", "act.output") in found


@pytest.mark.parametrize("is_fused", [False, True])
def test_steps_that_a_loss_scaler_skips_count_and_are_excused(tmp_path, is_fused):
    model = small_model()
    optimizer = torch.optim.Adam(model.parameters(), fused=is_fused)
    scaler, skipped = torch.amp.GradScaler("cpu", init_scale=2.0**24, growth_interval=15), []
    with monitoring(tmp_path, model, optimizer, **EVERYTHING):
        for _ in range(80):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = (model(torch.randn(16, 4)).float() - 1).square().mean()
            scale = scaler.get_scale()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            skipped.append(scaler.get_scale() < scale)
    assert [row["is_skipped"] for row in query(tmp_path, "SELECT * FROM steps")] == skipped
    assert 5 < sum(skipped) < 20
    assert anomalies(tmp_path) == []


def test_gradients_that_are_zero_by_design_are_no_anomaly(tmp_path):
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with monitoring(tmp_path, model, optimizer, **EVERYTHING):
        train(model, optimizer, 150)
    assert figures(tmp_path)[149, "grad_reduced", "0.bias", None]["norm"] < 1e-6
    assert anomalies(tmp_path) == []


def test_the_step_after_an_alert_is_recorded_in_full(tmp_path):
    faulty_run(tmp_path, scaled_output(torch.nan), 3, **WEIGHTS, alert={"record_next_step": True})
    assert [path.name for path in (tmp_path / "recorded").glob("step*")] == [f"step{FAULT + 1}"]
    dump = json.loads((tmp_path / f"recorded/step{FAULT + 1}/rank0/dump.json").read_text())
    assert {"Module.fc1.Linear.forward.0", "Functional.relu.0.backward"} <= dump["data"].keys()
    assert run("find-nan", tmp_path / "recorded", "-o", tmp_path / "out").returncode == 1
    assert (FAULT + 1, "actv", "fc2.output", 0) in figures(tmp_path)


def loop(folder, steps, weight=lambda _: 1, size=lambda _: 64, drops=False, **settings):
    model = small_model(width=32)
    optimizer = torch.optim.SGD(model.parameters(), 0.002)
    with monitoring(folder, model, optimizer, **settings):
        for step in range(steps):
            optimizer.zero_grad()
            (model(torch.randn(size(step), 4)).square().mean() * weight(step)).backward()
            if nn.utils.clip_grad_norm_(model.parameters(), 0.1).isfinite() or not drops:
                optimizer.step()
    return anomalies(folder)


@pytest.mark.parametrize("growth", [1.05, 1.2])
def test_a_steady_explosion_is_found_once(tmp_path, growth):
    found = loop(tmp_path, 200, lambda step: growth ** max(step - 40, 0), wg_distribution=True)
    ((step, rule, kind, _),) = found
    assert (rule, kind) == ("spike", "grad_unreduced")
    assert 50 < growth ** (step - 40) < 1000


def test_a_short_last_batch_and_an_early_spike_leave_no_trace(tmp_path):
    assert loop(tmp_path / "a", 100, size=lambda step: 256 if step % 30 else 8, **EVERYTHING) == []
    assert loop(tmp_path / "b", 40, lambda step: 1 if step else 1e6, **EVERYTHING) == []


@pytest.mark.parametrize("is_device", "01")
def test_a_nan_that_the_program_drops_is_kept(tmp_path, monkeypatch, is_device):
    monkeypatch.setenv("TENSORPROBE_HOST_IS_DEVICE", is_device)
    found = loop(tmp_path, 5, lambda step: torch.nan if step == 2 else 1, drops=True, **WEIGHTS)
    assert found[0][:3] == (2, "nan_or_inf", "grad_unreduced")


def test_a_scaler_that_skips_most_steps_is_an_anomaly(tmp_path):
    model, scaler = small_model(), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with monitoring(tmp_path, model, optimizer, **WEIGHTS):
        for step in range(50):
            optimizer.zero_grad()
            scaler.scale(model(torch.ones(4)).sum() * (torch.nan if step % 10 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
    assert anomalies(tmp_path)[0][:2] == (1, "nan_or_inf")


def test_trend_says_what_it_could_not_see(tmp_path):
    model = small_model()
    model.act.register_forward_hook(lambda *call: call[2].detach())
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with monitoring(tmp_path, model, optimizer, wg_distribution=True):
        train(model, optimizer, 5)
    answer = " ".join(run("trend", tmp_path, "-o", tmp_path / "out").stdout.split())
    assert "2 trainable parameters never got a gradient, first fc1.weight" in answer
    assert "no parameters' series" in answer
