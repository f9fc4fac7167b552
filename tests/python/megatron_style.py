"""A small GPT that is sharded by hand, in Megatron's manner, and is the same in every layout.

`build` needs a process group of tp * dp * pp ranks, unless that is 1. Activations are
[sequence, batch, hidden]. It imports nothing of tensorprobe, so that msprobe can record it too.
"""

import contextlib
import functools
import zlib
from typing import NamedTuple

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

VOCABULARY, SEQUENCE, BATCH, HIDDEN, HEADS, INNER = 64, 12, 8, 32, 4, 48


class Fault(NamedTuple):
    """`forward` and `backward` make the kernel of `mlp.activation` a tenth too large. `weight` does
    that to the rank's shard of `mlp.linear_fc1.weight`, before the first step."""

    kind: str
    rank: int
    layer: int  # Counted through the whole model.
    step: int | None = None  # None is every step.


@functools.cache
def _group(ranks):
    return dist.new_group(ranks)


class Layout:
    """Ranks count through tp first, then dp, then pp."""

    def __init__(self, rank, tp, dp, pp, sequence_parallel):
        self.rank, self.tp, self.dp, self.pp = rank, tp, dp, pp
        self.tp_rank, self.dp_rank, self.pp_rank = rank % tp, rank // tp % dp, rank // (tp * dp)
        self.splits_sequence = sequence_parallel and tp > 1
        grid = torch.arange(pp * dp * tp).view(pp, dp, tp)
        self.tp_group = self._own_group(grid.reshape(-1, tp))
        self.dp_group = self._own_group(grid.transpose(1, 2).reshape(-1, dp))

    def _own_group(self, rows):
        groups = {tuple(row): _group(tuple(row)) for row in rows.tolist() if len(row) > 1}
        return next((group for ranks, group in groups.items() if self.rank in ranks), None)

    def stage(self, distance):
        return (self.rank + distance * self.tp * self.dp) % (self.tp * self.dp * self.pp)

    def keep(self, x, _axis):
        return x

    def reduce(self, x, _axis):
        x = x.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(x, group=self.tp_group)
        return x

    def split(self, x, axis):
        return x.chunk(self.tp, axis)[self.tp_rank].contiguous()

    def gather(self, x, axis):
        parts = [x.new_empty(x.shape) for _ in range(self.tp)]
        dist.all_gather(parts, x.contiguous(), group=self.tp_group)
        return torch.cat(parts, axis)

    def reduce_split(self, x, _axis):
        part = x.new_empty(len(x) // self.tp, *x.shape[1:])
        dist.reduce_scatter_tensor(part, x.contiguous(), group=self.tp_group)
        return part


def _region(name, there, back, axis):
    """An autograd Function that does one thing to a tensor, and another to its gradient."""

    def forward(ctx, x, layout):
        ctx.layout = layout
        return there(layout, x, axis)

    def backward(ctx, gradient):
        return back(ctx.layout, gradient, axis), None

    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function = type(name, (torch.autograd.Function,), members | {"__module__": __name__})
    return lambda x, layout: function.apply(x, layout) if layout.tp > 1 else x


copy_to_ranks = _region("CopyToRanks", Layout.keep, Layout.reduce, 0)
reduce_from_ranks = _region("ReduceFromRanks", Layout.reduce, Layout.keep, 0)
gather_from_ranks = _region("GatherFromRanks", Layout.gather, Layout.split, -1)
split_sequence = _region("SplitSequence", Layout.split, Layout.gather, 0)
gather_sequence = _region("GatherSequence", Layout.gather, Layout.reduce_split, 0)
reduce_to_sequence = _region("ReduceToSequence", Layout.reduce_split, Layout.gather, 0)


class ColumnParallelLinear(nn.Module):
    """With `parts`, the weight is that many matrices on top of each other, each split by itself."""

    def __init__(self, layout, inputs, outputs, bias=True, parts=1, gather_output=False):
        super().__init__()
        self.layout, self.parts, self.gather_output = layout, parts, gather_output
        self.weight = nn.Parameter(torch.empty(outputs // layout.tp, inputs))
        self.bias = nn.Parameter(torch.empty(outputs // layout.tp)) if bias else None

    def shard(self, _name, whole):
        return self.layout.split(whole.unflatten(0, (self.parts, -1)), 1).flatten(0, 1)

    def forward(self, x):
        enter = gather_sequence if self.layout.splits_sequence else copy_to_ranks
        y = F.linear(enter(x, self.layout), self.weight, self.bias)
        return gather_from_ranks(y, self.layout) if self.gather_output else y


class RowParallelLinear(nn.Module):
    def __init__(self, layout, inputs, outputs):
        super().__init__()
        self.layout = layout
        self.weight = nn.Parameter(torch.empty(outputs, inputs // layout.tp))
        self.bias = nn.Parameter(torch.empty(outputs))

    def shard(self, name, whole):
        return self.layout.split(whole, 1) if name == "weight" else whole

    def forward(self, x):
        leave = reduce_to_sequence if self.layout.splits_sequence else reduce_from_ranks
        return leave(F.linear(x, self.weight), self.layout) + self.bias


class VocabParallelEmbedding(nn.Module):
    def __init__(self, layout, words, width):
        super().__init__()
        self.layout = layout
        self.weight = nn.Parameter(torch.empty(words // layout.tp, width))

    def shard(self, _name, whole):
        return self.layout.split(whole, 0)

    def forward(self, tokens):
        if self.layout.tp == 1:
            return F.embedding(tokens, self.weight)
        rows = tokens - self.layout.tp_rank * self.weight.size(0)
        is_foreign = (rows < 0) | (rows >= self.weight.size(0))
        found = F.embedding(rows.masked_fill(is_foreign, 0), self.weight)
        return reduce_from_ranks(found.masked_fill(is_foreign[..., None], 0), self.layout)


class Layers:
    """Makes the layers that may be split, or PyTorch's own in their place."""

    def __init__(self, layout, is_plain):
        self.layout, self.is_plain = layout, is_plain

    def column(self, inputs, outputs, bias=True, **options):
        if self.is_plain:
            return nn.Linear(inputs, outputs, bias)
        return ColumnParallelLinear(self.layout, inputs, outputs, bias, **options)

    def row(self, *sizes):
        return nn.Linear(*sizes) if self.is_plain else RowParallelLinear(self.layout, *sizes)

    def words(self, *sizes):
        if self.is_plain:
            return nn.Embedding(*sizes)
        return VocabParallelEmbedding(self.layout, *sizes)


class BadKernel(TorchDispatchMode):
    """Once it is armed, the next SiLU or its gradient is a tenth too large."""

    is_armed = False

    def arm(self, *_):
        self.is_armed = True

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if self.is_armed and operator.overloadpacket.__name__ in ("silu", "silu_backward"):
            self.is_armed = False
            result.mul_(1.1)
        return result


class Activation(nn.Module):
    fault, kernel = None, None

    def forward(self, x):
        if self.fault == "forward":
            self.kernel.arm()
        y = F.silu(x)
        if self.fault == "backward":
            y.grad_fn.register_prehook(self.kernel.arm)
        return y


class MLP(nn.Module):
    def __init__(self, make):
        super().__init__()
        self.linear_fc1 = make.column(HIDDEN, 2 * INNER, parts=2)
        self.activation = Activation()
        self.linear_fc2 = make.row(INNER, HIDDEN)

    def forward(self, x):
        gate, up = torch.chunk(self.linear_fc1(x), 2, dim=-1)
        return self.linear_fc2(self.activation(gate) * up)


class SelfAttention(nn.Module):
    """Each head's query, key and value lie side by side in one weight."""

    def __init__(self, make):
        super().__init__()
        self.linear_qkv = make.column(HIDDEN, 3 * HIDDEN)
        self.linear_proj = make.row(HIDDEN, HIDDEN)

    def forward(self, x):
        mixed = self.linear_qkv(x)
        length, batch, width = *mixed.shape[:2], HIDDEN // HEADS
        parts = torch.split(mixed.view(length, batch, -1, 3 * width), width, dim=3)
        query, key, value = (part.permute(1, 2, 0, 3) for part in parts)
        context = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.linear_proj(context.permute(2, 0, 1, 3).reshape(length, batch, -1))


class TransformerLayer(nn.Module):
    def __init__(self, make):
        super().__init__()
        self.input_layernorm, self.self_attention = nn.LayerNorm(HIDDEN), SelfAttention(make)
        self.pre_mlp_layernorm, self.mlp = nn.LayerNorm(HIDDEN), MLP(make)

    def forward(self, x):
        x = x + self.self_attention(self.input_layernorm(x))
        return x + self.mlp(self.pre_mlp_layernorm(x))


class TransformerBlock(nn.Module):
    def __init__(self, make, count, is_last):
        super().__init__()
        self.layers = nn.ModuleList(TransformerLayer(make) for _ in range(count))
        self.final_layernorm = nn.LayerNorm(HIDDEN) if is_last else None

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return self.final_layernorm(x) if self.final_layernorm else x


class LanguageModelEmbedding(nn.Module):
    def __init__(self, make):
        super().__init__()
        self.layout = make.layout
        self.word_embeddings = make.words(VOCABULARY, HIDDEN)
        self.position_embeddings = nn.Embedding(SEQUENCE, HIDDEN)

    def forward(self, tokens):
        x = self.word_embeddings(tokens) + self.position_embeddings(torch.arange(SEQUENCE))
        x = x.transpose(0, 1).contiguous()
        return split_sequence(x, self.layout) if self.layout.splits_sequence else x


class GPTModel(nn.Module):
    """One of `stages` equal runs of layers. The first takes tokens, and the last gives logits."""

    def __init__(self, make, layers, stage, stages):
        super().__init__()
        self.first_layer = stage * layers // stages
        is_last = stage == stages - 1
        self.embedding = LanguageModelEmbedding(make) if stage == 0 else None
        self.decoder = TransformerBlock(make, layers // stages, is_last)
        self.output_layer = (
            make.column(HIDDEN, VOCABULARY, bias=False, gather_output=True) if is_last else None
        )
        for name, parameter in self.named_parameters():
            parameter.detach().copy_(self.shard(name, _initial(self.whole_name(name))))

    def whole_name(self, name):
        """What a single process calls this module or parameter."""
        words = name.split(".")
        if words[:2] == ["decoder", "layers"] and len(words) > 2:
            words[2] = str(int(words[2]) + self.first_layer)
        return ".".join(words)

    def shard(self, name, whole):
        """This rank's part of a tensor that has the shape of the whole parameter."""
        path, _, own = name.rpartition(".")
        module = self.get_submodule(path)
        return module.shard(own, whole) if hasattr(module, "shard") else whole

    def forward(self, x):
        x = self.decoder(self.embedding(x) if self.embedding else x)
        return self.output_layer(x) if self.output_layer else x


def _initial(name):
    *_, module, own = name.split(".")
    shape = {
        "word_embeddings": (VOCABULARY, HIDDEN),
        "position_embeddings": (SEQUENCE, HIDDEN),
        "linear_qkv": (3 * HIDDEN, HIDDEN),
        "linear_proj": (HIDDEN, HIDDEN),
        "linear_fc1": (2 * INNER, HIDDEN),
        "linear_fc2": (HIDDEN, INNER),
        "output_layer": (VOCABULARY, HIDDEN),
    }.get(module, (HIDDEN,))
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    values = 0.15 * torch.randn(shape[:1] if own == "bias" else shape, generator=generator)
    return values + 1 if "norm" in module and own == "weight" else values


class Trainer:
    """Calling it runs a step, and gives the losses of the microbatches on the last stage."""

    def __init__(self, layout, chunks, microbatches, autocast, optimizer):
        self.layout, self.chunks, self.autocast = layout, chunks, autocast
        self.microbatches = microbatches
        self.optimizer = optimizer([one for chunk in chunks for one in chunk.parameters()])
        self.fault, self.kernel = None, BadKernel()

    def __call__(self, step):
        is_faulty = self.fault is not None and self.fault.step in (None, step)
        self.optimizer.zero_grad()
        self.kernel.is_armed = False
        with self.kernel if is_faulty else contextlib.nullcontext():
            losses = self._run_passes(self._batches(step))
        self._reduce_gradients()
        self.optimizer.step()
        return losses

    def _batches(self, step):
        """Replicas take equal runs of the global batch's rows, and so do their microbatches."""
        with torch._C.DisableTorchFunction():
            generator = torch.Generator().manual_seed(step)
            text = torch.randint(VOCABULARY, (BATCH, SEQUENCE + 1), generator=generator)
            rows = text.chunk(self.layout.dp)[self.layout.dp_rank].chunk(self.microbatches)
            return [(one[:, :-1].contiguous(), one[:, 1:].T.flatten()) for one in rows]

    def _run_passes(self, batches):
        """All forward passes, then all backward ones. A chunk takes pp microbatches in a row."""
        pp, count, chunks = self.layout.pp, len(batches), range(len(self.chunks))
        rounds = [range(first, min(first + pp, count)) for first in range(0, count, pp)]
        passes, self._sends = {}, []
        for at, index in ((at, index) for one in rounds for at in chunks for index in one):
            passes[at, index] = self._forward(self.chunks[at], *batches[index])
        for at, index in ((at, index) for one in rounds for at in chunks[::-1] for index in one):
            x, y = passes[at, index]
            y.backward(None if self.chunks[at].output_layer else self._receive(y.shape, 1))
            if not self.chunks[at].embedding:
                self._send(x.grad, -1)
        for send in self._sends:
            send.wait()
        return [y for (at, _), (_, y) in passes.items() if self.chunks[at].output_layer]

    def _forward(self, chunk, x, labels):
        if not chunk.embedding:
            length = SEQUENCE // self.layout.tp if self.layout.splits_sequence else SEQUENCE
            x = self._receive((length, x.size(0), HIDDEN), -1).requires_grad_()
        with torch.autocast("cpu", enabled=self.autocast):
            y = chunk(x)
        if chunk.output_layer:
            return x, F.cross_entropy(y.flatten(0, 1).float(), labels) / self.microbatches
        self._send(y.detach(), 1)
        return x, y

    def _receive(self, shape, distance):
        dist.recv(x := torch.empty(shape), self.layout.stage(distance), tag=1 - distance)
        return x

    def _send(self, x, distance):
        # Virtual stages form a ring, in which blocking sends would wait for each other.
        if len(self.chunks) > 1:
            self._sends.append(dist.isend(x, self.layout.stage(distance), tag=1 + distance))
        else:
            dist.send(x, self.layout.stage(distance), tag=1 + distance)

    def _reduce_gradients(self):
        layout = self.layout
        for name, parameter in (pair for chunk in self.chunks for pair in chunk.named_parameters()):
            sees_part = "layernorm" in name or name.endswith(("proj.bias", "fc2.bias"))
            if layout.splits_sequence and sees_part:
                dist.all_reduce(parameter.grad, group=layout.tp_group)
            if layout.dp > 1:
                dist.all_reduce(parameter.grad, group=layout.dp_group)
                parameter.grad.div_(layout.dp)

    def plant(self, fault):
        for chunk in self.chunks:
            if 0 <= (at := fault.layer - chunk.first_layer) < len(chunk.decoder.layers):
                mlp = chunk.decoder.layers[at].mlp
                if fault.kind == "weight":
                    mlp.linear_fc1.weight.detach().mul_(1.1)
                else:
                    self.fault = fault
                    mlp.activation.fault, mlp.activation.kernel = fault.kind, self.kernel
                return
        raise ValueError(f"rank {fault.rank} has no layer {fault.layer}")


def build(
    rank=0,
    tp=1,
    pp=1,
    vpp=1,
    dp=1,
    microbatches=1,
    *,
    layers=4,
    sequence_parallel=False,
    plain=False,
    autocast=False,
    optimizer=torch.optim.AdamW,
    fault=None,
):
    """Returns the model, or with virtual stages the list of its chunks, and `run_step(step)`.

    `microbatches` is for each replica. Losses are means, and replicas average their gradients.
    `plain` gives nn.Linear and nn.Embedding at the same paths.
    """
    assert layers % (pp * vpp) == 0
    assert BATCH % (dp * microbatches) == 0
    assert not (plain and tp > 1)
    assert pp > 1 or vpp == 1
    layout = Layout(rank, tp, dp, pp, sequence_parallel)
    make = Layers(layout, plain)
    chunks = [GPTModel(make, layers, at * pp + layout.pp_rank, pp * vpp) for at in range(vpp)]
    trainer = Trainer(layout, chunks, microbatches, autocast, optimizer)
    if fault is not None and fault.rank == rank:
        trainer.plant(fault)
    return (chunks if vpp > 1 else chunks[0]), trainer


def hints(tp, sequence_parallel=False):
    """The setting `parallel` for a recording of this model."""
    modules = {
        "linear_fc1": {"style": "column", "parts": 2},
        "ColumnParallelLinear": "column",
        "RowParallelLinear": "row",
        "VocabParallelEmbedding": "vocabulary",
    }
    if not sequence_parallel:
        return {"tp": tp, "modules": modules}
    modules["TransformerLayer"] = {"inputs": 0, "outputs": 0}
    return {"tp": tp, "sequence_axis": 0, "modules": modules}
