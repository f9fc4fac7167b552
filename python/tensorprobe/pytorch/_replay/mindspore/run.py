"""Runs an invocation in MindSpore. Its arguments and its results are PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tensorprobe._nesting import mapped
from tensorprobe.mindspore._replay import arrays, kernels
from tensorprobe.mindspore._replay.run import Run
from tensorprobe.pytorch._replay.invocation import (
    Argument,
    Device,
    Gradients,
    Invocation,
    Shape,
    outputs_in,
)
from tensorprobe.pytorch._replay.layout import axes_in_memory


def _there(values: Tensor) -> Any:
    """With its axes in the same order in memory."""
    order = axes_in_memory(values)
    stored = values.permute(order).contiguous()
    widened = stored.float() if values.dtype == torch.bfloat16 else stored
    tensor = arrays.tensor_of(widened.numpy(), kernels.dtype_named(str(values.dtype)))
    if values.is_contiguous():
        return tensor.reshape(tuple(values.shape))
    return tensor.permute(*(order.index(axis) for axis in range(values.dim())))


def _here(leaf: Any) -> Any:
    if not arrays.is_tensor(leaf):
        return leaf
    values = torch.from_numpy(arrays.array_of(leaf))
    return values.bfloat16() if str(leaf.dtype) == "BFloat16" else values


class MindSporeRun:
    """It has the interface of invocation.Run."""

    def __init__(self, call: Invocation) -> None:
        self._call = call
        self._run: Run

    def forward(self, function: Callable[..., Any], autocast: torch.dtype | None) -> list[Tensor]:
        call, arguments = self._call, self._call.arguments
        tensors = [_there(argument.values) for argument in arguments]
        self._run = Run(
            [tensors[call.twins.get(at, at)] for at in range(len(tensors))],
            [call.wants_gradient(argument) for argument in arguments],
        )
        supply = iter(self._run.inputs)

        def real(leaf: Any) -> Any:
            if isinstance(leaf, Device):
                return "CPU" if leaf.is_host else kernels.device_target()
            if isinstance(leaf, torch.dtype):
                return kernels.dtype_named(str(leaf))
            if not isinstance(leaf, Argument):
                return leaf
            if autocast and leaf.values.is_floating_point():
                return self._run.cast(next(supply), kernels.dtype_named(str(autocast)))
            return next(supply)

        self._run.forward(function, *mapped((call.args, call.kwargs), real))
        outputs = outputs_in(mapped(self._run.outputs or self._run.result, _here))
        call.shape = Shape(object, [], [], [output.shape for output in outputs])
        return outputs

    def backward(self) -> Gradients:
        upstream = [None if one is None else _there(one) for one in self._call.fitted_upstream()]
        return [_here(gradient) for gradient in self._run.backward(upstream)]
