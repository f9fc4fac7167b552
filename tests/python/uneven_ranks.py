"""Usage: uneven_ranks.py FOLDER RANKS CASE... Small models whose ranks do not all do the same.

Each case is named <layout>-<variant>-<level>. A fault is on rank 1.
"""

import functools
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import fully_shard

from gloo_ranks import record_cases


class Perceptron(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.act, self.down = nn.Linear(16, 64, False), nn.ReLU(), nn.Linear(64, 24, False)
        self.reduces = False

    def forward(self, x):
        y = self.down(self.act(self.up(x)))
        if self.reduces:
            dist.all_reduce(y)
        return y


class Attention(nn.Module):
    """Shares its keys among the heads in a faster way if no sample needs a mask."""

    def __init__(self):
        super().__init__()
        self.q, self.kv = nn.Linear(16, 16), nn.Linear(16, 8)

    def forward(self, x, mask):
        q, kv = (f(x).unflatten(-1, (-1, 4)).transpose(1, 2) for f in (self.q, self.kv))
        if mask is None:
            return F.scaled_dot_product_attention(q, kv, kv, enable_gqa=True)
        kv = kv.repeat_interleave(2, 1)
        return F.scaled_dot_product_attention(q, kv, kv, mask)


def inference(layout, variant, rank):
    model = Perceptron()
    if layout == "by_hand":
        model.up.weight = nn.Parameter(model.up.weight.chunk(2, 0)[rank].clone())
        model.down.weight = nn.Parameter(model.down.weight.chunk(2, 1)[rank].clone())
        model.reduces = variant not in ("unreduced", "reduced_later")
    if layout == "fsdp":
        for module in (model.up, model.down, model):
            fully_shard(module, mesh=dist.init_device_mesh("cpu", (2,)))
    if rank == 1 and variant == "gelu":
        model.act = nn.GELU()
    if rank == 1 and variant == "weight":
        model.down.weight.detach().to_local().mul_(1.02)

    @torch.no_grad()
    def run_step(step):
        x = torch.randn(8, 16, generator=torch.Generator().manual_seed(step))
        y = model(x.chunk(2)[rank] if layout == "fsdp" else x)
        if variant == "reduced_later":
            dist.all_reduce(y)

    return model, run_step


def padded_batch(layout, _, rank):
    model = Attention()
    mask = torch.ones(4, 1, 1, 6, dtype=torch.bool)
    mask[0, ..., 4:] = False

    def run_step(step):
        x = torch.randn(4, 6, 16, generator=torch.Generator().manual_seed(step))
        share = slice(None) if layout == "single" else slice(2 * rank, 2 * rank + 2)
        model.zero_grad()
        model(x[share], mask[share] if rank == 0 else None).square().mean().backward()

    return model, run_step


if __name__ == "__main__":
    cases = {}
    for name in sys.argv[3:]:
        layout, variant, level = name.split("-")
        build = padded_batch if variant == "padded" else inference
        cases[name] = (level, functools.partial(build, layout, variant))
    record_cases(cases, int(sys.argv[2]))
