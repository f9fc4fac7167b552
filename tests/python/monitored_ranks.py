"""Monitored jobs on two gloo ranks. Each writes into a folder of its name."""

import contextlib
import json
import os
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel

from gloo_ranks import fork_ranks
from monitored import EVERYTHING, OPS, WEIGHTS, small_model
from tensorprobe.pytorch import TrainerMon

STEPS = 3
SPIKE, FREEZE, DRIFT = 150, 250, 400


def odd_model():
    """Its tensors do not divide by two, and one rank's shard of the last layer is empty."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 7), nn.Tanh(), nn.Linear(7, 1))


def batch(rank, step, size=5):
    return torch.randn(size, 4, generator=torch.Generator().manual_seed(2 * step + rank))


@contextlib.contextmanager
def monitoring(folder, model, optimizer, arguments=None, **settings):
    path = folder.with_name(f"{folder.name}{dist.get_rank()}.json")
    path.write_text(json.dumps({"output_dir": str(folder), "ops": OPS, **settings}))
    monitor = TrainerMon(path)
    monitor.set_monitor(model, optimizer, **arguments or {})
    yield monitor
    monitor.stop()


def train(model, optimizer, rank, steps=STEPS, after_backward=None):
    for step in range(steps):
        optimizer.zero_grad()
        model(batch(rank, step)).square().mean().backward()
        if after_backward:
            after_backward(step)
        optimizer.step()


def sharded():
    model, mesh = odd_model(), init_device_mesh("cpu", (2,))
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def wrapped(wrap, **settings):
    def run(rank, folder):
        model = wrap()
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
        with monitoring(folder, model, optimizer, **settings):
            train(model, optimizer, rank)
        model, monitored = wrap(), model
        train(model, torch.optim.AdamW(model.parameters(), lr=0.01), rank)
        assert all(map(torch.equal, monitored.parameters(), model.parameters()))

    return run


class SlicedOptimizer:
    """A stand-in with the attributes of Megatron's DistributedOptimizer."""

    def __init__(self, model, rank):
        self.parameters, self.spans = [*model.parameters()], {}
        half, start = (sum(one.numel() for one in self.parameters) + 1) // 2, 0
        for one in self.parameters:
            first, end = (min(max(at * half - start, 0), one.numel()) for at in (rank, rank + 1))
            start += one.numel()
            if first < end:
                self.spans[one] = SimpleNamespace(start=first, end=end)
        shards = [
            one.detach().view(-1)[at.start : at.end].clone() for one, at in self.spans.items()
        ]
        self.model_float16_groups, self.shard_fp32_from_float16_groups = [[*self.spans]], [shards]
        self.buffers = [SimpleNamespace(param_index_map=dict.fromkeys(self.parameters))]
        self.optimizer = torch.optim.AdamW(shards, lr=0.01)
        self.data_parallel_group = dist.group.WORLD

    def _get_model_param_range_map(self, parameter):
        return {"param": self.spans[parameter]}

    def zero_grad(self):
        for one in self.parameters:
            one.main_grad, one.grad = torch.zeros_like(one), None

    def reduce(self, _step):
        for one in self.parameters:
            dist.all_reduce(one.grad)
            if at := self.spans.get(one):  # The rest of the buffer is not reduced.
                one.main_grad.view(-1)[at.start : at.end] = one.grad.view(-1)[at.start : at.end] / 2

    def step(self):
        shards = dict(zip(self.spans, self.shard_fp32_from_float16_groups[0], strict=True))
        for one, at in self.spans.items():
            shards[one].grad = one.main_grad.view(-1)[at.start : at.end]
        self.optimizer.step()
        for one in self.parameters:
            one.data.zero_()
            if at := self.spans.get(one):
                one.data.view(-1)[at.start : at.end] = shards[one]
            dist.all_reduce(one.data)
        return True, None, None


def sliced(rank, folder):
    model = odd_model()
    optimizer = SlicedOptimizer(model, rank)
    chain = SimpleNamespace(
        chained_optimizers=[optimizer], step=optimizer.step, zero_grad=optimizer.zero_grad
    )
    with monitoring(folder, model, chain, **WEIGHTS):
        train(model, chain, rank, after_backward=optimizer.reduce)


def tensor_parallel(rank, folder):
    model = nn.Linear(4, 3, bias=False)
    model.weight.data = torch.arange(24.0).view(6, 4)[3 * rank : 3 * rank + 3].clone()
    model.weight.tensor_model_parallel, model.weight.partition_dim = True, 0
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with monitoring(folder, model, optimizer, {"tp_group": dist.group.WORLD}, **WEIGHTS):
        # As in a real job, the ranks communicate within the step, and so both have begun it.
        train(model, optimizer, 0, 1, lambda _: dist.barrier())


def communicating(rank, folder):
    model = odd_model()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    settings = {"enable": True, "cc_pre_hook": True}
    with monitoring(folder, model, optimizer, cc_distribution=settings, format="csv"):
        dist.all_reduce(torch.full([4], rank + 1.0))
        dist.all_reduce(torch.full([12], -rank - 1.0), async_op=True).wait()
        dist.all_gather_into_tensor(torch.empty(4), torch.full([2], rank + 1.0))
        dist.send(torch.ones(9), 1) if rank == 0 else dist.irecv(torch.empty(9), 0).wait()
        optimizer.step()
    settings = {
        "enable": True,
        "cc_codeline": ["no_such_file", r"monitored_ranks.py\[\d+\] listed"],
    }

    def listed():
        dist.broadcast(torch.ones(4), 0)

    with monitoring(folder.with_name("listed"), model, optimizer, cc_distribution=settings):
        listed()
        dist.all_reduce(torch.ones(4))
        optimizer.step()


def alone(rank, folder):
    model = sharded()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    # Rank 1 has a monitor only so that the later ones pair up, and stops it at once.
    with monitoring(folder, model, optimizer, **WEIGHTS) as monitor:
        if rank == 1:
            monitor.stop()
        train(model, optimizer, rank)


def poisoned(rank, folder):
    model = sharded()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    if rank == 1:
        model[0].weight.data.to_local()[0, 0] = torch.nan
    with monitoring(folder, model, optimizer, **WEIGHTS):
        train(model, optimizer, rank, 1)


def reduced_by_hand(rank, folder):
    model = small_model()
    optimizer = torch.optim.Adam(model.parameters())

    def reduce(step):
        for name, parameter in model.named_parameters():
            if step < 7 or name != "fc1.bias":
                dist.all_reduce(parameter.grad)

    settings = {"module_ranks": [0], "alert": {"record_next_step": True}}
    with monitoring(folder, model, optimizer, **WEIGHTS, **settings):
        train(model, optimizer, rank, 10, reduce)


def long_run(is_faulty):
    def steps(rank, model, optimizer):
        inner, teacher = model.module, small_model(seed=1)
        for step in range(500):
            optimizer.zero_grad()
            inputs = batch(rank, step, 32)
            inner.act.gain = 100 if is_faulty and step == SPIKE and rank == 1 else 1
            target = teacher(inputs).detach() + 0.1 * batch(rank, step + 500, 32)[:, :2]
            (model(inputs) - target).square().mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            if is_faulty and step == FREEZE:
                optimizer.param_groups[0]["lr"] = 0
            if is_faulty and step == DRIFT and rank == 1:
                inner.fc2.weight.data[0, 0] += 1e-5
            optimizer.step()

    def build():
        inner = small_model(width=16)
        inner.act.register_forward_hook(lambda module, _, output: output * module.gain)
        groups = [{"params": layer.parameters()} for layer in (inner.fc1, inner.fc2)]
        return DistributedDataParallel(inner), torch.optim.AdamW(groups, lr=0.003)

    def run(rank, folder):
        model, optimizer = build()
        with monitoring(folder, model, optimizer, **EVERYTHING):
            steps(rank, model, optimizer)
        if is_faulty:
            plain, optimizer = build()
            steps(rank, plain, optimizer)
            assert all(map(torch.equal, plain.parameters(), model.parameters()))

    return run


ALL = EVERYTHING | {"mg_direction": True, "cc_distribution": {"enable": True}}
FEATURES = {"recording_l2_features": True, "l2_targets": {"linear_hook": []}}
CASES = {
    "ddp": wrapped(
        lambda: DistributedDataParallel(odd_model(), gradient_as_bucket_view=True), **ALL
    ),
    "fsdp2": wrapped(sharded, **ALL, **FEATURES),
    "fsdp1": wrapped(
        lambda: FullyShardedDataParallel(
            odd_model(), use_orig_params=True, device_id=torch.device("cpu")
        ),
        **WEIGHTS,
    ),
    "sliced": sliced,
    "tensor_parallel": tensor_parallel,
    "communicating": communicating,
    "alone": alone,
    "poisoned": poisoned,
    "reduced_by_hand": reduced_by_hand,
    "healthy": long_run(is_faulty=False),
    "faulty": long_run(is_faulty=True),
}


def run_cases(rank, folder):
    for name, run in CASES.items():
        with (folder / f"{name}{rank}.log").open("w") as log:
            standard_error = os.dup(2)
            os.dup2(log.fileno(), 2)
            try:
                run(rank, folder / name)
            finally:
                os.dup2(standard_error, 2)
        dist.barrier()


if __name__ == "__main__":
    fork_ranks(run_cases, 2)
