"""Monitors for tests, what they wrote, and the same figures from float64 NumPy."""

import contextlib
import json
import sqlite3
from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn

from tensorprobe.pytorch import TrainerMon

WEIGHTS = {"wg_distribution": True, "mv_distribution": True, "param_distribution": True}
EVERYTHING = WEIGHTS | {"xy_distribution": True}
OPS = ["min", "max", "mean", "norm", "zeros", "nans"]


def config_file(folder, **settings):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "monitor.json"
    path.write_text(json.dumps({"output_dir": str(folder), **settings}))
    return path


@contextlib.contextmanager
def monitoring(folder, model, optimizer, arguments=None, **settings):
    monitor = TrainerMon(config_file(folder, **settings))
    monitor.set_monitor(model, optimizer, **arguments or {})
    try:
        yield monitor
    finally:
        monitor.stop()


def query(folder, sql, rank=0):
    (path,) = [*folder.glob(f"*-rank{rank}-*/series.db"), *folder.glob(f"rank_{rank}/series.db")]
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(sql)]


def figures(folder, rank=0):
    """By step, kind, name and micro-step."""
    rows = query(folder, "SELECT * FROM figures", rank)
    return {(row["step"], row["kind"], row["name"], row["micro_step"]): row for row in rows}


def steps_of(folder, kind=None):
    return sorted({step for step, own, _, _ in figures(folder) if kind in (None, own)})


def oracle(tensor):
    values = tensor.detach().to_dense().double().numpy()
    return {
        "min": values.min(),
        "max": values.max(),
        "mean": values.mean(),
        "norm": np.sqrt((values**2).sum()),
        "zeros": (np.abs(values) < 1e-8).mean(),
        "nans": np.isnan(values).sum(),
        "shape": str(list(values.shape)),
    }


def assert_figures(found, expected):
    """Both are by key, and must have the same keys. `expected` holds results of `oracle`."""
    assert found.keys() == expected.keys(), found.keys() ^ expected.keys()
    for key, own in expected.items():
        slack = 1e-6 * max(abs(own["max"]), abs(own["min"]))
        near = {name: pytest.approx(own[name], 1e-5, slack) for name in own.keys() - {"shape"}}
        assert {name: found[key][name] for name in own} == own | near, key


def of_kinds(found, *kinds):
    return {key: row for key, row in found.items() if key[1] in kinds}


def small_model(seed=0, width=8):
    torch.manual_seed(seed)
    layers = {"fc1": nn.Linear(4, width), "act": nn.ReLU(), "fc2": nn.Linear(width, 2)}
    return nn.Sequential(OrderedDict(layers))


def train(model, optimizer, steps=1):
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(16, 4)).square().mean().backward()
        optimizer.step()
