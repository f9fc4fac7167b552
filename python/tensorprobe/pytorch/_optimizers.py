"""Records what an optimizer's step does to each parameter.

One record for each stands in for the calls inside the step, which differ between the loop, foreach
and fused forms of the same optimizer.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from torch import Tensor
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.hooks import RemovableHandle

from tensorprobe._core import Call, Kind
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._models import Models
from tensorprobe.pytorch._session import Session, qualified_name

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class _Step(threading.local):
    frame: FrameType | None = None  # The one that calls both hooks.
    updates: list[tuple[Call, Tensor]] | None = None


class OptimizerSteps:
    def __init__(self, session: Session, models: Models) -> None:
        self._session = session
        self._models = models
        self._step = _Step()
        self._handles: list[RemovableHandle] = []

    def install(self) -> None:
        self._handles = [
            register_optimizer_step_pre_hook(self._before),
            register_optimizer_step_post_hook(self._after),
        ]

    def uninstall(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    @_internals.not_compiled
    def _before(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Arguments | None:
        # An optimizer that wraps another is recorded once, as the outer one.
        if _internals.is_tracing() or not self._session.recorder.is_watching:
            return None
        self._step.frame = sys._getframe(1)
        self._session.recorder.set_quiet_frame(self._step.frame)
        self._step.updates = None
        if callable(kwargs.get("closure")):
            return args, {**kwargs, "closure": self._recorded(optimizer, kwargs["closure"])}
        if len(args) > 1 and callable(args[1]):
            return (args[0], self._recorded(optimizer, args[1]), *args[2:]), kwargs
        self._step.updates = self._session.guarded(self._begin, optimizer)
        return None

    def _recorded(self, optimizer: Optimizer, closure: Callable[..., Any]) -> Callable[..., Any]:
        """A closure is the user's own code, and the gradients exist only once it has run."""

        def recorded_closure(*args: Any, **kwargs: Any) -> Any:
            self._session.recorder.set_quiet_frame(None)
            try:
                loss = closure(*args, **kwargs)
            finally:
                self._session.recorder.set_quiet_frame(self._step.frame)
            if self._step.updates is None:
                self._step.updates = self._session.guarded(self._begin, optimizer)
            return loss

        return recorded_closure

    @_internals.not_compiled
    def _after(self, _optimizer: Optimizer, _args: object, _kwargs: object) -> None:
        if _internals.is_tracing() or sys._getframe(1) is not self._step.frame:
            return
        self._session.guarded(self._end, self._step.updates or [])
        self._session.recorder.set_quiet_frame(None)
        self._step.frame = self._step.updates = None

    def _begin(self, optimizer: Optimizer) -> list[tuple[Call, Tensor]]:
        operator = f"{qualified_name(type(optimizer))}.step"
        updates = []
        for group_index, group in enumerate(optimizer.param_groups):
            options = {key: group[key] for key in group if key not in ("params", "param_names")}
            for index, parameter in enumerate(group["params"]):
                if not parameter.requires_grad and parameter.grad is None:
                    continue
                known = self._models.name_of(parameter)
                name = known or f"group{group_index}.parameter{index}"
                call = self._session.recorder.begin(
                    Kind.UPDATE, name, operator, (known or "").rpartition(".")[0]
                )
                # Indexing would add an entry to the optimizer's state.
                state = optimizer.state.get(parameter, {})
                arguments = (parameter, parameter.grad)
                self._session.recorder.add_inputs(call, arguments, {**options, "state": state})
                updates.append((call, parameter))
        return updates

    def _end(self, updates: list[tuple[Call, Tensor]]) -> None:
        self._session.recorder.note_unknown_write()  # Fused steps move no version counter.
        for call, parameter in updates:
            self._session.recorder.add_outputs(call, (parameter,), [parameter])
            self._session.recorder.finish(call)
