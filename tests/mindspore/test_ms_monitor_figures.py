"""The monitor's figures of a MindSpore job, against float64 NumPy."""

import contextlib
import json
from collections import OrderedDict

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, mint, nn, ops
from mindspore.experimental import optim

import monitored
from monitored import EVERYTHING, OPS, assert_figures, figures, of_kinds
from ms_monitored import (
    ALL,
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
    wide,
    with_figures,
)
from ms_monitored import nothing_is_left_out as nothing_is_left_out
from tensorprobe.mindspore import seed_all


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
