"""Describes the tensors and objects that the C++ encoder does not know by itself."""

from __future__ import annotations

import enum
import operator
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from tensorprobe import _debugger
from tensorprobe.pytorch import _internals

tensor_type = Tensor
plain_types = (Tensor, torch.nn.Parameter)
strided = torch.strided
# The paths of our own frames, which stacks leave out, start with one of these.
own_paths = (str(Path(__file__).parent) + os.sep, _debugger.__file__)


class Unwrapped(NamedTuple):
    type: str
    device: str
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    address: int = 0
    values: Tensor | None = None  # Dense and on the host.
    unread: str = ""  # Why there are no values.
    shard: tuple[tuple[int, ...], tuple[int, ...]] | None = None  # Global shape and offset.


def unwrap(tensor: Tensor) -> Unwrapped:
    kind = type(tensor)
    name = "torch.Tensor" if kind in plain_types else f"{kind.__module__}.{kind.__qualname__}"
    if local := _internals.local_shard(tensor):
        part, offset = local
        shard = None if offset is None else (tuple(tensor.shape), offset)
        return unwrap(part)._replace(type=name, shard=shard)
    known = Unwrapped(name, str(tensor.device))
    if torch.nn.parameter.is_lazy(tensor):
        return known._replace(unread="not initialised")
    if tensor.is_nested:
        return known._replace(unread="nested")
    if all(isinstance(extent, int) for extent in tensor.shape):
        known = known._replace(shape=tuple(tensor.shape))
    if reason := _why_unreadable(tensor):
        return known._replace(unread=reason)
    with _internals.unseen_by_modes(), torch.no_grad():
        values = tensor.cpu().resolve_conj().resolve_neg()
    return known._replace(strides=tensor.stride(), address=tensor.data_ptr(), values=values)


def _why_unreadable(tensor: Tensor) -> str:
    if tensor.layout is not torch.strided:
        return f"layout {tensor.layout}"
    if _internals.is_transformed(tensor):
        return "inside a torch.func transform"
    if not _internals.has_memory(tensor):
        return "no storage"
    device = getattr(torch, tensor.device.type, None)
    is_capturing = getattr(device, "is_current_stream_capturing", bool)
    return "inside a graph capture" if is_capturing() else ""


def describe(value: Any) -> dict[str, object] | Tensor | None:
    """The stored form of an argument, a tensor for a NumPy array, or None if it has neither."""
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
    if dist.is_available() and isinstance(value, dist.ReduceOp.RedOpType):
        return _typed("torch.distributed.ReduceOp", f"RedOpType.{value.name}")
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic | numpy.ndarray) and value.dtype.kind in "biufc":
        return _describe_numpy(value, is_array=isinstance(value, numpy.ndarray))
    if isinstance(value, complex):
        return _typed("complex", f"({value.real}{value.imag:+}j)")
    for kind in (int, float, str):
        if isinstance(value, kind):
            return _typed(kind.__name__, value)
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
        with _internals.unseen_by_modes():
            return torch.from_numpy(value.copy())  # PyTorch refuses some strides and flags.
    except (TypeError, ValueError):
        return None
