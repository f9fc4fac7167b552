"""The states of the random generators that a call may draw from."""

from __future__ import annotations

import contextlib
import functools
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

States = list[Any]


class Generators:
    """The global ones, those of the tensors' devices, and any other among `leaves`."""

    def __init__(self, leaves: Iterable[Any]) -> None:
        self._access: list[tuple[Callable[[], Any], Callable[[Any], None]]] = [
            (torch.get_rng_state, torch.set_rng_state),
            (random.getstate, random.setstate),
        ]
        if numpy := sys.modules.get("numpy.random"):
            self._access.append((numpy.get_state, numpy.set_state))
        devices = set()
        for leaf in leaves:
            if isinstance(leaf, Tensor):
                devices.add(leaf.device)
            elif isinstance(leaf, torch.Generator):
                self._access.append((leaf.get_state, leaf.set_state))  # type: ignore[arg-type]
            elif type(leaf) is random.Random:
                self._access.append((leaf.getstate, leaf.setstate))
            elif numpy and isinstance(leaf, numpy.RandomState):
                self._access.append((leaf.get_state, leaf.set_state))
            elif numpy and isinstance(leaf, numpy.Generator):
                state = (leaf.bit_generator, "state")
                self._access.append(
                    (functools.partial(getattr, *state), functools.partial(setattr, *state))
                )
        for device in devices:
            if device.type not in ("cpu", "meta"):
                api = torch.get_device_module(device)
                get, put = api.get_rng_state, api.set_rng_state
                self._access.append(
                    (functools.partial(get, device), functools.partial(put, device=device))
                )

    def states(self) -> States:
        return [get() for get, _ in self._access]

    def restore(self, states: States) -> None:
        for (_, put), state in zip(self._access, states, strict=True):
            put(state)

    @contextlib.contextmanager
    def at(self, states: States) -> Iterator[None]:
        now = self.states()
        self.restore(states)
        try:
            yield
        finally:
            self.restore(now)


def are_equal(one: Any, other: Any) -> bool:
    """Of states."""
    if isinstance(one, dict):
        return are_equal(list(one.values()), list(other.values()))
    if isinstance(one, list | tuple):
        return all(map(are_equal, one, other))
    return bool((one == other).all() if hasattr(one, "all") else one == other)
