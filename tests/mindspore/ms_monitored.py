"""A small MindSpore job to monitor, and its figures from float64 NumPy."""

import contextlib
from collections import OrderedDict

import mindspore as ms
import numpy as np
import pytest
import torch
from mindspore import Tensor, nn

import monitored
from monitored import EVERYTHING, OPS, config_file, figures, of_kinds
from tensorprobe.mindspore import TrainerMon, seed_all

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


@pytest.fixture(autouse=True)
def nothing_is_left_out(capfd):
    yield
    assert "left something out" not in capfd.readouterr().err
