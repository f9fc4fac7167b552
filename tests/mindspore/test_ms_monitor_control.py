"""Steps, alerts, compiled code, the second monitor and the gradient probe, on MindSpore."""

import contextlib
import csv
import itertools
import json

import mindspore as ms
import numpy as np
import pytest
import torch
from mindspore import Tensor, amp, nn

import monitored
from monitored import EVERYTHING, OPS, WEIGHTS, assert_figures, config_file, figures
from ms_monitored import (
    NAMES,
    batch,
    by_hand,
    gradients_of,
    loop,
    monitoring,
    named,
    one_step_cell,
    small_model,
    train,
    weights_of,
    with_figures,
)
from ms_monitored import nothing_is_left_out as nothing_is_left_out
from tensorprobe._alias.msprobe.core.monitor_v2.trainer import TrainerMonitorV2 as AnyMonitorV2
from tensorprobe._command import run_command
from tensorprobe.mindspore import PrecisionDebugger, TrainerMon, TrainerMonitorV2
from tensorprobe.mindspore._diversion import Diversion


def test_trend_finds_the_first_nan(tmp_path, capfd):
    model = small_model()
    optimizer = nn.Adam(model.trainable_params())
    step = loop(model, optimizer)
    with monitoring(tmp_path / "run", model, optimizer, **EVERYTHING):
        train(step, 2)
        model.fc2.bias.set_data(Tensor([0, np.nan], ms.float32))
        train(step, 1)
    assert "fc2.bias holds NaN" in capfd.readouterr().err
    assert run_command(["trend", str(tmp_path / "run"), "-o", str(tmp_path / "out")]) == 1
    first = json.loads((tmp_path / "out/summary.json").read_text())["findings"][0]
    assert (first["step"], first["module"]) == (2, "fc2")


class ScaledStep(nn.TrainOneStepWithLossScaleCell):
    def get_overflow_status(self, status, gradients):  # MindSpore's own needs a device.
        return Tensor(not are_finite(gradients))


def are_finite(gradients):
    return all(np.isfinite(one.asnumpy()).all() for one in gradients)


@pytest.mark.parametrize("style", ["functions", "cell"])
def test_a_step_that_a_loss_scaler_skips_counts(tmp_path, style):
    model = small_model()
    optimizer, scaler = nn.SGD(model.trainable_params()), amp.DynamicLossScaler(2.0, 2, 100)

    def by_functions(x, y):
        gradients = gradients_of(model)(x, y)[1]
        is_finite = Tensor(are_finite(gradients))
        scaler.adjust(is_finite)
        if is_finite:
            optimizer(gradients)

    manager = nn.DynamicLossScaleUpdateCell(2.0, 2, 100)
    with_loss = nn.WithLossCell(model, nn.MSELoss())
    cell = ScaledStep(with_loss, optimizer, manager)
    with monitoring(tmp_path, model, optimizer, **WEIGHTS):
        for factor in (1, np.inf, 1):
            x, y = batch(0)
            (cell if style == "cell" else by_functions)(x, y * factor)
    rows = monitored.query(tmp_path, "SELECT * FROM steps")
    assert [(row["step"], row["is_skipped"]) for row in rows] == [(0, 0), (1, 1), (2, 0)]
    assert monitored.steps_of(tmp_path, "grad_reduced") == [0, 2]


@contextlib.contextmanager
def graph_mode():
    ms.set_context(mode=ms.GRAPH_MODE)
    try:
        yield
    finally:
        ms.set_context(mode=ms.PYNATIVE_MODE)


def jitted(model, optimizer):
    with_loss = nn.WithLossCell(model, nn.MSELoss())
    find = ms.value_and_grad(with_loss, None, optimizer.parameters)

    @ms.jit
    def step(x, y):
        loss, gradients = find(x, y)
        optimizer(gradients)
        return loss

    return step


@pytest.mark.parametrize("style", ["jit", "graph", "return_grad"])
def test_compiled_steps_are_watched_from_outside(tmp_path, capfd, style):
    model, expected = small_model(), {}
    optimizer = nn.Momentum(model.trainable_params(), 0.1, 0.9)
    mode = contextlib.nullcontext if style == "jit" else graph_mode
    step = jitted(model, optimizer)
    if style != "jit":
        step = one_step_cell(model, optimizer, return_grad=style == "return_grad")
    with monitoring(tmp_path, model, optimizer, ops=OPS, **EVERYTHING):
        for at in range(2):
            before, gradients = weights_of(model), by_hand(model, *batch(at))[2]
            expected |= named(at, "param_origin", before)
            if style == "return_grad":
                expected |= named(at, "grad_reduced", gradients)
            with mode():
                step(*batch(at))
            expected |= named(at, "param_updated", weights_of(model))
            if at == 0:
                expected |= named(1, "exp_avg", gradients)
                updated = {name: before[name] - 0.1 * gradients[name] for name in NAMES}
    assert_figures(
        {key: row for key, row in figures(tmp_path).items() if row["norm"] is not None}, expected
    )
    assert_figures(
        {key: row for key, row in with_figures(tmp_path, "param_updated").items() if key[0] == 0},
        named(0, "param_updated", updated),
    )
    said = capfd.readouterr().err
    assert "does not see the Cells inside compiled code" in said and "left something" not in said
    assert ("sees no gradients" in said) == (style != "return_grad")


@pytest.mark.parametrize("steps_by_itself", [True, False])
def test_the_second_monitor(tmp_path, steps_by_itself):
    model = small_model()
    optimizer = nn.Adam(model.trainable_params())
    parts = {name: {"enabled": True} for name in ("module", "weight_grad", "optimizer", "param")}
    settings = {"monitors": parts, "patch_optimizer_step": steps_by_itself}
    gradients = by_hand(model, *batch(0))[2]
    monitor = AnyMonitorV2(config_file(tmp_path, framework="mindspore", **settings))
    monitor.start(model, optimizer)
    train(loop(model, optimizer), 1)
    monitor.step()
    monitor.stop()
    found = figures(tmp_path)
    assert (0, "actv_grad", "fc2.grad_input.0", 0) in found
    for kind, factor in (("grad_reduced", 1), ("exp_avg", 0.1)):
        norms = {name: found[0, kind, name, None]["norm"] for name in NAMES}
        wanted = {name: factor * np.linalg.norm(one) for name, one in gradients.items()}
        assert norms == pytest.approx(wanted, 1e-5)
    assert (tmp_path / "rank_0/weight_grad_step0-0.csv").exists()


def test_what_belongs_to_another_framework_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"monitor\.json.*use that of tensorprobe\.pytorch"):
        TrainerMonitorV2(config_file(tmp_path, framework="pytorch"))
    with pytest.raises(ValueError, match="fr must be"):
        TrainerMonitorV2(config_file(tmp_path), fr="jax")
    monitor = TrainerMon(config_file(tmp_path, **WEIGHTS))
    with pytest.raises(TypeError, match=r"mindspore\.nn\.Cell"):
        monitor.set_monitor(torch.nn.Linear(2, 2), None)
    with pytest.raises(TypeError, match="optimizer must be"):
        monitor.set_monitor(small_model(), "adam")


def test_the_gradient_probe(tmp_path, monkeypatch):
    monkeypatch.setattr(PrecisionDebugger, "_instance", None)
    model = small_model()
    optimizer, config = nn.SGD(model.trainable_params()), tmp_path / "config.json"
    settings = {"task": "grad_probe", "dump_path": str(tmp_path / "probe"), "step": [1]}
    config.write_text(json.dumps(settings | {"grad_probe": {"grad_level": "L2"}}))
    debugger, step = PrecisionDebugger(config), one_step_cell(model, optimizer)
    debugger.monitor(optimizer)
    step(*batch(0))
    gradients = by_hand(model, *batch(1))[2]
    step(*batch(1))
    debugger._close()
    (summary,) = (tmp_path / "probe/rank0").glob("grad_summary_*.csv")
    with summary.open(encoding="utf-8-sig") as file:
        norms = {row["param_name"]: float(row["norm"]) for row in csv.DictReader(file)}
    assert norms == pytest.approx(
        {key: np.linalg.norm(one) for key, one in gradients.items()}, 1e-5
    )
    for name, one in gradients.items():
        np.testing.assert_array_equal(np.load(tmp_path / f"probe/rank0/step1/{name}.npy"), one > 0)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_hooks_on_one_function_leave_in_any_order(order):
    def function():
        return []

    def adding(mark):
        return lambda inner: lambda _args, _kwargs: [*inner(), mark]

    code, hooks = function.__code__, [Diversion(function, adding(at)) for at in range(3)]
    for _ in range(2):
        for hook in hooks:
            hook.put()
        for count, at in enumerate(order):
            assert function() == sorted(order[count:])
            hooks[at].lift()
        assert function.__code__ is code and not vars(function)
