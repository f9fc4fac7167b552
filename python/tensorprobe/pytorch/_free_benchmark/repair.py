"""The handler "fix": the job goes on with the more precise result."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tensorprobe._nesting import leaves, mapped
from tensorprobe.pytorch._free_benchmark.perturbations import lifted
from tensorprobe.pytorch._replay.invocation import HOST, Device, Invocation, Run
from tensorprobe.pytorch._replay.live import device_of
from tensorprobe.pytorch._replay.nesting import tensors_in, with_tensors


def repaired(call: Invocation, original: Run, to_host: bool) -> Callable[..., Any]:
    """A stand-in for the call's function. `original` shows what it has to return and to change."""
    written = call.shape.written if call.shape else []
    # Batch norm changes its statistics without a word to autograd.
    written_unseen = [
        at
        for at, (argument, after) in enumerate(zip(call.arguments, original.inputs, strict=True))
        if at not in written and 0 not in after.stride() and not argument.values.equal(after)
    ]
    kinds = [(output.device, output.dtype) for output in tensors_in(original.result)]
    names_device = any(isinstance(leaf, Device) for leaf in leaves((call.args, call.kwargs)))

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        inputs = tensors_in((args, kwargs))
        copies = {id(tensor): lifted(tensor, to_host) for tensor in inputs}
        own_args, own_kwargs = mapped((args, kwargs), lambda leaf: copies.get(id(leaf), leaf))
        kind = (HOST if to_host else device_of(inputs)).type
        is_cast = torch.is_autocast_enabled(kind)
        with torch.autocast(kind, enabled=False) if is_cast else contextlib.nullcontext():
            result = call.operator.reference(*own_args, **own_kwargs)
        sources: dict[int, Tensor] = {}
        for at in (*written, *written_unseen):
            tensor, copy = inputs[at], copies[id(inputs[at])]
            if sources.setdefault(id(copy), tensor) is not copy:
                is_tracked = at in written and not (tensor.is_leaf and tensor.requires_grad)
                (tensor if is_tracked else tensor.data).copy_(copy if is_tracked else copy.detach())
        outputs = [
            sources[id(output)] if id(output) in sources else output.to(device, dtype)
            for output, (device, dtype) in zip(tensors_in(result), kinds, strict=True)
        ]
        return with_tensors(result, outputs)

    # A move between devices computes nothing, and the trial does not know where it goes.
    # And autograd cannot cast a sparse gradient back.
    is_sparse = call.kwargs.get("sparse") or call.kwargs.get("sparse_grad")
    return call.operator.reference if names_device or is_sparse else stand_in
