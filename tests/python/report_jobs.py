"""A small job with all that a report marks: micro-steps, recomputation, and ways to go wrong."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from recordings import record

WIDTH, TAIL = 48, 8
STEPS, BAD_STEP = 4, 2


class Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, owner):
        y = np.tanh(x.detach().numpy())
        if owner.skips_tail:
            y[..., -TAIL:] = x.detach().numpy()[..., -TAIL:]
        ctx.save_for_backward(y := torch.from_numpy(y))
        return y

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (1 - ctx.saved_tensors[0] ** 2), None


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.linear = nn.Linear(WIDTH, WIDTH)
        self.skips_tail = False

    def forward(self, x):
        return x + Tanh.apply(self.linear(self.norm(x)), self)  # The first line to blame.


class Gate(nn.Module):
    slope, shift = 0.1, 1.0

    def forward(self, x):
        return (F.leaky_relu(x, self.slope).abs() + self.shift).log()  # The second line to blame.


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(3))
        self.gate = Gate()
        self.head = nn.Linear(WIDTH, 4)

    def forward(self, x):
        y = self.blocks[1](self.blocks[0](x))
        y = checkpoint(self.blocks[2], y, use_reentrant=False)
        return self.head(y * self.gate(x))


def two_faults(model):
    model.blocks[1].skips_tail = True
    model.gate.slope = 0.3


def a_nan(model):
    model.gate.shift = -0.5


def recorded(path, fault=None, **settings):
    """A run with a fault has it from BAD_STEP on, and a little noise in its weights throughout."""
    torch.manual_seed(0)
    model, batches = Model(), torch.randn(STEPS, 2, 3, 10, WIDTH)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for parameter in model.parameters() if fault else ():
        parameter.data *= 1 + 1e-7 * torch.randn_like(parameter)

    def run_step(step):
        if fault and step == BAD_STEP:
            fault(model)
        optimizer.zero_grad()
        for batch in batches[step].unbind():
            model(batch).square().mean().backward()
        optimizer.step()

    return record(path, model, run_step, steps=STEPS, **settings)
