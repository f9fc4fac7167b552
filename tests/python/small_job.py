"""A small training job, and ways to change it."""

import torch
import torch.nn.functional as F
from torch import nn

from recordings import compare, record


class Activation(nn.Module):
    def __init__(self):
        super().__init__()
        self.function = F.gelu

    def forward(self, x):
        return self.function(x)


class Scale(torch.autograd.Function):
    """The identity, with a factor in each direction that no recording shows."""

    factors = (1.0, 1.0)

    @staticmethod
    def forward(ctx, x):
        return torch.from_numpy(x.detach().numpy() * Scale.factors[0])

    @staticmethod
    def backward(ctx, gradient):
        return gradient * Scale.factors[1]


class Job:
    def __init__(self):
        torch.manual_seed(0)
        block = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 32), Activation())
        self.model = nn.Sequential(nn.Linear(16, 32), block, nn.Linear(32, 4))
        self.norm, self.linear, self.activation = block
        self.data = list(torch.randn(3, 8, 16))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.05)
        self.autocast = False
        self.before_step = lambda step: None

    def run_step(self, step):
        self.before_step(step)
        self.optimizer.zero_grad()
        with torch.autocast("cpu", enabled=self.autocast):
            loss = self.model(self.data[step]).float().square().mean()
        loss.backward()
        self.optimizer.step()


def recorded(path, change=lambda job: None, steps=3, **settings):
    job = Job()
    change(job)
    return record(path, job.model, job.run_step, steps=steps, **settings)


def against_clean(folder, change, *flags, **settings):
    golden = recorded(folder / "golden", **settings)
    return compare(recorded(folder / "target", change, **settings), golden, folder / "out", *flags)


def with_activation(function):
    return lambda job: setattr(job.activation, "function", function)


def in_bfloat16(job):
    job.autocast = True


def tanh_gelu(x):
    return F.gelu(x, approximate="tanh")


def transpose_weight(job):
    job.linear.weight.data = job.linear.weight.data.t().contiguous()
