"""Finds the values of any tensor but a plain dense one on the host, which the C++ reads itself."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import Tensor

from tensorprobe._capture.session import qualified_name
from tensorprobe._capture.values import Unwrapped, host_is_device
from tensorprobe.pytorch import _internals, _shards

# A sparse tensor of up to this many elements is recorded as the dense one that it stands for.
_MOST_DENSIFIED = 2**24


def unwrap(tensor: Tensor) -> Unwrapped:
    kind = type(tensor)
    name = "torch.Tensor" if kind in (Tensor, torch.nn.Parameter) else qualified_name(kind)
    known = Unwrapped(name, str(tensor.device))
    if torch.nn.parameter.is_lazy(tensor):
        return known._replace(unread="not initialised")
    api = sys.modules.get("torch.distributed.tensor")
    if api is not None and isinstance(tensor, api.DTensor):
        return _unwrap_distributed(tensor)
    if tensor.is_nested:
        return _unwrap_nested(tensor, known)
    known = known._replace(shape=tuple(_internals.plain_extent(size) for size in tensor.shape))
    if wrapped := _internals.wrapped_tensor(tensor):
        name, inner, reason = wrapped
        found = known._replace(unread=reason) if inner is None else unwrap(inner)
        return found._replace(type=name or known.type)
    if reason := _why_unreadable(tensor):
        return known._replace(unread=reason)
    is_remote = not tensor.is_cpu or host_is_device()
    known = known._replace(is_remote=is_remote)
    if tensor.layout is not torch.strided or tensor.is_quantized:
        with _internals.own_operations():
            return _unpack(tensor.detach(), known._replace(address=0))
    if tensor.is_conj() or tensor.is_neg():
        with _internals.own_operations():
            values = tensor.resolve_conj().resolve_neg()
        return known._replace(values=values, address=_internals.data_ptr(tensor))
    return known._replace(values=tensor)


def is_capturing(device: torch.device) -> bool:
    """Whether operations on the device go into a graph, in which ours have no place."""
    api = getattr(torch, device.type, None)
    return bool(getattr(api, "is_current_stream_capturing", bool)())


def _why_unreadable(tensor: Tensor) -> str:
    if _internals.is_fake(tensor):
        return "fake"
    if tensor.is_meta:
        return "meta"
    if not _internals.has_own_values(tensor):
        return "no storage"
    return "inside a graph capture" if is_capturing(tensor.device) else ""


def _unpack(tensor: Tensor, known: Unwrapped) -> Unwrapped:
    if tensor.is_quantized:
        return known._replace(values=tensor.dequantize(), form={"values": "dequantized"})
    form: dict[str, object] = {"layout": str(tensor.layout).removeprefix("torch.")}
    if tensor.is_mkldnn:
        return known._replace(values=tensor.to_dense(), form=form)
    form["nnz"] = _internals.stored_count(tensor)
    if tensor.numel() <= _MOST_DENSIFIED:
        return known._replace(values=tensor.to_dense(), form=form)
    stored = (tensor.coalesce() if tensor.is_sparse else tensor).values()
    return known._replace(values=stored, form=form | {"dense_shape": list(tensor.shape)})


def _unwrap_nested(tensor: Tensor, known: Unwrapped) -> Unwrapped:
    """Its values are those of its components, one after another."""
    form = {"layout": "jagged" if tensor.layout is torch.jagged else "nested"}
    if (buffer := _internals.jagged_buffer(tensor)) is not None:
        found = unwrap(buffer)
    else:
        with _internals.own_operations():
            parts = [part.reshape(-1) for part in tensor.detach().unbind()]
            found = unwrap(torch.cat(parts))._replace(address=0) if parts else known
    if found.values is None and not found.unread:
        found = found._replace(unread="no components")
    return found._replace(type=known.type, form={**form, "components": tensor.size(0)})


def _unwrap_distributed(tensor: Any) -> Unwrapped:
    with _internals.own_operations():
        mesh = tensor.device_mesh.mesh.tolist()
    placements = [_placement(placement) for placement in tensor.placements]
    return unwrap(_internals.local_part(tensor))._replace(
        type="torch.distributed.tensor.DTensor",
        shard=_shards.shard_of(tensor),
        distribution={"device_mesh": mesh, "placements": placements},
    )


def _placement(placement: Any) -> dict[str, object]:
    if placement.is_partial():
        return {"Partial": {"reduce_op": str(placement.reduce_op)}}
    fields = {key: getattr(placement, key, None) for key in ("dim", "split_factor")}
    name = type(placement).__name__.lstrip("_")
    return {name: {key: value for key, value in fields.items() if value is not None}}
