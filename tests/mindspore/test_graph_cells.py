"""The Cells inside compiled graphs, at levels L0 and mix."""

import contextlib

import mindspore
import numpy as np
import pytest
from mindspore import Tensor, nn, ops

from graph_models import JitNet, Net, state, trainer
from ms_recordings import calls, record
from recordings import compare, records
from tensorprobe.mindspore import _graph_taps


@contextlib.contextmanager
def mode_for(kind):
    mindspore.set_context(mode=mindspore.GRAPH_MODE if kind is Net else mindspore.PYNATIVE_MODE)
    try:
        yield
    finally:
        mindspore.set_context(mode=mindspore.PYNATIVE_MODE)


def recorded(path, fault=None, kind=Net, gives_model=True, dropout=False, **settings):
    net, train = trainer(fault, kind, dropout)
    record(path, net if gives_model else None, train, steps=2, **{"level": "L0"} | settings)
    return net


@pytest.fixture(scope="module")
def eager(tmp_path_factory):
    path = tmp_path_factory.mktemp("eager") / "dump"
    recorded(path)
    return path


@pytest.mark.parametrize("kind", [Net, JitNet])
def test_taps_change_no_result(tmp_path, kind):
    with mode_for(kind):
        tapped = recorded(tmp_path / "dump", None, kind, dropout=True, level="mix", step=[1])
        net, train = trainer(None, kind)
        train(0), train(1)
    assert state(tapped) == state(net)
    assert "Cell.blocks.1.Block.backward.0" in records(tmp_path / "dump", step=1)
    assert not any("construct" in vars(cell) for _, cell in tapped.cells_and_names())


def test_a_graph_agrees_with_pynative(eager, tmp_path):
    with mode_for(Net):
        recorded(tmp_path / "dump", gives_model=False)
    answer = compare(tmp_path / "dump", eager, tmp_path)
    assert answer.status == 0, answer.out + answer.err
    ours, theirs = records(tmp_path / "dump"), records(eager)
    assert {name for name in theirs if name.startswith(("Cell.", "Input."))} <= ours.keys()
    assert "Cell.act.Tanh.forward.2" not in ours
    for name in ("Cell.act.Tanh.backward.0", "Cell.act.Tanh.backward.1"):
        norms = [entries[name]["input"][0]["Norm"] for entries in (ours, theirs)]
        assert norms[0] == pytest.approx(norms[1], 1e-4)


def test_a_fault_in_a_graph_is_found_in_its_cell(eager, tmp_path):
    recorded(tmp_path / "dump", "epsilon", JitNet)
    assert compare(tmp_path / "dump", eager, tmp_path).cause["module"] == "blocks.1.norm"


class Parts(nn.Cell):
    def construct(self, x, scale=1.0, mask=None):
        return (x * scale).astype(mindspore.bfloat16), [x + 1, None], {"sum": x.sum()}


class Holder(nn.Cell):
    def __init__(self):
        super().__init__()
        self.parts = Parts()

    @mindspore.jit
    def construct(self, x):
        narrow, rest, named = self.parts(x, scale=0.5)
        return ops.cast(narrow, mindspore.float32) + rest[0] + named["sum"]


def test_nested_values_keep_their_form(tmp_path):
    x, holder = Tensor(np.arange(4, dtype="f4")), Holder()
    entry = calls(tmp_path, lambda: holder(x), level="L0")["Cell.parts.Parts.forward.0"]
    assert entry["input_kwargs"] == {"scale": {"type": "float", "value": 0.5}}
    narrow, rest, named = entry["output"]
    assert (narrow["dtype"], narrow["Max"]) == ("BFloat16", 1.5)
    assert (rest[0]["Max"], rest[1], named["sum"]["Max"]) == (4, None, 6)


class Narrow(nn.Cell):
    def __init__(self):
        super().__init__()
        self.fc = nn.Dense(4, 4).to_float(mindspore.float16)
        self.kept = nn.Dense(4, 4)
        self.kept.recompute()

    def construct(self, x):
        return self.kept(self.fc(self.fc(x)).float()).sum()


def test_casts_and_recomputation_stay_as_they_are(tmp_path):
    x, gradients = Tensor(np.linspace(0, 1, 8, dtype="f4").reshape(2, 4)), []

    def differentiate():
        mindspore.set_seed(0)
        net = Narrow()
        found = mindspore.jit(mindspore.grad(net, None, net.trainable_params()))(x)
        gradients.append([gradient.asnumpy().tolist() for gradient in found])

    entries = calls(tmp_path, differentiate, level="L0")
    differentiate()
    assert gradients[0] == gradients[1]
    assert entries["Cell.fc.Dense.forward.1"]["output"][0]["dtype"] == "Float16"
    assert not {"Cell.fc.Dense.forward.2", "Cell.kept.Dense.forward.1"} & entries.keys()


def test_a_graph_that_refuses_the_taps_runs_without(tmp_path, monkeypatch, capfd):
    def refused(self, x, scale):
        return ops.matmul(x, ops.ones((7, 7)))

    monkeypatch.setattr(_graph_taps, "tapped_construct", lambda *_: refused)
    x, holder, results = Tensor(np.ones(4, "f4")), Holder(), []
    calls(tmp_path, lambda: results.append(holder(x)), level="L0")
    assert results[0].asnumpy().tolist() == [6.5] * 4
    assert "the Cells inside Holder are not recorded" in capfd.readouterr().err
    calls(tmp_path / "later", lambda: holder(x), level="L0")
    assert "compiled before the PrecisionDebugger" in capfd.readouterr().err
