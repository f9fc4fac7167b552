"""Runs compare-checkpoints, and writes a model in Megatron's layout."""

import argparse
import contextlib
import csv
import itertools
import os
import re
import tempfile

import torch

from recordings import Answer
from tensorprobe._command import run_command


class Compared(Answer):
    @property
    def table(self):
        with (self.folder / "checkpoint_result.csv").open(encoding="utf-8-sig", newline="") as file:
            return {row["target_name"] or row["golden_name"]: row for row in csv.DictReader(file)}

    @property
    def results(self):
        return {name: row["result"] for name, row in self.table.items()}

    @property
    def found(self):
        return [(finding["kind"], finding["name"]) for finding in self.summary["findings"]]

    def is_identical(self, compared):
        counts = {"compared": compared, "target_only": 0, "golden_only": 0, "unreadable": 0}
        assert (self.status, self.verdict) == (0, "identical"), self.out + self.err
        assert self.summary["coverage"] == counts
        return True

    def is_inconclusive(self, pattern):
        assert (self.status, self.verdict) == (2, "inconclusive"), self.out + self.err
        assert re.search(pattern, self.err), self.err
        return True


@contextlib.contextmanager
def _redirected(descriptor):
    before = os.dup(descriptor)
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), descriptor)
        try:
            yield lambda: os.pread(file.fileno(), 1 << 20, 0).decode()
        finally:
            os.dup2(before, descriptor)
            os.close(before)


def compare(folder, target, golden, *flags):
    """Each side is a path, or something to give to torch.save. It starts no process."""
    paths = []
    for name, side in (("target.pt", target), ("golden.pt", golden)):
        paths.append(side if hasattr(side, "exists") else folder / name)
        if paths[-1] is not side:
            torch.save(side, paths[-1])
    arguments = ["compare-checkpoints", *paths, "-o", folder / "output", *flags]
    with _redirected(1) as out, _redirected(2) as err:
        return Compared(run_command(arguments), out(), err(), folder / "output")


def small_state():
    state = {"embed.weight": torch.randn(11, 6), "steps": torch.tensor(7)}
    for layer in range(3):
        state[f"blocks.{layer}.norm.weight"] = torch.ones(6)
        state[f"blocks.{layer}.square.weight"] = torch.randn(6, 6)
        state[f"blocks.{layer}.fc.weight"] = torch.randn(9, 6)
        state[f"blocks.{layer}.fc.bias"] = torch.randn(9)
    return state


def gpt_state(layers, *, gated=False, experts=0):
    """A whole model under Megatron Core's names."""
    state = {"embedding.word_embeddings.weight": torch.randn(16, 4)}
    for layer in range(layers):
        shapes = {
            "input_layernorm.weight": (4,),
            "self_attention.linear_qkv.weight": (12, 4),
            "self_attention.linear_qkv.bias": (12,),
            "self_attention.linear_proj.weight": (4, 4),
            "self_attention.linear_proj.bias": (4,),
        }
        for mlp in [f"mlp.experts.local_experts.{at}" for at in range(experts)] or ["mlp"]:
            shapes[f"{mlp}.linear_fc1.weight"] = (16 if gated else 8, 4)
            shapes[f"{mlp}.linear_fc1.bias"] = (16 if gated else 8,)
            shapes[f"{mlp}.linear_fc2.weight"] = (4, 8)
        state |= {f"decoder.layers.{layer}.{k}": torch.randn(v) for k, v in shapes.items()}
    ends = {"decoder.final_layernorm.weight": (4,), "output_layer.weight": (16, 4)}
    return state | {name: torch.randn(shape) for name, shape in ends.items()}


def _tensor_part(name, tensor, rank, size, gated):
    if "linear_fc1" in name and gated:
        return torch.cat([half.chunk(size)[rank] for half in tensor.chunk(2)])
    if re.search("linear_qkv|linear_fc1|word_embeddings|output_layer", name):
        return tensor.chunk(size)[rank].clone()
    if re.search(r"(linear_proj|linear_fc2)\.weight", name):
        return tensor.chunk(size, 1)[rank].contiguous()
    return tensor.clone()


def _local_name(name, layers, experts, is_first, is_last):
    """None if the rank does not hold the tensor."""
    if "layers." not in name:
        return name if (is_first if name.startswith("embedding") else is_last) else None
    for word, held in (("layers", layers), ("local_experts", experts)):
        if found := re.search(rf"{word}\.(\d+)", name):
            if int(found[1]) not in held:
                return None
            name = name.replace(found[0], f"{word}.{held.index(int(found[1]))}")
    return name


def save_megatron(root, state, counts, *, tp=1, pp=1, ep=1, experts=0, gated=False, **options):
    """`counts` are the layers of each stage of the first virtual stage, then of the next."""
    edit = options.pop("edit", lambda folder, saved: None)
    tracker = options.pop("tracker", "20")
    args = argparse.Namespace(
        tensor_model_parallel_size=tp,
        pipeline_model_parallel_size=pp,
        expert_model_parallel_size=ep,
        num_experts=experts or None,
        swiglu=gated,
        **options,
    )
    ends = [0, *itertools.accumulate(counts)]
    for t, p, e in itertools.product(range(tp), range(pp), range(ep)):
        saved = {"args": args, "rng_state": [{"torch_rng_state": torch.rand(4)}]}
        for at in range(p, len(counts), pp):
            layers = range(ends[at], ends[at + 1])
            held = range(e * experts // ep, (e + 1) * experts // ep)
            saved[f"model{at // pp}" if len(counts) > pp else "model"] = {
                local: _tensor_part(name, tensor, t, tp, gated)
                for name, tensor in state.items()
                if (local := _local_name(name, layers, held, at == 0, at == len(counts) - 1))
            }
        name = f"mp_rank_{t:02}" + f"_{p:03}" * (pp > 1) + f"_{e:03}" * (ep > 1)
        edit(name, saved)
        folder = root / ("release" if tracker == "release" else "iter_0000020") / name
        folder.mkdir(parents=True)
        torch.save(saved, folder / "model_optim_rng.pt")
    (root / "latest_checkpointed_iteration.txt").write_text(tracker + "\n")
    return root
