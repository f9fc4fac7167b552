"""Ports that are compiled, so that only their Cells are on record, or that swap their axes."""

import mindspore as ms
import numpy as np
import pytest
import torch
from mindspore import nn, ops

import ms_recordings
import recordings
from recordings import compare

X, *WEIGHTS = np.random.default_rng(0).normal(0, 0.5, (4, 8, 8)).astype("f4")


class Original(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down, self.head = (torch.nn.Linear(8, 8, bias=False) for _ in WEIGHTS)
        for layer, weight in zip(self.children(), WEIGHTS, strict=True):
            layer.weight.data = torch.tensor(weight)

    def forward(self, x):
        return self.head(x + self.down(torch.tanh(self.up(x))))


class Port(nn.Cell):
    def __init__(self, gain):
        super().__init__()
        self.gain = gain
        layers = (nn.Dense(8, 8, ms.Tensor(weight), has_bias=False) for weight in WEIGHTS)
        self.up, self.down, self.head = layers

    @ms.jit
    def construct(self, x):
        return self.head(x + self.down(ops.tanh(self.up(x) * self.gain)))


@pytest.mark.parametrize("gain", [1.0, 1.5])
def test_a_mistake_between_cells_is_found_at_the_next_cell(tmp_path, gain):
    source, ported = Original(), Port(gain)
    runs = (
        ms_recordings.record(tmp_path / "a", ported, lambda _: ported(ms.Tensor(X)), level="mix"),
        recordings.record(tmp_path / "b", source, lambda _: source(torch.tensor(X)), level="mix"),
    )
    for order in (1, -1):
        answer = compare(*runs[::order], tmp_path / "out")
        if gain == 1:
            assert answer.verdict == "within_noise"
        else:
            assert answer.cause["module"] == "down"
            assert "code that makes this input" in answer.cause["message"]
            assert len(answer.summary["findings"]) == 1


class Swapped(Port):
    def construct(self, x):
        x = x.swapaxes(0, 1)
        return self.head(x + self.down(ops.tanh(self.up(x) * self.gain))).swapaxes(0, 1)


@pytest.mark.parametrize("level", ["mix", "L0"])
@pytest.mark.parametrize("gain", [1.0, 1.5])
def test_a_port_may_keep_the_sequence_first(tmp_path, gain, level):
    source, ported, x = Original(), Swapped(gain), X.reshape(2, 4, 8)
    runs = (
        ms_recordings.record(tmp_path / "a", ported, lambda _: ported(ms.Tensor(x)), level=level),
        recordings.record(tmp_path / "b", source, lambda _: source(torch.tensor(x)), level=level),
    )
    answer = compare(*runs, tmp_path / "out")
    if gain == 1:
        assert answer.verdict == "within_noise", answer.out
    elif level == "L0":
        assert answer.cause["module"] == "down"
    else:
        assert answer.cause["name"] == "Tensor.__mul__.0.forward"
