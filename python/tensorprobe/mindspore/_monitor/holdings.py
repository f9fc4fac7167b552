"""A parameter's moments, and its gradient, which only the optimizer's call shows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensorprobe._monitor.interfaces import AdamSettings, Held
from tensorprobe.mindspore._optimizer_state import Member, members_of, steps_taken

_MOMENTA = ("momentum_buffer", "momentum_buf", "accum")


class MindSporeHoldings:
    def __init__(self, optimizers: list[Any]) -> None:
        self._given = optimizers
        self._owners: dict[int, Any] = {}
        self._members: dict[int, Member] = {}
        self._steps: dict[int, int | None] = {}
        self._gradients: dict[int, Any] = {}

    def refresh(self) -> None:
        self._owners = {id(one): owner for owner in self._given for one in owner.parameters}
        self._members = {}

    def hand_over(self, optimizer: Any, gradients: Iterable[Any]) -> None:
        self._gradients.update(zip(map(id, optimizer.parameters), gradients, strict=False))

    def note_update(self) -> None:
        self._gradients, self._steps = {}, {}

    def has_seen_gradient(self, parameter: Any) -> bool:
        """One that no optimizer steps is known to have none."""
        return id(parameter) in self._gradients or id(parameter) not in self._owners

    def optimizer_of(self, parameter: Any) -> Any:
        """If none of them steps it, the last stands in."""
        return self._owners.get(id(parameter), next(reversed(self._given), None))

    def value(self, parameter: Any) -> Held:
        return Held(parameter)

    def gradient(self, parameter: Any) -> Held:
        return Held(self._gradients.get(id(parameter)))

    def moment(self, parameter: Any, key: str) -> Held:
        member = self._member(parameter)
        # The zeros that it starts with are no moments yet.
        if member is None or self._steps_of(parameter) == 0:
            return Held(None)
        has_momentum = key == "exp_avg" and member.options.get("momentum")
        names = (key, *_MOMENTA) if has_momentum else (key,)
        return Held(next((member.state[name] for name in names if name in member.state), None))

    def adam_settings(self, parameter: Any) -> AdamSettings | None:
        member = self._member(parameter)
        if member is None or "betas" not in member.options:
            return None
        steps = self._steps_of(parameter)
        return (steps, member.options["betas"], member.options.get("eps", 0.0)) if steps else None

    def _member(self, parameter: Any) -> Member | None:
        if id(parameter) in self._owners and id(parameter) not in self._members:
            found = members_of(self._owners[id(parameter)])
            self._members.update((id(one.parameter), one) for one in found)
        return self._members.get(id(parameter))

    def _steps_of(self, parameter: Any) -> int | None:
        owner = self._owners[id(parameter)]
        if id(owner) not in self._steps:
            self._steps[id(owner)] = steps_taken(owner)
        return self._steps[id(owner)]
