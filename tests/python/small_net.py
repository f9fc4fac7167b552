"""A small model, and a recorded training step of it."""

import torch
from torch import nn

from recordings import record


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.GELU())
        self.head = nn.Linear(6, 2)

    def forward(self, x, scale=1.0):
        return self.head(self.block(x)) * scale  # The line that the stack names.


def trained(path, **settings):
    model, x = Net(), torch.randn(5, 4)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

    def run_step(_):
        optimizer.zero_grad()
        model(x, scale=2.0).square().sum().backward()
        optimizer.step()

    return record(path, model, run_step, **settings)
