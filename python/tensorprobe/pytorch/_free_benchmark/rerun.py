"""Runs a call on copies of its tensors, and leaves no trace in the job."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tensorprobe._refusal import LeftOut
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._replay.invocation import Argument, Gradients, Invocation, Run


class Variant(NamedTuple):
    """One way to run a call."""

    device: torch.device
    place: Callable[[Argument], Tensor]
    autocast: torch.dtype | None
    input_change: float = 0


class Rerun(NamedTuple):
    run: Run
    results: Gradients  # The gradients of the inputs, if the call has an upstream.


@contextlib.contextmanager
def unseen() -> Iterator[None]:
    """Version counters work in it, and the job's modes and checkpoints know nothing of it."""
    own_saving = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach)
    with torch.inference_mode(False), _internals.own_operations(), own_saving:
        yield


@contextlib.contextmanager
def _refusing_randomness(device: torch.device) -> Iterator[None]:
    owners: list[tuple[Any, tuple[torch.device, ...]]] = [(torch, ())]
    if device.type != "cpu":
        owners.append((torch.get_device_module(device), (device,)))
    before = [owner.get_rng_state(*where) for owner, where in owners]
    has_drawn = False
    try:
        yield
    finally:
        for (owner, where), state in zip(owners, before, strict=True):
            if not torch.equal(owner.get_rng_state(*where), state):
                owner.set_rng_state(state, *where)
                has_drawn = True
    if has_drawn:
        raise LeftOut("Its result is random.")


def rerun(call: Invocation, variant: Variant) -> Rerun:
    """Raises LeftOut if it draws random numbers, and whatever the call raises."""
    with _refusing_randomness(variant.device):
        run = Run(call, variant.device, variant.place)
        outputs = run.forward(call.operator.reference, variant.autocast)
        return Rerun(run, list(outputs) if call.upstream is None else run.backward())
