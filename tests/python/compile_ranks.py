"""Checks a step of an FSDP2 job on two gloo ranks. The backend miscompiles tanh's gradient."""

import importlib
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

import tensorprobe
from gloo_ranks import fork_ranks
from miscompilers import aten, miscompiling

sys.path.insert(0, str(Path(tensorprobe.__file__).with_name("_alias")))
theirs = importlib.import_module("msprobe.pytorch.compile_accuracy_checker.precision_checker")


def run_rank(rank, folder):
    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.Linear(8, 8), kind()) for kind in (nn.GELU, nn.Tanh)]
    model = nn.Sequential(*blocks, nn.Linear(8, 2))
    for module in (*blocks, model):
        fully_shard(module)
    backend = miscompiling(aten.tanh_backward, lambda gradient: gradient * 1.01, "backward")
    checker = theirs.PrecisionChecker(backend)
    for module in model:
        checker.wrap(module)
    checker.install(model)
    loss = model(torch.randn(4, 8) + rank).square().mean()
    loss.backward()
    checker.report(checker.collect(loss), summary_path=folder / f"{rank}.json")
    dist.barrier()


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.compile(lambda x: x + 1, backend="aot_eager")(torch.ones(1))  # Its imports are slow.
    fork_ranks(run_rank, 2)
