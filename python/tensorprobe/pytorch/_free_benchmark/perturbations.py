"""The ways in which a call's inputs are changed. Each gives None where it would change nothing."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor

from tensorprobe import _core
from tensorprobe._nesting import mapped
from tensorprobe.pytorch._free_benchmark.rerun import Variant
from tensorprobe.pytorch._host import view_of
from tensorprobe.pytorch._replay.invocation import HOST, Argument, Gradients, Invocation
from tensorprobe.pytorch._replay.judgement import BACKWARD, FORWARD, dense, expected_of
from tensorprobe.pytorch._replay.layout import copy_of, laid_out
from tensorprobe.pytorch._replay.live import device_of

_HALVES = (torch.float16, torch.bfloat16)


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


def _with_first_changed(call: Invocation, mode: str) -> Variant | None:
    floats = (one for one in call.arguments if one.values.is_floating_point())
    first = next(floats, None)
    if first is None or first.values.numel() == 0:
        return None
    changed = dense(first.values).clone()
    if (size := _core.perturb(view_of(changed), mode)) is None:
        return None
    # A broadcast tensor cannot hold different values under its own strides.
    strides = changed.stride() if 0 in first.values.stride() else first.values.stride()

    def place(argument: Argument) -> Tensor:
        if argument is first:
            return laid_out(changed, strides, argument.values.device)
        return copy_of(argument.values)

    return unchanged(call)._replace(place=place, input_change=size)


PERTURBATIONS: dict[str, Callable[[Invocation], Variant | None]] = {
    "improve_precision": lambda call: _more_precise(call, to_host=False),
    "to_cpu": lambda call: _more_precise(call, to_host=True),
    "add_noise": lambda call: _with_first_changed(call, "add_noise"),
    "bit_noise": lambda call: _with_first_changed(call, "bit_noise"),
    "change_value": lambda call: _with_first_changed(call, "change_value"),
    "no_change": unchanged,
}


def exact(call: Invocation, variant: Variant) -> Gradients:
    def on_host(leaf: object) -> object:
        if not isinstance(leaf, Argument):
            return leaf
        return Argument(variant.place(leaf).to(HOST), leaf.requires_grad)

    args, kwargs = mapped((call.args, call.kwargs), on_host)
    expected, _ = expected_of(dataclasses.replace(call, args=args, kwargs=kwargs))
    return expected[FORWARD if call.upstream is None else BACKWARD]
