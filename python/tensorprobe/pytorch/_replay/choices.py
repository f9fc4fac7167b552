"""Where a kernel is free to choose, as among equal values, the float64 run follows it."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._replay.nesting import tensors_in, with_tensors


def followed(func: Any, args: Any, kwargs: dict[str, Any], result: Any, found: list[Tensor]) -> Any:
    """`result`, with the right ones of the indices in `found`. None if it has none that fit."""
    given = _internals.named_arguments(func, args, kwargs)
    *own_values, own = tensors_in(result)
    integers = (one for one in found if one.dtype in (torch.int32, torch.int64))
    theirs = next((one.long() for one in integers if one.shape == own.shape), None)
    is_free = "dim" in given and not given.get("stable") and len(tensors_in((args, kwargs))) == 1
    if (
        theirs is None
        or not is_free
        or own.dtype != torch.int64
        or 0 in (own.numel(), args[0].dim())
    ):
        return None
    values, axis = (args[0].flatten(), 0) if given["dim"] is None else (args[0], given["dim"])
    shape = list(values.shape)
    shape[axis] = -1
    ours, theirs = own.reshape(shape), theirs.reshape(shape)
    is_right = (theirs >= 0) & (theirs < values.shape[axis])
    theirs = theirs.where(is_right, ours)
    if not func.overloadpacket.__name__.startswith("cum"):
        uses = torch.zeros(values.shape, dtype=torch.int64)
        is_right &= (
            uses.scatter_add(axis, theirs, torch.ones_like(theirs)).gather(axis, theirs) == 1
        )
    due, chosen = values.gather(axis, ours), values.gather(axis, theirs)
    if given.get("sorted", True):
        is_right &= _same(due, chosen)
    else:
        is_right &= _same(due.sort(axis).values, chosen.sort(axis).values)
        is_right = is_right.all(axis, keepdim=True)
    indices = theirs.where(is_right, ours)
    outputs = [values.gather(axis, indices) for _ in own_values] + [indices]
    return with_tensors(result, [output.reshape(own.shape) for output in outputs])


def with_signs_of(found: list[Tensor], name: str, result: Any) -> Any:
    """Eigenvectors and singular vectors are defined only up to their signs, or phases."""
    at = {"_linalg_eigh": 1, "_linalg_svd": 0}.get(name)
    if at is None or len(found) != len(result) or found[at].shape != result[at].shape:
        return result
    if result[at].numel() == 0:
        return result
    overlaps = (result[at].conj() * found[at]).sum(-2, keepdim=True)
    signs = overlaps.sgn().where(overlaps.abs() > 0, 1)
    result[at].mul_(signs)
    if name == "_linalg_svd":
        count = result[1].shape[-1]
        result[2][..., :count, :].mul_(signs[..., :count].mH)
    return result


def _same(one: Tensor, other: Tensor) -> Tensor:
    return (one == other) | (one.isnan() & other.isnan())
