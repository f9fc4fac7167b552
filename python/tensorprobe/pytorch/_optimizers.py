"""Records what an optimizer's step does to each parameter.

One record for each stands in for the calls inside the step, which differ between the loop, foreach
and fused forms of the same optimizer. The mode is off meanwhile, since those calls are many.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from torch import Tensor
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from tensorprobe._capture.session import Session, qualified_name
from tensorprobe._core import Call, Kind
from tensorprobe._patches import Patches
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._calls import CallMode
from tensorprobe.pytorch._implied_update import implied_update, is_due

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class _Update(NamedTuple):
    call: Call
    parameter: Tensor
    optimizer: Optimizer
    group: dict[str, Any]


class _Step(threading.local):
    frame: FrameType | None = None  # The one that calls both hooks.
    had_mode = False
    updates: list[_Update] | None = None


class OptimizerSteps:
    def __init__(self, session: Session, mode: CallMode) -> None:
        self._session = session
        self._recorder = session.recorder
        self._mode = mode
        self._step = _Step()
        self._steps_seen: WeakKeyDictionary[Optimizer, int] = WeakKeyDictionary()
        # They stay, since the program may start or stop while PyTorch is going through its hooks.
        self._handles = [
            register_optimizer_step_pre_hook(self._before),
            register_optimizer_step_post_hook(self._after),
        ]

    def install(self, patches: Patches) -> None:
        _internals.when_optimizer_raises(patches, self._leave)

    def remove_hooks(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    def flush(self) -> None:
        """A hook of the program's that runs before ours may end the step."""
        if self._step.frame is not None and self._step.updates:
            self._session.guarded(self._end, self._leave(self._step.frame) or [])

    @_internals.not_compiled
    def _before(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Arguments | None:
        # An optimizer that wraps another is recorded once, as the outer one.
        if _internals.is_tracing() or not self._recorder.is_watching:
            return None
        self._step.frame, self._step.updates = sys._getframe(1), None
        self._look_away()
        if callable(kwargs.get("closure")):
            return args, {**kwargs, "closure": self._recorded(optimizer, kwargs["closure"])}
        if len(args) > 1 and callable(args[1]):
            return (args[0], self._recorded(optimizer, args[1]), *args[2:]), kwargs
        self._step.updates = self._session.guarded(self._begin, optimizer)
        return None

    def _look_away(self) -> None:
        self._recorder.set_quiet_frame(self._step.frame)
        self._step.had_mode = _internals.set_mode(self._mode, False)

    def _look_back(self) -> None:
        self._recorder.set_quiet_frame(None)
        self._recorder.note_unknown_write()
        _internals.set_mode(self._mode, self._step.had_mode and self._recorder.is_on)

    def _recorded(self, optimizer: Optimizer, closure: Callable[..., Any]) -> Callable[..., Any]:
        """A closure is the user's own code, and the gradients exist only once it has run."""

        def recorded_closure(*args: Any, **kwargs: Any) -> Any:
            self._look_back()
            try:
                loss = closure(*args, **kwargs)
            finally:
                self._look_away()
            if self._step.updates is None:
                self._step.updates = self._session.guarded(self._begin, optimizer)
            return loss

        return recorded_closure

    @_internals.not_compiled
    def _after(self, _optimizer: Optimizer, _args: object, _kwargs: object) -> None:
        if not _internals.is_tracing() and (updates := self._leave(sys._getframe(1))):
            self._session.guarded(self._end, updates)

    def _leave(self, frame: FrameType) -> list[_Update] | None:
        if frame is not self._step.frame:
            return None
        self._look_back()
        updates, self._step.frame, self._step.updates = self._step.updates, None, None
        return updates

    def _begin(self, optimizer: Optimizer) -> list[_Update]:
        operator = f"{qualified_name(type(optimizer))}.step"
        # It is twice the size of the model, and would be a quarter of all that L0 reads.
        reads_state = self._recorder.level != "L0"
        updates = []
        for group_index, group in enumerate(optimizer.param_groups):
            options = {key: group[key] for key in group if key not in ("params", "param_names")}
            for index, parameter in enumerate(group["params"]):
                if not parameter.requires_grad and parameter.grad is None:
                    continue
                known = self._recorder.name_of(parameter)
                name = known or f"group{group_index}.parameter{index}"
                module = known.rpartition(".")[0]
                call = self._recorder.begin(Kind.UPDATE, name, operator, module)
                if reads_state:
                    # Indexing would add an entry to the optimizer's state.
                    options["state"] = optimizer.state.get(parameter, {})
                self._recorder.add_inputs(call, (parameter, parameter.grad), options)
                updates.append(_Update(call, parameter, optimizer, group))
        return updates

    def _end(self, updates: list[_Update]) -> None:
        if not updates:
            return
        seen = self._steps_seen.get(updates[0].optimizer, 0)
        self._steps_seen[updates[0].optimizer] = seen + 1
        checks = self._recorder.level != "L0" and is_due(seen)
        with _internals.mode_set(self._mode, False):
            for call, parameter, optimizer, group in updates:
                implied = implied_update(optimizer, group, parameter) if checks else None
                results = (parameter,) if implied is None else (parameter, implied)
                self._recorder.add_outputs(call, results, [parameter])
                self._recorder.finish(call)
