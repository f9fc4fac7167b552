"""Records what an optimizer's call does to each parameter, in place of the calls inside it."""

from __future__ import annotations

from typing import Any

from mindspore import Tensor, float32

from tensorprobe._capture.chain import ModuleCall
from tensorprobe._capture.session import Session, qualified_name
from tensorprobe._core import Call, Hidden, Kind
from tensorprobe.mindspore._optimizer_state import members_of, steps_taken
from tensorprobe.mindspore._shared_hooks import optimizer_calls


class OptimizerCalls:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._recorder = session.recorder

    def turn_on(self) -> None:
        optimizer_calls.add(self._on_call)

    def turn_off(self) -> None:
        optimizer_calls.remove(self._on_call)

    def _on_call(
        self, call: ModuleCall, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if not self._recorder.is_watching:
            return call(optimizer, args, kwargs)
        gradients = args[0] if args else next(iter(kwargs.values()), ())
        updates = self._session.guarded(self._begin, optimizer, gradients)
        try:
            with Hidden():
                result = call(optimizer, args, kwargs)
        finally:
            self._recorder.note_unknown_write()
        self._session.guarded(self._end, updates or [])
        return result

    def _begin(self, optimizer: Any, gradients: Any) -> list[tuple[Call, Any]]:
        recorder = self._recorder
        operator = f"{qualified_name(type(optimizer))}.construct"
        steps = steps_taken(optimizer)
        count = {"step": Tensor(steps, float32)} if steps else {}
        updates = []
        for (parameter, options, state), gradient in zip(
            members_of(optimizer), gradients, strict=False
        ):
            name = recorder.name_of(parameter) or parameter.name
            call = recorder.begin(Kind.UPDATE, name, operator, name.rpartition(".")[0])
            # It is twice the size of the model, and would be a quarter of all that L0 reads.
            if recorder.level != "L0":
                options = {**options, "state": {} if steps == 0 else count | state}
            recorder.add_inputs(call, (parameter, gradient), options)
            updates.append((call, parameter))
        return updates

    def _end(self, updates: list[tuple[Call, Any]]) -> None:
        for call, parameter in updates:
            self._recorder.add_outputs(call, (parameter,), [parameter])
            self._recorder.finish(call)
