"""Usage: other_layouts.py FOLDER RANKS CASE... One model trains under PyTorch's parallelism.

A case is <layout>-<variant>[-<level>]. All start from the same weights and see the same data.
"""

import copy
import functools
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed import pipelining
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, parallel

from gloo_ranks import record_cases

BATCH, LENGTH, WIDTH, HEAD, WORDS, LAYERS = 8, 6, 32, 8, 40, 4
FAULTY_LAYER = 2


class Activation(torch.autograd.Function):
    """GELU, with a fault that no recorded call shows."""

    @staticmethod
    def forward(ctx, x, owner):
        ctx.save_for_backward(x)
        ctx.factor = 1.1 if owner.fault == "backward" else 1
        with torch._C.DisableTorchFunction():
            y = F.gelu(x)
            if owner.fault == "noise":
                return y + 0.02 * torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
            return y * {"forward": 1.1, "nan": float("nan")}.get(owner.fault, 1)

    @staticmethod
    def backward(ctx, gradient):
        with torch._C.DisableTorchFunction():
            return torch.ops.aten.gelu_backward(gradient, *ctx.saved_tensors) * ctx.factor, None


class Act(nn.Module):
    fault = None

    def forward(self, x):
        if self.fault == "call":
            x = x * 0.95
        return Activation.apply(x, self)


class Experts(nn.Module):
    """A loop over those experts that the tokens at hand have chosen."""

    def __init__(self, count=24):
        super().__init__()
        self.scales = nn.Parameter(torch.randn(count, 64))
        self.act = Act()

    def forward(self, x):
        tokens = x.flatten(0, 1)
        choices = tokens[:, : len(self.scales)].argmax(-1)
        y = torch.zeros_like(tokens)
        for expert in choices.unique().tolist():
            (rows,) = torch.where(choices == expert)
            y = y.index_add(0, rows, self.act(tokens[rows] * self.scales[expert]))
        return y.view_as(x)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.q, self.k, self.v, self.o = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.act, self.down = nn.Linear(WIDTH, 64), Act(), nn.Linear(64, WIDTH)

    def forward(self, x):
        y = self.norm1(x)
        q, k, v = (f(y).unflatten(-1, (-1, HEAD)).transpose(1, 2) for f in (self.q, self.k, self.v))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.o(y.transpose(1, 2).flatten(2))
        return x + self.down(self.act(self.up(self.norm2(x))))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.layers = nn.ModuleDict({str(index): Block() for index in range(LAYERS)})
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, x):
        x = self.embed(x) if self.embed else x
        for layer in self.layers.values():
            x = layer(x)
        return self.head(x) if self.head else x


def loss_of(logits, labels):
    return F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())


def whole_batches(model, share=(0, 1), microbatches=1):
    def run(tokens, labels):
        mine = [data.chunk(share[1])[share[0]].chunk(microbatches) for data in (tokens, labels)]
        for x, y in zip(*mine, strict=True):
            (loss_of(model(x), y) / microbatches).backward()

    return model, run


def mesh(*sizes):
    return dist.init_device_mesh("cpu", sizes, mesh_dim_names=("dp", "tp")[: len(sizes)])


def split_tensors(model, over):
    plan = {name: parallel.ColwiseParallel() for name in ("q", "k", "v", "up")}
    plan |= {name: parallel.RowwiseParallel() for name in ("o", "down")}
    for layer in model.layers.values():
        parallel.parallelize_module(layer, over, plan)
    return model


def split_words(model, _, ranks):
    over = mesh(ranks)
    parallel.parallelize_module(
        model.embed, over, parallel.RowwiseParallel(input_layouts=Replicate())
    )
    return whole_batches(split_tensors(model, over))


def sharded(model, over):
    for layer in model.layers.values():
        fully_shard(layer, mesh=over)
    return fully_shard(model, mesh=over)


def stage_of(model, index, stages):
    stage = copy.copy(model)
    stage._modules = dict(model._modules)
    kept = list(model.layers.items())[index * LAYERS // stages : (index + 1) * LAYERS // stages]
    stage.layers = nn.ModuleDict(kept)
    stage.embed = model.embed if index == 0 else None
    stage.head = model.head if index == stages - 1 else None
    return stage


def scheduled(model, rank, ranks, chunks=1):
    count = ranks * chunks
    parts = {index: stage_of(model, index, count) for index in range(rank, count, ranks)}
    device = torch.device("cpu")
    stages = [pipelining.PipelineStage(part, index, count, device) for index, part in parts.items()]
    if chunks == 1:
        schedule = pipelining.Schedule1F1B(stages[0], 4, loss_of)
    else:
        schedule = pipelining.ScheduleInterleaved1F1B(stages, 4, loss_of)

    if not hasattr(schedule, "scale_grads"):  # PyTorch 2.6 also tries to detach views in place.
        torch.Tensor.detach_ = lambda tensor: tensor

    def run(tokens, labels):
        schedule.step(*[tokens] * (rank == 0), target=labels if rank == ranks - 1 else None)
        if not hasattr(schedule, "scale_grads"):
            for parameter in nn.ModuleList(parts.values()).parameters():
                parameter.grad.div_(4)

    return list(parts.values()) if chunks > 1 else parts[rank], run


def with_placeholders(model, rank, _):
    """Two stages, each of which has identities in the places of the other's modules."""
    for index in range(LAYERS):
        if index * 2 // LAYERS != rank:
            model.layers[str(index)] = nn.Identity()
    setattr(model, "embed" if rank else "head", nn.Identity())
    return model, two_stages(model, rank)


def renamed_stages(model, rank, _):
    """Two stages by hand, which have kept nothing of the model's names."""
    layers = [model.embed, *model.layers.values(), model.head]
    stage = nn.Sequential(*(layers[:3] if rank == 0 else layers[3:]))
    return stage, two_stages(stage, rank)


def two_stages(stage, rank):
    def run(tokens, labels):
        passed = torch.empty(BATCH, LENGTH, WIDTH)
        if rank == 0:
            dist.send((y := stage(tokens)).detach(), 1)
            dist.recv(passed, 1)
            y.backward(passed)
        else:
            dist.recv(passed, 0)
            loss_of(stage(passed.requires_grad_()), labels).backward()
            dist.send(passed.grad, 0)

    return run


def two_axes(model, rank, ranks):
    grid = mesh(ranks // 2, 2)
    return whole_batches(sharded(split_tensors(model, grid["tp"]), grid["dp"]), (rank // 2, 2))


LAYOUTS = {
    "single": lambda model, *_: whole_batches(model),
    "accumulated": lambda model, *_: whole_batches(model, microbatches=4),
    "tensor": lambda model, _, ranks: whole_batches(split_tensors(model, mesh(ranks))),
    "fsdp": lambda model, *share: whole_batches(sharded(model, mesh(share[1])), share),
    "fsdp_same_data": lambda model, _, ranks: whole_batches(sharded(model, mesh(ranks))),
    "fsdp_accumulated": lambda model, *share: whole_batches(sharded(model, mesh(2)), share, 2),
    "ddp": lambda model, *share: whole_batches(nn.parallel.DistributedDataParallel(model), share),
    "unreduced": lambda model, *share: whole_batches(model, share),
    "pipeline": scheduled,
    "interleaved": functools.partial(scheduled, chunks=2),
    "placeholders": with_placeholders,
    "vocabulary": split_words,
    "renamed": renamed_stages,
    "two_axes": two_axes,
}


def job(layout, variant, rank, ranks=1):
    """A variant is "sound", "routed", "bf16", or a fault and its rank: "forward1", "bf16nan0"."""
    torch.manual_seed(0)
    whole = Model()
    faulty = whole.layers[str(FAULTY_LAYER)]
    if variant == "routed":
        faulty.act = Experts()
    model, run = LAYOUTS[layout](whole, rank, ranks)
    fault = variant.removeprefix("bf16")[:-1] if variant.endswith(str(rank)) else None
    faulty.act.fault = fault
    if fault == "eps":
        faulty.norm2.eps = 1e-2
    if fault == "weight":
        weight = faulty.up.weight.detach()
        (weight.to_local() if hasattr(weight, "to_local") else weight).mul_(1.05)
    parameters = nn.ModuleList(model if isinstance(model, list) else [model]).parameters()
    optimizer = torch.optim.AdamW(parameters, 2e-3 if fault == "rate" else 1e-3, foreach=False)

    def run_step(step):
        generator = torch.Generator().manual_seed(step)
        tokens, labels = torch.randint(WORDS, (2, BATCH, LENGTH), generator=generator)
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=variant.startswith("bf16")):
            run(tokens, labels)
        if fault != "idle":
            optimizer.step()

    return model, run_step


if __name__ == "__main__":
    ranks = int(sys.argv[2])
    cases = {}
    for name in sys.argv[3:]:
        layout, variant, level = [*name.split("-"), "mix"][:3]
        cases[name] = (level, functools.partial(job, layout, variant, ranks=ranks))
    record_cases(cases, ranks)
