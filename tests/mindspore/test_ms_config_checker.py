"""ConfigChecker on MindSpore jobs, and on a port against its PyTorch original."""

import csv
import json
import random
import zipfile

import mindspore as ms
import numpy as np
import pytest
import torch
from mindspore import Tensor, amp, nn, ops

from setups import check_config, findings, settings, stored
from tensorprobe import pytorch
from tensorprobe.core import ConfigChecker
from tensorprobe.mindspore import _random_calls, random_save, seed_all

TOKENS = np.arange(12).reshape(3, 4) % 7


class Net(nn.Cell):
    def __init__(self, dropout):
        super().__init__()
        self.embed, self.conv = nn.Embedding(7, 5), nn.Conv1d(4, 4, 1, has_bias=True)
        self.norm, self.drop = nn.BatchNorm1d(4), nn.Dropout(p=dropout)
        self.head = nn.Dense(5, 1)

    def construct(self, tokens):
        return self.head(self.drop(self.norm(self.conv(self.embed(tokens))))).sum()


class Original(torch.nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.embed, self.conv = torch.nn.Embedding(7, 5), torch.nn.Conv1d(4, 4, 1)
        self.norm, self.drop = torch.nn.BatchNorm1d(4), torch.nn.Dropout(dropout)
        self.head = torch.nn.Linear(5, 1)

    def forward(self, tokens):
        return self.head(self.drop(self.norm(self.conv(self.embed(tokens))))).sum()


@pytest.fixture(autouse=True)
def _dropout_comes_back():
    yield
    seed_all()
    pytorch.seed_all()


def job(path, *, seed=1, dropout=0.25, tokens=TOKENS, change=lambda net: net, rm_dropout=False):
    """The losses of two steps, with a snapshot if there is a path."""
    if path:
        ConfigChecker.apply_patches("mindspore")
    seed_all(seed, rm_dropout=rm_dropout)
    net = Net(dropout).set_train()
    net = change(net) or net
    if path:
        ConfigChecker(net, output_zip_path=path, fmk="mindspore", batches=2)
    step = nn.TrainOneStepCell(net, nn.SGD(net.trainable_params(), 1e-3))
    return [step(Tensor(tokens, ms.int32)).item() for _ in range(3)]


@pytest.mark.parametrize("rm_dropout", [False, True])
def test_equal_jobs_agree_and_stay_as_they_were(tmp_path, capfd, rm_dropout):
    codes = ops.dropout.__code__, nn.Cell.__call__.__code__, np.random.rand, random.random
    losses = [
        job(path, rm_dropout=rm_dropout) for path in (tmp_path / "a.zip", tmp_path / "b.zip", None)
    ]
    assert losses[0] == losses[1] == losses[2]
    ones = ops.ones(99)
    assert bool((ops.dropout(ones) == ones).all()) == rm_dropout
    seed_all()
    assert codes == (ops.dropout.__code__, nn.Cell.__call__.__code__, np.random.rand, random.random)
    assert "tensorprobe:" not in capfd.readouterr().err
    answer = check_config(capfd, tmp_path / "out", tmp_path / "a.zip", tmp_path / "b.zip")
    assert (answer.status, answer.verdict) == (0, "same"), answer.out
    snapshot = stored(tmp_path / "a.zip")
    assert list(snapshot["buffers"][0]) == ["norm.moving_mean", "norm.moving_variance"]
    assert snapshot["batches"][1]["args.0"]["Norm"] == pytest.approx(np.linalg.norm(TOKENS))


def freeze(net):
    net.head.bias.requires_grad = False


def draw(_net):
    ops.randn(2)


@pytest.mark.parametrize(
    ("options", "name", "effect"),
    [
        ({"seed": 2}, "mindspore.set_seed", "results"),
        ({"dropout": 0.5}, "mindspore.nn.Dropout", "results"),
        ({"tokens": TOKENS[::-1].copy()}, "args.0", "results"),
        ({"change": draw}, "mindspore.ops.randn", "results"),
        ({"change": freeze}, "frozen_weights", "results"),
        ({"change": lambda net: net.norm.set_train(False) and net}, "modules_in_eval", "results"),
        ({"change": lambda net: net.head.to_float(ms.float16) and net}, "cell_dtypes", "rounding"),
        ({"change": lambda net: amp.auto_mixed_precision(net, "auto")}, "autocast", "rounding"),
    ],
)
def test_a_difference_is_named(tmp_path, capfd, options, name, effect):
    job(tmp_path / "a.zip", **options)
    job(tmp_path / "b.zip")
    answer = check_config(capfd, tmp_path / "out", tmp_path / "a.zip", tmp_path / "b.zip")
    assert answer.status == 1 and findings(answer)[name] == effect, answer.out


def test_a_model_inside_compiled_code_is_seen_from_outside(tmp_path):
    net = nn.SequentialCell(nn.Dense(2, 2), nn.Dropout(p=0.5)).set_train()

    def forward(x):
        return ops.dropout(net(x)).sum()

    find = ms.value_and_grad(forward, None, net.trainable_params())

    @ms.jit
    def double(x):
        return x * 2

    @ms.jit
    def step(x):
        return find(x)[0]

    ConfigChecker.apply_patches("mindspore")
    ConfigChecker(net, output_zip_path=tmp_path / "a.zip", fmk="mindspore", batches=1)
    step(double(Tensor([[1.0, 1.0]])))
    snapshot = stored(tmp_path / "a.zip")
    assert snapshot["batches"][0]["args.0"]["Max"] == 2
    assert snapshot["weights"][0]["0.bias"]["Max"] == net[0].bias.asnumpy().max()
    assert settings(tmp_path / "a.zip", "switches")["compiled"] == "true"


def port(tmp_path, capfd, *, dropout=0.25, rm_dropout=True, change=lambda net: None):
    ConfigChecker.apply_patches()
    pytorch.seed_all(1, rm_dropout=rm_dropout)
    original = Original(0.25)
    values = {name: one.numpy().copy() for name, one in original.state_dict().items()}
    ConfigChecker(original, output_zip_path=tmp_path / "pt.zip", batches=1)
    original(torch.tensor(TOKENS))

    def load(net):
        net.embed.embedding_table.set_data(Tensor(values["embed.weight"]))
        for name, one in net.parameters_and_names():
            if name in values:
                one.set_data(Tensor(values[name].reshape(one.shape)))
        change(net)
        np.random.seed(1)

    job(tmp_path / "ms.zip", dropout=dropout, rm_dropout=rm_dropout, change=load)
    return check_config(capfd, tmp_path / "out", tmp_path / "ms.zip", tmp_path / "pt.zip")


def test_a_port_is_compared_where_the_frameworks_can_agree(tmp_path, capfd):
    answer = port(tmp_path, capfd)
    assert (answer.status, answer.verdict) == (0, "equivalent"), answer.out + answer.err
    assert "One is MindSpore and the other PyTorch" in answer.out
    answer = port(tmp_path, capfd, change=lambda net: net.norm.gamma.set_data(ops.zeros(4)))
    assert findings(answer) == {"norm.weight": "results"}
    answer = port(tmp_path, capfd, rm_dropout=False)
    assert findings(answer) == {"dropout": "results"} and "rm_dropout=True" in answer.out
    assert "another share" in port(tmp_path, capfd, rm_dropout=False, dropout=0.75).out


def test_msprobes_zip_has_the_moving_statistics_among_its_weights(tmp_path, capfd):
    net = nn.BatchNorm1d(2)
    ConfigChecker(net, output_zip_path=tmp_path / "ours.zip", fmk="mindspore", batches=1)
    net(Tensor(np.ones((2, 2)), ms.float32))
    values = {"gamma": 1, "beta": 0, "moving_mean": 0, "moving_variance": 2}
    weights = {
        name: {"max": one, "min": one, "mean": one, "norm": one * 2**0.5}
        for name, one in values.items()
    }
    with zipfile.ZipFile(tmp_path / "theirs.zip", "w") as theirs:
        theirs.writestr("weights/step0/rank0/weight.json", json.dumps(weights))
    answer = check_config(capfd, tmp_path / "out", tmp_path / "ours.zip", tmp_path / "theirs.zip")
    assert findings(answer) == {"moving_variance": "results"}


def test_random_save_goes_on_past_a_compilation(tmp_path):
    @ms.jit
    def compiled(x):
        return ops.dropout(x, 0.5)

    drawn = ops.randn
    random_save(tmp_path)
    try:
        drawn(2)
        assert compiled(ops.ones(3)).shape == (3,)
        np.random.rand()
        ops.dropout(ops.ones(2), 0.5)
    finally:
        functions = _random_calls.random_functions
        functions.stop_listening(*functions._listeners)
    (path,) = tmp_path.glob("random_proc*.csv")
    with path.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    names = ["mindspore_random.randn.0", "numpy_random.rand.0", "mindspore_random.dropout.0"]
    assert [row["api_name"] for row in rows] == names
    assert "drawn(2)" in rows[0]["stack"]
