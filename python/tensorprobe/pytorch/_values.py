"""Describes the arguments that the C++ encoder does not know by itself."""

from __future__ import annotations

import operator
import zlib
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tensorprobe._capture.values import describe_plain, typed
from tensorprobe.pytorch import _internals

_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


def with_dtype_spelled_out(value: Any) -> Any:
    """PyTorch reads Python's number types as dtypes, as in `dtype=bool`."""
    return _DTYPES.get(value, value) if type(value) is type else value


def describe(value: Any) -> Any:
    """The stored form of an argument, a tensor for a NumPy array, or None if it has neither."""
    value = with_dtype_spelled_out(value)
    if isinstance(value, torch.Size):
        return typed("torch.Size", [_bound(extent) for extent in value])
    if isinstance(value, torch.dtype | torch.layout):
        return typed(f"torch.{type(value).__name__}", str(value))
    if isinstance(value, torch.device):
        return typed("torch.device", f"{value.type}:{value.index}")
    if isinstance(value, torch.memory_format):
        return {"type": "torch.memory_format", "format": str(value).removeprefix("torch.")}
    if dist.is_available() and (described := _describe_distributed(value)):
        return described
    return describe_plain(value, _bound, _from_numpy)


def _describe_distributed(value: Any) -> dict[str, object] | None:
    if type(value) in (dist.ReduceOp, dist.ReduceOp.RedOpType):
        kind = getattr(value, "op", value)
        return typed("torch.distributed.ReduceOp", f"RedOpType.{kind.name}")
    if isinstance(value, dist.ProcessGroup):
        ranks = _internals.ranks_of(value)
        group_id = f"{zlib.crc32(str(ranks).encode()):08x}"
        return {"type": "torch.ProcessGroup", "group_ranks": ranks, "group_id": group_id}
    return None


def _bound(part: Any) -> int | None:
    try:
        return None if isinstance(part, torch.SymInt) else operator.index(part)
    except (TypeError, RuntimeError):
        return None


def _from_numpy(array: Any) -> Tensor:
    with _internals.own_operations():
        return torch.from_numpy(array)
