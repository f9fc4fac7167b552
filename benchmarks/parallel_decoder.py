"""Usage: parallel_decoder.py FOLDER TENSOR_RANKS REPLICAS BLOCKS. Records a training step, twice.

A decoder is split over TENSOR_RANKS gloo ranks, and three copies of it stand for REPLICAS
data-parallel ones. The first is a sound one. In the target's second, the last rank has a wrong
kernel. The third is not recorded, and adds to the gradients what all the others would.
"""

import os
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from tensorprobe.pytorch import PrecisionDebugger

VOCABULARY, WIDTH, HEAD, HIDDEN, BATCH, LENGTH = 64, 32, 8, 16, 2, 16
SOUND, FAULTY, OTHERS = COPIES = range(3)


class Enter(torch.autograd.Function):
    """Into a tensor-parallel region."""

    @staticmethod
    def forward(ctx, x: Tensor, group: dist.ProcessGroup) -> Tensor:
        ctx.group = group
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient: Tensor) -> tuple[Tensor, None]:
        dist.all_reduce(total := gradient.clone(), group=ctx.group)
        return total, None


class Leave(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x: Tensor, group: dist.ProcessGroup) -> Tensor:
        dist.all_reduce(total := x.clone(), group=group)
        return total

    @staticmethod
    def backward(ctx, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


class FusedSilu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x: Tensor, block: "Block") -> Tensor:
        ctx.save_for_backward(x)
        values = x.detach().numpy()
        result = values / (1 + np.exp(-values))
        if block.is_faulty:
            result[..., -2:] = values[..., -2:]
        return torch.from_numpy(result)

    @staticmethod
    def backward(ctx, gradient: Tensor) -> tuple[Tensor, None]:
        return torch.ops.aten.silu_backward(gradient, *ctx.saved_tensors), None


class Block(nn.Module):
    def __init__(self, group: dist.ProcessGroup) -> None:
        super().__init__()
        self.group, self.is_faulty = group, False
        self.attention_norm, self.mlp_norm = nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * HEAD, bias=False)
        self.out = nn.Linear(HEAD, WIDTH, bias=False)
        self.up = nn.Linear(WIDTH, 2 * HIDDEN, bias=False)
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        mixed = self.qkv(Enter.apply(self.attention_norm(x), self.group))
        heads = mixed.view(BATCH, LENGTH, 2, -1).transpose(1, 2).chunk(3, -1)
        attended = F.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + Leave.apply(self.out(attended.transpose(1, 2).flatten(2)), self.group)
        gate, value = self.up(Enter.apply(self.mlp_norm(x), self.group)).chunk(2, -1)
        return x + Leave.apply(self.down(FusedSilu.apply(gate, self) * value), self.group)


class Decoder(nn.Module):
    def __init__(self, group: dist.ProcessGroup, blocks: int) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        torch.manual_seed(1 + dist.get_rank(group))
        self.blocks = nn.Sequential(*(Block(group) for _ in range(blocks)))

    def forward(self, tokens: Tensor) -> Tensor:
        logits = self.head(self.blocks(self.embedding(tokens)))
        return F.cross_entropy(logits.flatten(0, 1), tokens.roll(-1, 1).flatten())


def own_group(groups: list[list[int]]) -> dist.ProcessGroup:
    return dist.new_subgroups_by_enumeration(groups)[0]


def average_gradients(model: Decoder, group: dist.ProcessGroup, replicas: int, copy: int) -> None:
    for module in (model.head, *reversed(model.blocks), model.embedding):
        parameters = list(module.parameters())
        bucket = torch.cat([parameter.grad.flatten() for parameter in parameters]) / replicas
        if copy == OTHERS:
            bucket *= replicas - 2
        dist.all_reduce(bucket, group=group)
        parts = bucket.split([parameter.numel() for parameter in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.grad.copy_(part.view_as(parameter))


def run_rank(rank: int, folder: Path, tensor_ranks: int, replicas: int, blocks: int) -> None:
    torch.set_num_threads(1)
    ranks = np.arange(len(COPIES) * tensor_ranks).reshape(len(COPIES), tensor_ranks)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks.size)
    tensor_group, data_group = own_group(ranks.tolist()), own_group(ranks.T.tolist())
    copy = rank // tensor_ranks
    debugger = PrecisionDebugger(dump_path=str(folder), level="mix") if copy != OTHERS else None

    # Step 0 is the golden run's, and step 1 the target's.
    for is_target in (False, True):
        model = Decoder(tensor_group, blocks)
        if is_target:
            torch.manual_seed(2)
            for parameter in model.parameters():
                parameter.data *= 1 + 1e-7 * torch.randn_like(parameter)
            model.blocks[blocks * 2 // 3].is_faulty = rank == ranks[FAULTY, -1]
        torch.manual_seed(100 + (copy == FAULTY))
        tokens = torch.randint(VOCABULARY, (BATCH, LENGTH))
        optimizer = torch.optim.AdamW(model.parameters())
        if debugger:
            debugger.start(model)
        model(tokens).backward()
        average_gradients(model, data_group, replicas, copy)
        optimizer.step()
        if debugger:
            debugger.stop()
            debugger.step()
    dist.barrier()
    os._exit(0)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.optim.AdamW([torch.zeros(1)]).step()  # So that the ranks need not import what it does.
    settings = (Path(sys.argv[1]).resolve(), *map(int, sys.argv[2:]))
    processes = len(COPIES) * settings[1]
    torch.multiprocessing.start_processes(run_rank, settings, processes, start_method="fork")
