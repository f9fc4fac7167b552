"""The ways in which a call's inputs are changed. Each gives None where it would change nothing."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

import torch
from torch import Tensor

from tensorprobe import _core
from tensorprobe.pytorch._free_benchmark.rerun import Variant, change_between
from tensorprobe.pytorch._replay.invocation import HOST, Argument, Gradients, Invocation
from tensorprobe.pytorch._replay.judgement import BACKWARD, FORWARD, expected_of
from tensorprobe.pytorch._replay.layout import copy_of
from tensorprobe.pytorch._replay.live import device_of
from tensorprobe.pytorch._replay.nesting import mapped

_HALVES = (torch.float16, torch.bfloat16)
_WORDS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
_STILL = 1e-11  # What the order of a sum can do in float64.


def unchanged(call: Invocation) -> Variant:
    device = device_of([argument.values for argument in call.arguments])
    return Variant(device, lambda argument: copy_of(argument.values), call.autocast)


def lifted(tensor: Tensor, to_host: bool) -> Tensor:
    dtype = torch.float32 if tensor.dtype in _HALVES else tensor.dtype
    return tensor.to(HOST if to_host else tensor.device, dtype)


def _more_precise(call: Invocation, to_host: bool) -> Variant | None:
    device = unchanged(call).device
    has_halves = any(argument.values.dtype in _HALVES for argument in call.arguments)
    if not (has_halves or call.autocast or (to_host and device != HOST)):
        return None
    return Variant(
        HOST if to_host else device,
        lambda argument: copy_of(lifted(argument.values, to_host)),
        None,
        torch.finfo(call.autocast).eps / 2 if call.autocast else 0,
    )


def _with_first_changed(call: Invocation, change: Callable[[Tensor], Tensor]) -> Variant | None:
    floats = (one for one in call.arguments if one.values.is_floating_point())
    first = next(floats, None)
    if first is None or first.values.numel() == 0 or first.values.itemsize not in _WORDS:
        return None
    changed = change(first.values.clone())
    if (size := change_between(first.values, changed)) == 0:
        return None
    return unchanged(call)._replace(
        place=lambda argument: copy_of(changed if argument is first else argument.values),
        input_change=size,
    )


def _is_ordinary(values: Tensor, least: float) -> Tensor:
    """Masks, infinities and NaN stay as they are."""
    return (values.abs() > least) & (values.abs() < torch.finfo(values.dtype).max / 2)


def _with_noise(values: Tensor) -> Tensor:
    noise = _core.noise_for(str(values.dtype))
    # Where the noise would be rounded away, the next number is taken.
    moved = torch.maximum(values + noise, values.nextafter(values.new_tensor(math.inf)))
    return moved.where(_is_ordinary(values, math.sqrt(noise)), values)


def _with_last_bit_flipped(values: Tensor) -> Tensor:
    flipped = (values.view(_WORDS[values.itemsize]) ^ 1).view(values.dtype)
    return flipped.where(_is_ordinary(values, torch.finfo(values.dtype).tiny), values)


def _with_ends_swapped(values: Tensor) -> Tensor:
    first, last = ((end,) * min(values.dim(), 2) for end in (0, -1))
    values[first], values[last] = values[last].clone(), values[first].clone()
    return values


def _swapped(call: Invocation) -> Variant | None:
    variant = _with_first_changed(call, _with_ends_swapped)
    return variant and variant._replace(input_change=0)


PERTURBATIONS: dict[str, Callable[[Invocation], Variant | None]] = {
    "improve_precision": lambda call: _more_precise(call, to_host=False),
    "to_cpu": lambda call: _more_precise(call, to_host=True),
    "add_noise": lambda call: _with_first_changed(call, _with_noise),
    "bit_noise": lambda call: _with_first_changed(call, _with_last_bit_flipped),
    "change_value": _swapped,
    "no_change": unchanged,
}


def _exact(call: Invocation, variant: Variant) -> Gradients:
    def on_host(leaf: object) -> object:
        if not isinstance(leaf, Argument):
            return leaf
        return Argument(variant.place(leaf).to(HOST), leaf.requires_grad)

    args, kwargs = mapped((call.args, call.kwargs), on_host)
    expected, _ = expected_of(dataclasses.replace(call, args=args, kwargs=kwargs))
    return expected[FORWARD if call.upstream is None else BACKWARD]


def where_due_to_stay(
    call: Invocation, variant: Variant, before: Gradients, after: Gradients
) -> Gradients:
    """`after`, but with `before` in the elements that the variant moves in float64 too."""
    kept: Gradients = []
    exact = _exact(call, unchanged(call)), _exact(call, variant)
    for old, new, exact_old, exact_new in zip(before, after, *exact, strict=False):
        four = [one for one in (old, new, exact_old, exact_new) if one is not None]
        if len(four) == 4 and len({one.shape for one in four}) == 1:
            stays = torch.isclose(four[2], four[3], rtol=_STILL, atol=0, equal_nan=True)
            kept.append(four[1].where(stays.to(four[1].device), four[0]))
        else:
            kept.append(None)
    return kept
