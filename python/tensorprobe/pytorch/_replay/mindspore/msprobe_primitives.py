"""Makes up for what msprobe's records of Primitives lack, where only one answer fits.

They do not say how the Primitive was constructed, and list gradients in the order of their arrival.
"""

from __future__ import annotations

import dataclasses
import inspect
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tensorprobe._refusal import Unchecked
from tensorprobe.pytorch._references.mindspore.spelling import parameters_of
from tensorprobe.pytorch._replay.float64 import widest
from tensorprobe.pytorch._replay.invocation import HOST, Gradients, Invocation, Run
from tensorprobe.pytorch._replay.request import Message, tensors_described

_HAVE_ONE_AXIS = "ArgMaxWithValue ArgMinWithValue Argmax Concat LogSoftmax Softmax Stack Unstack"


def _choices(option: inspect.Parameter, call: Invocation) -> Sequence[Any]:
    """All the values that mean different things, or none if they are too many to try."""
    name, ranks = call.operator.name, [argument.values.dim() for argument in call.arguments] or [0]
    if option.name == "axis" and name in _HAVE_ONE_AXIS.split():
        return range(max(ranks) + (name == "Stack"))
    if option.name == "data_format" and name == "BiasAdd":
        return ["NCHW", "NHWC"][: 1 + (max(ranks) > 2)]
    if option.name == "batch_dims":
        return range(min(ranks) + 1)
    if option.name in ("keep_dims", "transpose_a", "transpose_b"):
        return [False, True]
    # These change no value of a result that has the recorded shape.
    return [option.default] if option.name in ("num", "output_type", "skip_mode") else []


def _outputs_with(call: Invocation, options: dict[str, Any], device: torch.device) -> list[Tensor]:
    chosen = dataclasses.replace(call, kwargs=call.kwargs | options, upstream=None)
    run = Run(chosen, device, lambda own: own.values.to(device, widest(own.values.dtype)))
    try:
        return run.forward(call.operator.reference, None)
    except Exception:
        return []


def constructor_options(
    call: Invocation, outputs: list[Message | None], first_output: Tensor | None
) -> dict[str, Any]:
    """Those that give the recorded shapes, and of several, the nearest values. Raises Unchecked."""
    parameters = parameters_of(call.operator.reference).values()
    options = {one.name: _choices(one, call) for one in parameters if one.kind is one.KEYWORD_ONLY}
    if not options:
        return {}
    shapes = [tensor["shape"] for tensor in tensors_described(outputs)]
    meta = torch.device("meta")
    every = (dict(zip(options, one, strict=True)) for one in itertools.product(*options.values()))
    fitting = [
        chosen
        for chosen in every
        if [list(one.shape) for one in _outputs_with(call, chosen, meta)] == shapes
    ]
    if len(fitting) == 1:
        return fitting[0]
    if not fitting or first_output is None:
        lacking = ", ".join(options)
        raise Unchecked(f"msprobe does not record the arguments of its constructor ({lacking}).")

    def distance(chosen: dict[str, Any]) -> float:
        found = _outputs_with(call, chosen, HOST)
        return float((found[0] - first_output).nan_to_num().abs().sum()) if found else float("inf")

    return min(fitting, key=distance)


def in_order(gradients: Gradients, kinds: list[tuple[str, list[int]]]) -> tuple[Gradients, bool]:
    """One for each dtype and shape, and whether no other order would fit."""
    placed: Gradients = [None] * len(kinds)
    is_sure = True
    for gradient in gradients:
        if gradient is None:
            continue
        kind = str(gradient.dtype), list(gradient.shape)
        places = [at for at, own in enumerate(kinds) if own == kind and placed[at] is None]
        is_sure &= len(places) == 1
        for at in places[:1]:
            placed[at] = gradient
    return placed, is_sure
