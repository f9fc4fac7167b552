"""Runs a call on copies of its tensors, and leaves no trace in the job."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import mindspore
import numpy as np

from tensorprobe._capture.free_benchmark import Function, Results
from tensorprobe._nesting import mapped
from tensorprobe._refusal import LeftOut
from tensorprobe.mindspore import _internals
from tensorprobe.mindspore._replay.arrays import Tensor, is_inexact, is_tensor, tensors_in
from tensorprobe.mindspore._replay.run import Run


@dataclasses.dataclass
class Invocation:
    function: Function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    wanted: list[bool]  # For each tensor, whether it gets a gradient.
    autocast: Any  # See _internals.current_casts.
    upstream: Results | None = None

    @property
    def tensors(self) -> list[Tensor]:
        return tensors_in((self.args, self.kwargs))

    def arguments_with(self, tensors: list[Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        supply = iter(tensors)
        args, kwargs = mapped(
            (self.args, self.kwargs), lambda leaf: next(supply) if is_tensor(leaf) else leaf
        )
        return args, kwargs


class Variant(NamedTuple):
    """One way to run a call."""

    place: Callable[[Tensor], Tensor]  # It makes a copy.
    autocast: Any
    input_change: float = 0


def copy_of(tensor: Tensor) -> Tensor:
    """Of a Parameter, a Parameter: a Cell's to_float() casts only those."""
    copy = mindspore.ops.deepcopy(tensor)
    is_parameter = isinstance(tensor, mindspore.Parameter)
    return mindspore.Parameter(copy, requires_grad=False) if is_parameter else copy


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
    distinct = {id(tensor): tensor for tensor in call.tensors}
    copies = {key: variant.place(tensor) for key, tensor in distinct.items()}
    tensors = [copies[id(tensor)] for tensor in call.tensors]
    wanted = [
        call.upstream is not None and wants and is_inexact(tensor)
        for tensor, wants in zip(tensors, call.wanted, strict=True)
    ]
    with _refusing_randomness():
        run = Run(tensors, wanted)
        with _internals.casting(variant.autocast):
            run.forward(call.function, *call.arguments_with(run.inputs))
        return run, run.outputs if call.upstream is None else run.backward(call.upstream)
