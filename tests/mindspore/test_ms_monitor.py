"""The monitor and the gradient probe on MindSpore, against float64 NumPy."""

import contextlib
import csv
import json
from collections import OrderedDict

import mindspore as ms
import numpy as np
import pytest
import torch
from mindspore import Tensor, amp, mint, nn, ops
from mindspore.experimental import optim

import monitored
from monitored import EVERYTHING, OPS, WEIGHTS, assert_figures, config_file, figures, of_kinds
from tensorprobe._alias.msprobe.core.monitor_v2.trainer import TrainerMonitorV2 as AnyMonitorV2
from tensorprobe._command import run_command
from tensorprobe.mindspore import PrecisionDebugger, TrainerMon, TrainerMonitorV2, seed_all

ALL = EVERYTHING | {"mg_direction": True, "ur_distribution": True, "ops": OPS}
NAMES = ["fc1.weight", "fc1.bias", "fc2.weight", "fc2.bias"]


@contextlib.contextmanager
def monitoring(folder, model, optimizer, **settings):
    monitor = TrainerMon(config_file(folder, **settings))
    monitor.set_monitor(model, optimizer)
    try:
        yield monitor
    finally:
        monitor.stop()


@pytest.fixture(autouse=True)
def _nothing_is_left_out(capfd):
    yield
    assert "left something out" not in capfd.readouterr().err


def oracle(values):
    return monitored.oracle(torch.from_numpy(np.array(values, np.float64)))


def wide(tensor):
    return tensor.astype(ms.float32).asnumpy().astype(np.float64)


def small_model(**more):
    seed_all(1)
    layers = {"fc1": nn.Dense(4, 8), "act": nn.Tanh(), **more, "fc2": nn.Dense(8, 2)}
    return nn.SequentialCell(OrderedDict(layers)).set_train()


def batch(seed):
    rng = np.random.default_rng(seed)
    return Tensor(rng.normal(size=(6, 4)), ms.float32), Tensor(rng.normal(size=(6, 2)), ms.float32)


def gradients_of(model):
    loss = nn.MSELoss()
    return ms.value_and_grad(lambda x, y: loss(model(x), y), None, model.trainable_params())


def loop(model, optimizer):
    find = gradients_of(model)
    return lambda x, y: optimizer(find(x, y)[1])


def one_step_cell(model, optimizer, **options):
    return nn.TrainOneStepCell(nn.WithLossCell(model, nn.MSELoss()), optimizer, **options)


def train(step, steps=3):
    for at in range(steps):
        step(*batch(at))


def by_hand(model, x, y):
    """The activations, their gradients and the weights' gradients of `small_model`."""
    w1, b1, w2, b2 = map(wide, model.trainable_params())
    x, y = wide(x), wide(y)
    inner = x @ w1.T + b1
    hidden = np.tanh(inner)
    out = hidden @ w2.T + b2
    d_out = 2 * (out - y) / out.size
    d_hidden = d_out @ w2
    d_inner = d_hidden * (1 - hidden**2)
    sides = ["fc1.output act.input", "act.output fc2.input", "fc2.output"]
    values = {"fc1.input": x} | {
        name: one
        for names, one in zip(sides, (inner, hidden, out), strict=True)
        for name in names.split()
    }
    flows = {
        name: one
        for names, one in zip(sides, (d_inner, d_hidden, d_out), strict=True)
        for name in names.split()
    }
    weights = d_inner.T @ x, d_inner.sum(0), d_out.T @ hidden, d_out.sum(0)
    return values, flows, dict(zip(NAMES, weights, strict=True))


def with_figures(folder, *kinds):
    return {
        key: row
        for key, row in of_kinds(figures(folder), *kinds).items()
        if row["norm"] is not None
    }


def named(step, kind, values, micro_step=None):
    return {(step, kind, name, micro_step): oracle(one) for name, one in values.items()}


def weights_of(model):
    return dict(zip(NAMES, map(wide, model.trainable_params()), strict=True))


@pytest.mark.parametrize(
    ("make", "driver"),
    [
        (nn.Adam, loop),
        (nn.AdamWeightDecay, one_step_cell),
        (optim.Adam, loop),
        (optim.AdamW, loop),
    ],
)
def test_figures_are_those_of_float64(tmp_path, make, driver):
    model = small_model()
    optimizer = make(model.trainable_params())
    eps = 1e-6 if make is nn.AdamWeightDecay else 1e-8
    step, expected, directions = driver(model, optimizer), {}, {}
    means, squares = dict.fromkeys(NAMES, 0), dict.fromkeys(NAMES, 0)
    with monitoring(tmp_path, model, optimizer, targets=["fc1", "act", "fc2"], **ALL):
        for at in range(3):
            values, flows, gradients = by_hand(model, *batch(at))
            expected |= named(at, "actv", values, 0) | named(at, "actv_grad", flows, 0)
            expected |= named(at, "grad_unreduced", gradients)
            expected |= named(at, "grad_reduced", gradients)
            expected |= named(at, "param_origin", weights_of(model))
            if at:
                expected |= named(at, "exp_avg", means) | named(at, "exp_avg_sq", squares)
            step(*batch(at))
            expected |= named(at, "param_updated", weights_of(model))
            for name, one in gradients.items():
                directions[at, name] = (np.sign(one) == np.sign(means[name])).mean() if at else 1
                means[name] = 0.9 * means[name] + 0.1 * one
                squares[name] = 0.999 * squares[name] + 0.001 * one**2
                root = np.sqrt(squares[name] / (1 - 0.999 ** (at + 1)))
                update = means[name] / (1 - 0.9 ** (at + 1)) / (root + eps)
                directions[at, name, "update"] = np.linalg.norm(update)
    found = with_figures(tmp_path, *{kind for _, kind, _, _ in expected})
    # MindSpore takes 1 - beta2 in float32.
    for key in [key for key in expected if key[1] == "exp_avg_sq"]:
        assert found.pop(key)["norm"] == pytest.approx(expected.pop(key)["norm"], 1e-4)
    assert_figures(found, expected)
    rows = of_kinds(figures(tmp_path), "mg_direction").items()
    taken = {(at, name): row["mg_direction"] for (at, _, name, _), row in rows}
    rows = of_kinds(figures(tmp_path), "adam_update").items()
    taken |= {(at, name, "update"): row["norm"] for (at, _, name, _), row in rows}
    assert taken == pytest.approx(directions, 1e-4)


@pytest.mark.parametrize("make", [nn.Momentum, nn.SGD, optim.SGD, mint.optim.SGD])
def test_momentum_is_a_first_moment(tmp_path, make):
    model = small_model()
    optimizer = make(model.trainable_params(), 0.1, 0.9)
    first = by_hand(model, *batch(0))[2]
    with monitoring(tmp_path, model, optimizer, mv_distribution=True, start_step=1, ops=OPS):
        train(loop(model, optimizer), 2)
    assert_figures(with_figures(tmp_path, "exp_avg", "exp_avg_sq"), named(1, "exp_avg", first))


def test_micro_steps_add_up_and_clipping_comes_between(tmp_path):
    model = small_model()
    optimizer, find = nn.SGD(model.trainable_params()), gradients_of(model)
    parts = [by_hand(model, *batch(at))[2] for at in range(3)]
    sums = [
        {name: sum(part[name] for part in parts[: at + 1]) for name in NAMES} for at in range(3)
    ]
    with monitoring(tmp_path, model, optimizer, monitor_mbs_grad=True, ops=OPS, **EVERYTHING):
        model(batch(9)[0])  # No gradient, so no micro-step.
        found = [find(*batch(at))[1] for at in range(3)]
        optimizer(tuple(ops.clamp(sum(each), -0.1, 0.1) for each in zip(*found, strict=True)))
    expected = named(
        0, "grad_reduced", {name: one.clip(-0.1, 0.1) for name, one in sums[2].items()}
    )
    for at in range(3):
        expected |= named(0, "grad_unreduced", sums[at], at)
    assert_figures(with_figures(tmp_path, "grad_reduced", "grad_unreduced"), expected)
    assert {key[3] for key in of_kinds(figures(tmp_path), "actv")} == {0, 1, 2}


class Halves(nn.Cell):
    def __init__(self, whole):
        super().__init__(auto_prefix=False)
        self.front, self.fc2 = (
            nn.SequentialCell(OrderedDict(fc1=whole.fc1, act=whole.act)),
            whole.fc2,
        )

    def construct(self, x):
        return self.fc2(self.front(x))


@pytest.mark.parametrize("is_reentrant", [True, False])
def test_a_recomputation_counts_once(tmp_path, is_reentrant):
    model = Halves(small_model())
    model.front.recompute(use_reentrant=is_reentrant)
    optimizer = nn.SGD(model.trainable_params())
    values, flows, gradients = by_hand(model, *batch(0))
    with monitoring(tmp_path, model, optimizer, ops=OPS, **EVERYTHING):
        train(loop(model, optimizer), 1)
    found = with_figures(tmp_path, "actv", "actv_grad", "grad_unreduced")
    outer = {"input", "output"}
    found = {(*key[:2], key[2].removeprefix("front."), key[3]): row for key, row in found.items()}
    found = {key: row for key, row in found.items() if key[2].lstrip(".") not in outer}
    found.pop((0, "actv_grad", "fc1.input", 0), None)  # Only a reentrant pass works it out.
    expected = named(0, "actv", values, 0) | named(0, "actv_grad", flows, 0)
    assert_figures(found, expected | named(0, "grad_unreduced", gradients))


class WithOwnLoss(nn.Cell):
    def __init__(self):
        super().__init__()
        self.body = small_model()

    def construct(self, x, y):
        return ((self.body(x) - y) ** 2).mean()


def test_a_cell_with_its_own_loss_under_model_train(tmp_path):
    model = WithOwnLoss()
    values, flows, _ = by_hand(model.body, *batch(0))
    trainer = ms.Model(model, optimizer=nn.Adam(model.trainable_params()))
    columns = [np.stack([batch(at)[side].asnumpy() for at in range(2)]) for side in (0, 1)]
    data = ms.dataset.NumpySlicesDataset(tuple(columns), shuffle=False)
    with monitoring(tmp_path, model, None, targets=["body.fc2"], ops=OPS, **EVERYTHING):
        trainer.train(1, data)
    assert monitored.steps_of(tmp_path) == [0, 1]
    expected = {}
    for kind, source in (("actv", values), ("actv_grad", flows)):
        expected |= named(
            0, kind, {f"body.{name}": source[name] for name in ("fc2.input", "fc2.output")}, 0
        )
    found = with_figures(tmp_path, "actv", "actv_grad")
    assert_figures({key: row for key, row in found.items() if key[0] == 0}, expected)
    assert len(with_figures(tmp_path, "grad_reduced")) == 4


@pytest.mark.parametrize("is_recomputed", [False, True])
def test_the_run_stays_the_same_beside_the_recorder(tmp_path, is_recomputed):
    def run(watch):
        seed_all(1)  # A dropout layer takes its seed when it is made.
        model = small_model(drop=nn.Dropout(p=0.3), norm=nn.BatchNorm1d(8))
        if is_recomputed:
            model.act.recompute()
        optimizer = nn.Adam(model.trainable_params())
        step = one_step_cell(model, optimizer)
        with watch(model, optimizer):
            losses = [step(*batch(at)) for at in range(4)]
        return [one.asnumpy().tobytes() for one in (*losses, *step.get_parameters())]

    alert = {"rules": [{"rule_name": "AnomalyNan", "args": {"threshold": 1e-9}}]}
    settings = ALL | {"recording_l2_features": True, "l2_targets": {"linear_hook": []}}
    settings |= {"alert": alert | {"record_next_step": True}, "cc_distribution": {"enable": True}}
    watched = run(lambda *both: monitoring(tmp_path, *both, **settings))
    assert watched == run(lambda *_: contextlib.nullcontext())
    recorded = json.loads((tmp_path / "recorded/step1/rank0/dump.json").read_text())["data"]
    assert "Cell.fc1.Dense.backward.0" in recorded
    found = of_kinds(figures(tmp_path), "actv", "actv_grad", "grad_unreduced")
    by_step = [{key[1:] for key in found if key[0] == at} for at in range(4)]
    assert by_step == [by_step[0]] * 4 and ("actv_grad", "act.input", 0) in by_step[0]
    assert {key[2] for key in by_step[0] if key[0] == "actv"} == {0}


def test_features(tmp_path):
    class Attention(nn.Cell):
        def construct(self, query, key):
            return query * key

    class Block(nn.Cell):
        def __init__(self):
            super().__init__()
            self.core, self.router = Attention(), nn.Dense(4, 3)

        def construct(self, x):
            return self.router(self.core(x, x * 2 + 1)).sum()

    def softmax(scores):
        return np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)

    def entropy(shares):
        return -(shares * np.log(shares + 1e-300)).sum(-1).mean()

    model, x = Block(), np.random.default_rng(0).normal(size=(5, 2, 2, 4))
    optimizer = nn.SGD(model.trainable_params())
    weight, bias = map(wide, model.trainable_params())
    kinds = ["linear_hook", "attention_hook", "moe_router_weight_hook", "moe_router_logit_hook"]
    targets = {kind: [] for kind in kinds}
    with monitoring(tmp_path, model, optimizer, recording_l2_features=True, l2_targets=targets):
        optimizer(ms.grad(model, None, optimizer.parameters)(Tensor(x, ms.float32)))
    head, units = x[:, 0, 0], weight / np.linalg.norm(weight, axis=1, keepdims=True)
    shares = softmax(np.where(np.tri(5), head @ (head * 2 + 1).T / 2, -np.inf))
    expected = {
        "kernel_norm": np.linalg.norm(weight, 2),
        "sr": np.linalg.norm(weight) / np.linalg.norm(weight, 2),
        "entropy": entropy(shares),
        "softmax_max": shares.max(-1).mean(),
        "router_weight_similarity": (units @ units.T)[np.triu_indices(3, 1)].mean(),
        "per_token_expert_entropy": entropy(softmax(x * (x * 2 + 1) @ weight.T + bias)),
    }
    rows = figures(tmp_path).values()
    found = {name: row[name] for row in rows for name in expected if row[name] is not None}
    assert found == pytest.approx(expected, 1e-4)


def test_bfloat16_needs_no_numpy(tmp_path):
    class Keeper(nn.Optimizer):
        def construct(self, gradients):
            return True

    model = nn.Dense(4, 3, Tensor(np.eye(3, 4) * 3, ms.float32), has_bias=False)
    model.weight.set_dtype(ms.bfloat16)
    optimizer = Keeper(0.1, model.trainable_params())
    with monitoring(tmp_path, model, optimizer, **ALL):
        assert model.weight.dtype == ms.bfloat16
        optimizer((Tensor(np.full((3, 4), 0.5), ms.bfloat16),))
    expected = named(0, "grad_reduced", {"weight": np.full((3, 4), 0.5)})
    expected |= named(0, "param_origin", {"weight": np.eye(3, 4) * 3})
    assert_figures(with_figures(tmp_path, "grad_reduced", "param_origin"), expected)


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
