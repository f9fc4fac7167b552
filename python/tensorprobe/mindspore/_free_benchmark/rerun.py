"""Runs a call on copies of its tensors, and leaves no trace in the job."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import mindspore
import numpy as np

from tensorprobe._capture.free_benchmark import Function, Results
from tensorprobe._mindspore_names import JUDGED_OUTPUTS
from tensorprobe._refusal import LeftOut
from tensorprobe.mindspore import _internals
from tensorprobe.mindspore._replay.arrays import Tensor, is_inexact, tensors_in, with_tensors
from tensorprobe.mindspore._replay.run import Run


@dataclasses.dataclass
class Invocation:
    name: str
    function: Function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    wanted: list[bool]  # For each tensor, whether it gets a gradient.
    autocast: Any  # See _internals.current_casts.
    upstream: Results | None = None

    @property
    def tensors(self) -> list[Tensor]:
        return tensors_in((self.args, self.kwargs))


class Variant(NamedTuple):
    """One way to run a call."""

    place: Callable[[Tensor], Tensor]  # It makes a copy.
    autocast: Any
    input_change: float = 0
    widens: bool = False
    changes_values: bool = False


def copy_of(tensor: Tensor) -> Tensor:
    """Inside a Cell's to_float(), it has the dtype that an operator would get."""
    if tensor.dtype == mindspore.bfloat16 and tensor.device == "CPU":  # It has no such kernel.
        return tensor.astype(mindspore.float32).astype(mindspore.bfloat16)
    return mindspore.ops.deepcopy(tensor)


@contextlib.contextmanager
def _refusing_randomness() -> Iterator[None]:
    before = mindspore.get_rng_state()
    try:
        yield
    finally:
        has_drawn = not np.array_equal(mindspore.get_rng_state().asnumpy(), before.asnumpy())
        if has_drawn:
            mindspore.set_rng_state(before)
    if has_drawn:
        raise LeftOut("Its result is random.")


def rerun(call: Invocation, variant: Variant) -> tuple[Run, Results]:
    """The results are the gradients of the inputs, if the call has an upstream."""
    widening = _internals.without_narrowing() if variant.widens else _internals.casting(None)
    with _refusing_randomness(), widening:
        distinct = {id(tensor): tensor for tensor in call.tensors}
        copies = {key: variant.place(tensor) for key, tensor in distinct.items()}
        tensors = [copies[id(tensor)] for tensor in call.tensors]
        wanted = [
            call.upstream is not None and wants and is_inexact(tensor)
            for tensor, wants in zip(tensors, call.wanted, strict=True)
        ]
        run = Run(tensors, wanted)
        with _internals.casting(variant.autocast):
            run.forward(call.function, *with_tensors((call.args, call.kwargs), run.inputs))
        if call.upstream is not None:
            return run, run.backward(call.upstream)
    judged = JUDGED_OUTPUTS.get(call.name, range(len(run.outputs)))
    return run, [output if at in judged else None for at, output in enumerate(run.outputs)]
