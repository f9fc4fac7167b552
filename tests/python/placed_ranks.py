"""Usage: placed_ranks.py FOLDER. Four ranks train a model that is sharded in each of many ways."""

import contextlib
import functools
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    loss_parallel,
    parallelize_module,
)

import megatron_style
from gloo_ranks import fork_ranks
from recordings import record

RANKS, STEPS = 4, 2
# A large epsilon keeps Adam from magnifying the rounding of gradients that are nearly 0.
ADAM = functools.partial(torch.optim.AdamW, eps=1e-2, foreach=False)


class Llama(nn.Module):
    """Four ranks cannot share its 30 words or its 3 scales evenly."""

    def __init__(self):
        super().__init__()
        self.words, self.norm = nn.Embedding(30, 16), nn.LayerNorm(16)
        self.q, self.k, self.v, self.o = (nn.Linear(16, 16) for _ in range(4))
        self.gate, self.up, self.act = nn.Linear(16, 20), nn.Linear(16, 20), nn.SiLU()
        self.down, self.head = nn.Linear(20, 16), nn.Linear(16, 30)
        self.scales = nn.Parameter(torch.ones(3))

    def forward(self, tokens):
        x = self.norm(self.words(tokens))
        heads = (part(x).view(2, 8, -1, 4).transpose(1, 2) for part in (self.q, self.k, self.v))
        x = self.o(F.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(2, 8, -1))
        return self.head(self.down(self.act(self.gate(x)) * self.up(x)) * self.scales.mean())


def split_tensors(model, mesh, splits_head=True):
    plan = {name: ColwiseParallel() for name in ("q", "k", "v", "gate", "up")}
    plan |= {"o": RowwiseParallel(), "down": RowwiseParallel()}
    if splits_head:
        plan["head"] = ColwiseParallel(output_layouts=Replicate())
    parallelize_module(model, mesh, plan)


def split_sequence(model, mesh):
    plan = {name: ColwiseParallel(input_layouts=Shard(1)) for name in ("q", "k", "v", "gate", "up")}
    plan |= {"o": RowwiseParallel(output_layouts=Shard(1)), "down": RowwiseParallel()}
    plan["words"] = RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(1))
    plan["norm"] = SequenceParallel(use_local_output=True)
    plan["head"] = ColwiseParallel(use_local_output=False)
    parallelize_module(model, mesh, plan)


@functools.cache
def mesh_of(*shape):
    return dist.init_device_mesh("cpu", shape, mesh_dim_names=("dp", "tp")[-len(shape) :])


def split_twice(model):
    # PyTorch 2.6 refuses to split an axis twice unless it divides evenly.
    split_tensors(model, mesh_of(2, 2)["tp"], splits_head=torch.__version__ >= "2.7")
    fully_shard(model, mesh=mesh_of(2, 2)["dp"])


def llama(shard=None, is_training=True, _rank=0):
    """All ranks get the same batch, so that their mean gradient is the single process's."""
    torch.manual_seed(0)
    model, text = Llama(), torch.randint(30, (STEPS, 2, 2, 8))
    if shard is not None:
        shard(model)
    optimizer = ADAM(model.parameters())

    def run_step(step):
        optimizer.zero_grad()
        with torch.set_grad_enabled(is_training):
            logits = model(text[step, 0])
        if is_training:
            with loss_parallel() if isinstance(logits, DTensor) else contextlib.nullcontext():
                F.cross_entropy(logits.flatten(0, 1), text[step, 1].flatten()).backward()
            optimizer.step()

    return model, run_step


def gpt(rank=0, layers=1, **layout):
    return megatron_style.build(rank, layers=layers, optimizer=ADAM, **layout)


def gpt_under_fsdp(rank):
    """Two replicas of two ranks, which get the same batch."""
    model, run_step = gpt(rank, tp=2, dp=2)
    run_step.layout.dp, run_step.layout.dp_rank = 1, 0
    fully_shard(model, mesh=mesh_of(2, 2)["dp"])
    run_step.optimizer = ADAM(model.parameters())
    return model, run_step


def by_hand(tp, level="mix", **layout):
    hints = megatron_style.hints(tp, layout.get("sequence_parallel"))
    return functools.partial(gpt, tp=tp, **layout), {"level": level, "parallel": hints}


def by_pytorch(shard, level="mix", is_training=True):
    return functools.partial(llama, shard, is_training), {"level": level}


CASES = {
    "gpt-tp4": by_hand(4),
    "gpt-L0": by_hand(4, "L0"),
    "gpt-L1": by_hand(4, "L1"),
    "gpt-device": by_hand(4, "L0"),
    "gpt-sequence": by_hand(4, sequence_parallel=True),
    "gpt-fsdp": (gpt_under_fsdp, {"level": "L0", "parallel": megatron_style.hints(2)}),
    "stages": by_hand(2, pp=2, layers=2),
    "llama-tp": by_pytorch(lambda model: split_tensors(model, mesh_of(4))),
    "llama-inference": by_pytorch(lambda model: split_tensors(model, mesh_of(4)), "L0", False),
    "llama-sequence": by_pytorch(lambda model: split_sequence(model, mesh_of(4))),
    "llama-fsdp": by_pytorch(lambda model: fully_shard(model, mesh=mesh_of(4))),
    "llama-hsdp": by_pytorch(lambda model: fully_shard(model, mesh=mesh_of(2, 2)), "L1"),
    "llama-2d": by_pytorch(split_twice),
}
# Runs of the same layouts that differ from those above in little but their placements.
OTHERS = {
    "unhinted": (CASES["gpt-sequence"][0], {}),
    "rounded": by_hand(4, sequence_parallel=True, autocast=True),
    "faulty": by_hand(4, sequence_parallel=True, fault=megatron_style.Fault("backward", 2, 0, 1)),
}


def parameters_of(model):
    return [one.to_local() if isinstance(one, DTensor) else one for one in model.parameters()]


def work(rank, folder):
    for name, (build, settings) in (CASES | OTHERS).items():
        os.environ["TENSORPROBE_HOST_IS_DEVICE"] = str(int(name == "gpt-device"))
        model, run_step = build(rank)
        # Each rank writes the file of settings, so each needs its own.
        settings = settings | {"dump_path": str(folder / name)}
        record(folder / f"{name}-{rank}", model, run_step, steps=STEPS, rank=rank, **settings)
        if name in ("gpt-sequence", "llama-sequence", "llama-2d"):
            twin, run_step = build(rank)
            for step in range(STEPS):
                run_step(step)
            assert all(map(torch.equal, parameters_of(model), parameters_of(twin))), name


if __name__ == "__main__":
    fork_ranks(work, RANKS)
