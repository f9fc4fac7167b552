"""The handler "fix": the job goes on with the more precise result."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorprobe._capture.free_benchmark import Function
from tensorprobe._core import Concealed
from tensorprobe.mindspore import _internals
from tensorprobe.mindspore._free_benchmark.perturbations import lifted, moved
from tensorprobe.mindspore._free_benchmark.rerun import Invocation
from tensorprobe.mindspore._replay.arrays import array_of, tensors_in, with_tensors
from tensorprobe.mindspore._replay.run import Run


def repaired(call: Invocation, original: Run, to_host: bool) -> Function:
    """A stand-in for the call's function. `original` shows what it has to return and to change."""
    written = [
        at
        for at, (before, after) in enumerate(zip(call.tensors, original.inputs, strict=True))
        if any(after is output for output in original.outputs)
        or not np.array_equal(array_of(before), array_of(after), equal_nan=True)
    ]
    kinds = [(output.device, output.dtype) for output in tensors_in(original.result)]

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        inputs = tensors_in((args, kwargs))
        with _internals.without_narrowing():
            copies = {id(tensor): lifted(tensor, to_host) for tensor in inputs}
            args, kwargs = with_tensors((args, kwargs), [copies[id(one)] for one in inputs])
            result = call.function(*args, **kwargs)
            sources = {id(copies[id(inputs[at])]): inputs[at] for at in written}
            for tensor in sources.values():
                if (copy := copies[id(tensor)]) is not tensor:
                    tensor.copy_(moved(copy, tensor.device).astype(tensor.dtype))
            outputs = [
                sources[id(one)] if id(one) in sources else moved(one, device).astype(dtype)
                for one, (device, dtype) in zip(tensors_in(result), kinds, strict=True)
            ]
        return with_tensors(result, outputs)

    return Concealed(stand_in)
