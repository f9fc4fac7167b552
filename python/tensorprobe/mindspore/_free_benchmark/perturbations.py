"""The ways in which a call's inputs are changed."""

from __future__ import annotations

import mindspore

from tensorprobe import _core
from tensorprobe.mindspore._free_benchmark.rerun import Invocation, Variant, copy_of
from tensorprobe.mindspore._replay.arrays import Tensor, is_inexact
from tensorprobe.mindspore._tensors import on_host, view_of

_HALVES = (mindspore.float16, mindspore.bfloat16)


def is_on_host(tensor: Tensor) -> bool:
    return bool(tensor.device == "CPU")


def moved(tensor: Tensor, device: str) -> Tensor:
    return tensor if tensor.device == device else tensor.to(device.partition(":")[0])


def lifted(tensor: Tensor, to_host: bool) -> Tensor:
    wide = tensor.astype(mindspore.float32) if tensor.dtype in _HALVES else tensor
    return moved(wide, "CPU") if to_host else wide


def in_float64(variant: Variant) -> Variant:
    def place(tensor: Tensor) -> Tensor:
        copy = moved(variant.place(tensor), "CPU")
        is_real = is_inexact(copy) and not copy.is_complex()
        return copy_of(copy.astype(mindspore.float64) if is_real else copy)

    return Variant(place, None)


def _more_precise(call: Invocation, to_host: bool) -> Variant | None:
    moves = to_host and not all(map(is_on_host, call.tensors))
    if not (moves or call.autocast or any(tensor.dtype in _HALVES for tensor in call.tensors)):
        return None
    cast_to = call.autocast and call.autocast[1]
    rounding = 0 if cast_to is None else 2**-8 if cast_to == mindspore.bfloat16 else 2**-11
    return Variant(lambda tensor: copy_of(lifted(tensor, to_host)), None, rounding, widens=True)


def _with_first_changed(call: Invocation, mode: str) -> Variant | None:
    first = next((tensor for tensor in call.tensors if tensor.is_floating_point()), None)
    if first is None or first.size == 0:
        return None
    changed = on_host(copy_of(first))
    if (size := _core.perturb(view_of(changed), mode)) is None:
        return None
    changed = moved(changed, first.device)

    def place(tensor: Tensor) -> Tensor:
        return copy_of(changed if tensor is first else tensor)

    return Variant(place, call.autocast, size, changes_values=True)


def variant_of(call: Invocation, mode: str) -> Variant | None:
    """None where it would change nothing."""
    if mode == "no_change":
        return Variant(copy_of, call.autocast)
    if mode in ("improve_precision", "to_cpu"):
        return _more_precise(call, to_host=mode == "to_cpu")
    return _with_first_changed(call, mode)
