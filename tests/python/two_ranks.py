"""Usage: torchrun ... two_ranks.py. Four kinds of communication, one to a step."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Partial, Shard, distribute_tensor

import fsdp_on_cpu  # noqa: F401

dist.init_process_group("gloo")
rank, mesh = dist.get_rank(), dist.init_device_mesh("cpu", (2,))
second = dist.new_group([1])
x = torch.full((2, 4), rank + 1.0)
plain = nn.Linear(4, 4)
replicated = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)))
sharded = fully_shard(nn.Sequential(nn.Linear(4, 4)), mesh=mesh)
whole = torch.randn(70, 101)
columns = distribute_tensor(whole, mesh, [Shard(1)])
optimizer = torch.optim.SGD([*plain.parameters(), *replicated.parameters()], lr=0.1)

plain(x)
total, received = x.clone(), torch.zeros(2, 4)
operations = [dist.P2POp(dist.irecv, received, 1 - rank), dist.P2POp(dist.isend, x, 1 - rank)]
pending = [*dist.batch_isend_irecv(operations), dist.all_reduce(total, async_op=True)]
x.sin()
for work in pending:
    work.wait()
total.mul_(10)
dist.broadcast(x.clone(), src=1)
dist.reduce(x.clone(), dst=0, async_op=True).get_future().wait()[0].mul_(10)
if rank == 1:
    dist.all_reduce(x.clone(), op=dist.ReduceOp.MAX, group=second)
optimizer.step()

replicated(x * torch.arange(8.0).view(2, 4)).square().sum().backward()
optimizer.step()

sharded(x).sum().backward()
optimizer.step()

plain(x)
whole.sin(), columns.sin()
DTensor.from_local(x, mesh, [Partial()]).full_tensor().cos()
zero = ZeroRedundancyOptimizer(plain.parameters(), torch.optim.SGD, lr=0.1)
zero.step()
dist.destroy_process_group()
