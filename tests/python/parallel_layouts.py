"""Usage: parallel_layouts.py FOLDER. Four ranks train in each layout, sound and faulty."""

import functools

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import fully_shard

from gloo_ranks import record_cases

RANKS = 4
FAULTY_RANK, FAULTY_STEP = 2, 1


class Kernel(torch.autograd.Function):
    """GELU, which in one direction may be a tenth too large."""

    fault = None

    @staticmethod
    def forward(ctx, x, fault):
        ctx.save_for_backward(x)
        ctx.factor = 1.1 if Kernel.fault == "backward" and fault else 1
        with torch._C.DisableTorchFunction():
            return F.gelu(x) * (1.1 if Kernel.fault == "forward" and fault else 1)

    @staticmethod
    def backward(ctx, gradient):
        with torch._C.DisableTorchFunction():
            return torch.ops.aten.gelu_backward(gradient, *ctx.saved_tensors) * ctx.factor, None


class Activation(nn.Module):
    is_marked = False

    def forward(self, x):
        return Kernel.apply(x, self.is_marked)


class Summed(torch.autograd.Function):
    """All-reduces in one direction, and passes through in the other."""

    reduction = dist.ReduceOp.SUM

    @staticmethod
    def forward(ctx, x, is_forward):
        ctx.is_forward = is_forward
        x = x.clone()
        if is_forward:
            dist.all_reduce(x, Summed.reduction)
        return x

    @staticmethod
    def backward(ctx, gradient):
        gradient = gradient.clone()
        if not ctx.is_forward:
            dist.all_reduce(gradient)
        return gradient, None


class Block(nn.Module):
    def __init__(self, is_split=False):
        super().__init__()
        self.is_split = is_split
        self.norm = nn.LayerNorm(32)
        self.up, self.act, self.down = nn.Linear(32, 64), Activation(), nn.Linear(64, 32)

    def forward(self, x):
        y = Summed.apply(self.norm(x), False) if self.is_split else self.norm(x)
        y = self.down(self.act(self.up(y)))
        return x + (Summed.apply(y, True) if self.is_split else y)


def blocks(is_split=False):
    model = nn.Sequential(Block(is_split), Block(is_split), Block(is_split))
    model[1].act.is_marked = True
    return model


def data_parallel(rank, is_sharded=False):
    if is_sharded:
        model = fully_shard(blocks(), mesh=dist.init_device_mesh("cpu", (RANKS,)))
    else:
        model = nn.parallel.DistributedDataParallel(blocks(), bucket_cap_mb=0.01)
    torch.manual_seed(rank)
    return model, lambda call: call(torch.randn(16, 32)).square().mean().backward()


def tensor_parallel(rank):
    torch.manual_seed(rank)
    model = blocks(is_split=True)
    torch.manual_seed(0)
    return model, lambda call: call(torch.randn(16, 32)).square().mean().backward()


def pipeline(rank):
    torch.manual_seed(rank)

    def run(call):
        passes = []
        for _ in range(2):
            x = torch.randn(16, 32) if rank == 0 else torch.empty(16, 32)
            if rank > 0:
                dist.recv(x, rank - 1)
            passes.append((x, y := call(x.requires_grad_())))
            if rank < RANKS - 1:
                dist.send(y.detach(), rank + 1)
        for x, y in passes:
            if rank == RANKS - 1:
                y.square().mean().backward()
            else:
                dist.irecv(gradient := torch.empty(16, 32), rank + 1).wait()
                y.backward(gradient)
            if rank > 0:
                dist.isend(x.grad, rank - 1).wait()

    return blocks(), run


def early_pipeline(rank):
    """As under `tensorprobe run`: a stage receives at the end of the step before its call."""
    torch.manual_seed(rank)
    x, calls = torch.randn(16, 32), []
    if rank > 0:
        dist.recv(x, rank - 1)

    @torch.no_grad()
    def run(call):
        calls.append(y := call(x))
        if rank < RANKS - 1:
            dist.send(y, rank + 1)
        if rank > 0 and len(calls) == 1:
            dist.recv(x, rank - 1)

    return blocks(), run


def job(layout, variant, rank):
    model, run = layout(rank)
    optimizer = torch.optim.AdamW(model.parameters())

    def call(x):
        with torch.autocast("cpu", enabled=variant != "golden"):
            return model(x)

    def run_step(step):
        Kernel.fault = variant if (rank, step) == (FAULTY_RANK, FAULTY_STEP) else None
        Summed.reduction = dist.ReduceOp.MAX if variant == "reduction" else dist.ReduceOp.SUM
        optimizer.zero_grad()
        if layout is data_parallel:
            dist.broadcast_object_list([{"run": variant}], src=0)
        run(call)
        optimizer.step()

    return model, run_step


LAYOUTS = {
    "ddp": data_parallel,
    "fsdp": functools.partial(data_parallel, is_sharded=True),
    "tensor": tensor_parallel,
    "pipeline": pipeline,
    "early_pipeline": early_pipeline,
}

if __name__ == "__main__":
    variants = ("golden", "rounded", "forward", "backward")
    cases = {
        f"{name}-{variant}": ("mix", functools.partial(job, layout, variant))
        for name, layout in LAYOUTS.items()
        for variant in variants + ("reduction",) * (name == "tensor")
    }
    record_cases(cases, RANKS)
