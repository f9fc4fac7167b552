"""The golden run for mlp.cpp. It also writes the input and the weights, as raw float32.

python mlp.py WEIGHTS DUMP
"""

import sys
from itertools import pairwise
from pathlib import Path

import torch
from torch import nn

from tensorprobe.pytorch import PrecisionDebugger, seed_all

BATCH = 4
WIDTHS = [64, 128, 100, 48, 10]


class Layer(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.linear = nn.Linear(before, after)
        self.activation = nn.GELU()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.activation(self.linear(x))


class MLP(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(Layer(*widths) for widths in pairwise(WIDTHS)))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers(x)


def main(weights: str, dump: str) -> None:
    seed_all(0)
    model, x = MLP(), torch.randn(BATCH, WIDTHS[0])
    tensors = [x, *model.parameters()]
    Path(weights).write_bytes(b"".join(tensor.detach().numpy().tobytes() for tensor in tensors))

    debugger = PrecisionDebugger(dump_path=dump, level="mix")
    debugger.start(model)
    with torch.no_grad():
        model(x)
    debugger.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
