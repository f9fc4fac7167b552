"""Usage: nan_ranks.py FOLDER. Three gloo ranks record each case into a dump of its name."""

import functools
import math

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

from gloo_ranks import record_cases

RANKS = 3
CASES = {}


def case(name=None, level="mix", **options):
    def register(build):
        CASES[name or build.__name__] = (level, functools.partial(build, **options))
        return build

    return register


class Root(nn.Module):
    """Takes the root of a negative number, or of zero, if it is told to."""

    fault = None

    def forward(self, x):
        if self.fault == "forward":
            return (x.abs() - 100).sqrt()
        return (x.abs() * 0 if self.fault == "backward" else x.abs() + 1).sqrt()


def stage():
    return nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), Root(), nn.Linear(8, 8))


@case("ddp")
@case("ddp_forward", fault="forward")
@case("ddp_backward", fault="backward")
@case("ddp_backward_L1", "L1", fault="backward")
@case("ddp_forward_L0", "L0", fault="forward")
@case("fsdp", is_sharded=True)
@case("fsdp_backward", is_sharded=True, fault="backward")
def data_parallel(rank, fault=None, is_sharded=False):
    inner = stage()
    if is_sharded:
        model = fully_shard(inner, mesh=dist.init_device_mesh("cpu", (RANKS,)))
    else:
        model = nn.parallel.DistributedDataParallel(inner, bucket_cap_mb=1e-4)
    optimizer = torch.optim.AdamW(model.parameters())

    def run_step(step):
        inner[2].fault = fault if (rank, step) == (2, 1) else None
        optimizer.zero_grad()
        model(torch.randn(4, 8) + rank).square().mean().backward()
        optimizer.step()

    return model, run_step


class RowParallel(nn.Linear):
    def forward(self, x):
        partial = super().forward(x)
        dist.all_reduce(partial)
        return partial


@case("tensor_parallel")
@case("tensor_parallel_L0", "L0")
def tensor_parallel(rank):
    model = nn.Sequential(stage(), RowParallel(8, 8), stage())
    model[0][2].fault = "forward" if rank == 1 else None
    return model, torch.no_grad()(lambda _: model(torch.randn(4, 8)))


@case("pipeline")
@case("pipeline_forward", fault="forward", faulty=0)
@case("pipeline_forward_L0", "L0", fault="forward", faulty=1)
@case("pipeline_backward", fault="backward", faulty=2)
def pipeline(rank, fault=None, faulty=None):
    model = stage()
    model[2].fault = fault if rank == faulty else None

    def run_step(_):
        x = torch.randn(4, 8) if rank == 0 else torch.full((4, 8), math.nan)
        if rank > 0:
            dist.irecv(x, rank - 1).wait()
        y = model(x.requires_grad_())
        if rank == RANKS - 1:
            y.square().mean().backward()
        else:
            dist.isend(y.detach(), rank + 1).wait()
            gradient = torch.empty(4, 8)
            dist.recv(gradient)
            y.backward(gradient)
        if rank > 0:
            dist.send(x.grad, rank - 1)

    return model, run_step


@case()
def shifted_pipeline(rank):
    """As under `tensorprobe run`, where a step begins with the model's call."""
    model, x = stage(), torch.randn(4, 8)

    @torch.no_grad()
    def run_step(step):
        model[2].fault = "forward" if (rank, step) == (0, 1) else None
        y = model(x)
        if rank < RANKS - 1:
            dist.send(y, rank + 1)
        if rank > 0 and step == 0:
            dist.recv(x, rank - 1)

    if rank > 0:
        dist.recv(x, rank - 1)
    return model, run_step


@case()
def many_collectives(rank):
    pair = dist.new_group([0, 2])

    def run_step(_):
        for dtype in (torch.float64, torch.float32, torch.bfloat16, torch.float16, torch.int64):
            x = (torch.randn(5000) * 10 ** (rank - 1)).to(dtype)
            for op in (dist.ReduceOp.SUM, dist.ReduceOp.MAX, dist.ReduceOp.MIN):
                dist.all_reduce(x.clone(), op)
            dist.broadcast(x, src=1)
            dist.all_reduce(x * (1, 1, -2)[rank])  # It cancels to nothing.
        works = [dist.all_reduce(torch.randn(size) + rank, async_op=True) for size in (3, 4)]
        for work in works[:: 1 if rank else -1]:
            work.wait()
        if rank != 1:
            dist.all_reduce(torch.randn(7) + rank, group=pair)
            dist.broadcast(torch.full((7,), math.nan) if rank == 0 else torch.ones(7), 2, pair)
        dist.reduce(torch.randn(9) + rank, dst=1)
        dist.broadcast_object_list([{"rank": rank}], src=2)

    return None, run_step


@case("all_gather", kind="all_gather")
@case("gather", kind="gather")
@case("scatter", kind="scatter")
@case("all_to_all", kind="all_to_all")
@case("reduce_scatter", kind="reduce_scatter")
@case("all_gather_single", kind="all_gather_single")
@case("subgroup", kind="subgroup")
def carried(rank, kind):
    """NaN is born on rank 2, which then forgets it. Only rank 0 goes on to a loss."""
    model, pair = nn.Linear(6, 1), dist.new_group([0, 2])

    def run_step(_):
        x = (torch.rand(6) - float(rank == 2)).log()
        parts = [torch.full((6,), math.nan) for _ in range(RANKS)]
        if kind == "all_gather":
            dist.all_gather(parts, x)
        elif kind == "gather":
            dist.gather(x, parts if rank == 0 else None, dst=0)
        elif kind == "scatter":
            dist.scatter(parts[2], [x] * RANKS if rank == 2 else None, src=2)
        elif kind == "all_to_all":
            dist.all_to_all_single(parts[2], x)
        elif kind == "reduce_scatter" and torch.__version__ < "2.7":  # Its gloo takes no lists.
            dist.reduce_scatter_tensor(parts[2], torch.cat([x] * RANKS))
        elif kind == "reduce_scatter":
            dist.reduce_scatter(parts[2], [x] * RANKS)
        elif kind == "all_gather_single":
            getattr(dist, kind, dist.all_gather_into_tensor)(parts[2], x[:2])
        elif rank != 1:
            parts[2] = x.clone()
            dist.all_reduce(parts[2], group=pair)
        model(parts[2] if rank == 0 else torch.ones(6)).sum().backward()

    return model, run_step


@case("overwritten_sum", kind="sum")
@case("overwritten_broadcast", kind="broadcast")
def overwritten(rank, kind):
    def run_step(step):
        x = torch.randn(100) + rank
        start = dist.all_reduce if kind == "sum" else functools.partial(dist.broadcast, src=0)
        work = start(x, async_op=True)
        dist.barrier()  # The result is there, but this rank does not know it yet.
        if (rank, step) == (1, 1):
            x[:5] *= 1.1
        work.wait()

    return None, run_step


@case()
def lopsided(rank):
    """One rank uses its model after the collective, and the others do not."""
    model = stage()

    def run_step(_):
        dist.all_reduce(model(torch.randn(4, 8) + rank).detach())
        if rank == 0:
            model(torch.randn(4, 8))

    return model, run_step


@case()
def overflowing_sum(_rank):
    def run_step(_):
        x = torch.ones(4, dtype=torch.float16) * 30000
        dist.all_reduce(x)
        x.sum()

    return None, run_step


if __name__ == "__main__":
    record_cases(CASES, RANKS)
