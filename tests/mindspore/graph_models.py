"""A small model to compile, with faults that can be turned on, each on a line that it names."""

from pathlib import Path

import mindspore
import numpy as np
from mindspore import Tensor, nn, ops

WIDTH = 16


def line_of(fault):
    lines = Path(__file__).read_text().splitlines()
    number = next(at for at, line in enumerate(lines, 1) if line.endswith(f"# {fault}"))
    return f"{Path(__file__).name}:{number}"


class Block(nn.Cell):
    def __init__(self, fault):
        super().__init__()
        self.norm = nn.LayerNorm((WIDTH,), epsilon=1e-2 if fault == "epsilon" else 1e-5)
        self.fc = nn.Dense(WIDTH, WIDTH)
        self.drop = nn.Dropout(p=0.25)
        self.scale = 0.51 if fault == "scale" else 0.5
        self.shift = -9.0 if fault == "nan" else 2.0
        self.rounds_otherwise = fault == "noise"

    def construct(self, x):
        h = self.norm(x)  # epsilon
        h = ops.tanh(self.fc(h))  # weight
        h = h * self.scale  # scale
        h = ops.tanh(self.drop(h))
        h = ops.log(h + self.shift)  # nan
        return x + (h * (1 / 3) if self.rounds_otherwise else h / 3)


class Net(nn.Cell):
    def __init__(self, fault=None):
        super().__init__()
        self.stem = nn.SequentialCell(nn.Conv1d(2, 2, 3), nn.BatchNorm1d(2), nn.Flatten())
        self.blocks = nn.CellList([Block(fault if fault == "noise" else None), Block(fault)])
        self.act = nn.Tanh()
        self.head = nn.Dense(WIDTH, 3)
        random = np.random.default_rng(0)
        for parameter in self.trainable_params():
            parameter.set_data(Tensor(random.normal(0, 0.4, parameter.shape).astype("f4")))
        if fault == "weight":
            weight = self.blocks[1].fc.weight
            weight.set_data(Tensor(weight.asnumpy().T.copy()))
        self.set_train()

    def construct(self, x):
        x = self.act(self.stem(x))
        for block in self.blocks:
            x = block(x)
        return self.head(self.act(x))


class JitNet(Net):
    @mindspore.jit
    def construct(self, x):
        x = self.act(self.stem(x))
        for block in self.blocks:
            x = block(x)
        return self.head(self.act(x))


def batch(step):
    random = np.random.default_rng(step)
    return [Tensor(random.normal(size=shape).astype("f4")) for shape in ((6, 2, 8), (6, 3))]


def trainer(fault=None, kind=Net, dropout=True):
    """The model, and what trains it for one step."""
    mindspore.set_seed(1)
    net = kind(fault)
    for block in net.blocks:
        block.drop.set_train(dropout)
    optimizer = nn.Adam(net.trainable_params(), 0.011 if fault == "lr" else 0.01)
    with_loss = nn.WithLossCell(net, nn.MSELoss())
    if mindspore.get_context("mode") == mindspore.GRAPH_MODE:
        train = nn.TrainOneStepCell(with_loss, optimizer)
        return net, lambda step: train(*batch(step))
    differentiate = mindspore.value_and_grad(with_loss, None, optimizer.parameters)
    return net, lambda step: optimizer(differentiate(*batch(step))[1])


def state(net):
    return b"".join(parameter.asnumpy().tobytes() for parameter in net.get_parameters()).hex()
