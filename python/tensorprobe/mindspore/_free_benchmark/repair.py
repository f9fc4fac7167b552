"""The handler "fix": the job goes on with the more precise result."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorprobe._capture.free_benchmark import Function
from tensorprobe._core import Concealed
from tensorprobe._nesting import mapped
from tensorprobe.mindspore import _internals
from tensorprobe.mindspore._free_benchmark.perturbations import lifted, moved
from tensorprobe.mindspore._free_benchmark.rerun import Invocation
from tensorprobe.mindspore._replay.arrays import array_of, is_tensor, tensors_in
from tensorprobe.mindspore._replay.run import Run


def repaired(call: Invocation, original: Run, to_host: bool) -> Function:
    """A stand-in for the call's function. `original` shows what it has to return and to change."""
    written = [
        before
        for before, after in zip(call.tensors, original.inputs, strict=True)
        if any(after is output for output in original.outputs)
        or not np.array_equal(array_of(before), array_of(after), equal_nan=True)
    ]
    kinds = [(output.device, output.dtype) for output in tensors_in(original.result)]

    def stand_in(*_args: Any, **_kwargs: Any) -> Any:
        copies = {id(tensor): lifted(tensor, to_host) for tensor in call.tensors}
        args, kwargs = call.arguments_with([copies[id(tensor)] for tensor in call.tensors])
        with _internals.casting(None):
            result = call.function(*args, **kwargs)
        sources = {id(copies[id(tensor)]): tensor for tensor in written}
        for tensor in sources.values():
            if (copy := copies[id(tensor)]) is not tensor:
                tensor.copy_(moved(copy, tensor.device).astype(tensor.dtype))
        supply = iter(kinds)

        def narrowed(leaf: Any) -> Any:
            if not is_tensor(leaf):
                return leaf
            device, dtype = next(supply)
            return sources[id(leaf)] if id(leaf) in sources else moved(leaf, device).astype(dtype)

        return mapped(result, narrowed)

    return Concealed(stand_in)
