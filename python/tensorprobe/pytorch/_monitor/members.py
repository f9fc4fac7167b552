"""The wrappers that may be around a model's modules."""

from __future__ import annotations

import sys

from torch import nn

from tensorprobe._monitor.members import Members
from tensorprobe.pytorch import _internals


def members_of(models: list[nn.Module]) -> Members:
    return Members(
        models,
        lambda module: _internals.own_members(module)[::2],
        lambda module: is_ddp(module) or is_fsdp1(module) or is_fsdp2(module),
    )


def is_of(value: object, module: str, name: str) -> bool:
    """Whether it is an instance of that class, without importing anything."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def is_ddp(module: object) -> bool:
    return isinstance(module, nn.parallel.DistributedDataParallel)


def is_fsdp1(module: object) -> bool:
    return is_of(module, "torch.distributed.fsdp", "FullyShardedDataParallel")


def is_fsdp2(module: object) -> bool:
    return is_of(module, "torch.distributed.fsdp", "FSDPModule")


def is_distributed(tensor: object) -> bool:
    return is_of(tensor, "torch.distributed.tensor", "DTensor")
