"""Describes the arguments that the C++ encoder does not know by itself."""

from __future__ import annotations

import enum
import operator
import sys
import zlib
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tensorprobe.pytorch import _internals

_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


def with_dtype_spelled_out(value: Any) -> Any:
    """PyTorch reads Python's number types as dtypes, as in `dtype=bool`."""
    return _DTYPES.get(value, value) if type(value) is type else value


def describe(value: Any) -> dict[str, object] | Tensor | None:
    """The stored form of an argument, a tensor for a NumPy array, or None if it has neither."""
    value = with_dtype_spelled_out(value)
    if isinstance(value, slice):
        return _typed("slice", [_bound(part) for part in (value.start, value.stop, value.step)])
    if value is Ellipsis:
        return _typed("ellipsis", "...")
    if isinstance(value, torch.Size):
        return _typed("torch.Size", [_bound(extent) for extent in value])
    if isinstance(value, torch.dtype | torch.layout):
        return _typed(f"torch.{type(value).__name__}", str(value))
    if isinstance(value, torch.device):
        return _typed("torch.device", f"{value.type}:{value.index}")
    if isinstance(value, torch.memory_format):
        return {"type": "torch.memory_format", "format": str(value).removeprefix("torch.")}
    if isinstance(value, enum.Enum):
        return _typed(type(value).__name__, value.name)
    if dist.is_available() and (described := _describe_distributed(value)):
        return described
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic | numpy.ndarray) and value.dtype.kind in "biufc":
        return _describe_numpy(value, is_array=isinstance(value, numpy.ndarray))
    if isinstance(value, complex):
        return _typed("complex", f"({value.real}{value.imag:+}j)")
    for kind in (int, float, str):
        if isinstance(value, kind):
            return _typed(kind.__name__, value)
    return None


def _describe_distributed(value: Any) -> dict[str, object] | None:
    if type(value) in (dist.ReduceOp, dist.ReduceOp.RedOpType):
        kind = getattr(value, "op", value)
        return _typed("torch.distributed.ReduceOp", f"RedOpType.{kind.name}")
    if isinstance(value, dist.ProcessGroup):
        ranks = _internals.ranks_of(value)
        group_id = f"{zlib.crc32(str(ranks).encode()):08x}"
        return {"type": "torch.ProcessGroup", "group_ranks": ranks, "group_id": group_id}
    return None


def _typed(name: str, value: object) -> dict[str, object]:
    return {"type": name, "value": value}


def _bound(part: Any) -> int | None:
    try:
        return None if isinstance(part, torch.SymInt) else operator.index(part)
    except (TypeError, RuntimeError):
        return None


def _describe_numpy(value: Any, is_array: bool) -> dict[str, object] | Tensor | None:
    if not is_array:
        return (
            describe(value.item())
            if value.dtype.kind == "c"
            else _typed(value.dtype.name, value.item())
        )
    try:
        with _internals.own_operations():
            return torch.from_numpy(value.copy())  # PyTorch refuses some strides and flags.
    except (TypeError, ValueError):
        return None
