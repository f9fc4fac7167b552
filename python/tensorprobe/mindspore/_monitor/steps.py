"""Finds the moments before and after an update, be it in Python or inside compiled code."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Protocol

from mindspore import amp, nn

from tensorprobe._capture.chain import ModuleCall
from tensorprobe._capture.session import Guard
from tensorprobe._monitor import steps
from tensorprobe.mindspore._compiler import CompiledCall, Hook, compiler
from tensorprobe.mindspore._diversion import Diversion, Handler
from tensorprobe.mindspore._optimizer_state import fingerprint_of
from tensorprobe.mindspore._reach import reaches
from tensorprobe.mindspore._shared_hooks import OPTIMIZER_TYPES, optimizer_calls

_MOST_CALLEES = 256


class Listener(steps.Listener, Protocol):
    def hand_over(self, optimizer: Any, gradients: Iterable[Any]) -> None: ...
    def note_compiled_update(self, shows_gradients: bool, count: int) -> None: ...


class MindSporeSteps(steps.Steps):
    _listener: Listener

    def __init__(self, listener: Listener, guard: Guard) -> None:
        super().__init__(listener)
        self._guard = guard
        self._is_installed = False
        # By the id of compiled code: that code, and the followed optimizers that it may call.
        self._callees: dict[int, tuple[object, list[Any]]] = {}
        self._hooks: list[Hook] = [
            Diversion(amp.DynamicLossScaler.adjust, self._on_adjust),
            Diversion(nn.TrainOneStepWithLossScaleCell.process_loss_scale, self._on_overflow),
        ]

    def follow(self, optimizers: list[Any]) -> None:
        super().follow(optimizers)
        self._callees.clear()

    def watch_others(self) -> None:
        self._is_installed = True
        optimizer_calls.add(self._on_optimizer)
        compiler.listen(self._on_compiled, True)
        compiler.put(self._hooks)

    def remove(self) -> None:
        super().remove()
        self._callees.clear()
        if self._is_installed:
            self._is_installed = False
            compiler.lift(self._hooks)
            compiler.listen(self._on_compiled, False)
            optimizer_calls.remove(self._on_optimizer)

    def _on_optimizer(
        self, call: ModuleCall, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        self._guard.guarded(self._meet, optimizer)
        if self._stepping or not self._follows(optimizer):
            return call(optimizer, args, kwargs)
        self._end_if_repeated(optimizer)
        self._guard.guarded(self._listener.hand_over, optimizer, gradients_in(args, kwargs))
        self._begin(optimizer)
        try:
            result = call(optimizer, args, kwargs)
        finally:
            self._stepping.discard(id(optimizer))
        self._end(optimizer, False)
        return result

    def _skip(self, optimizers: list[Any]) -> None:
        """On an overflow the optimizer is not called, and the step still counts."""
        for optimizer in filter(self._follows, optimizers):
            self._begin(optimizer)
            self._end(optimizer, True)

    def _on_adjust(self, adjust: Callable[..., Any]) -> Handler:
        def handle(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            result = adjust(*args, **kwargs)
            is_finite = args[1] if len(args) > 1 else kwargs["grads_finite"]
            if self._guard.guarded(bool, is_finite) is False:
                self._skip(list(self._optimizers))
            return result

        return handle

    def _on_overflow(self, process: Callable[..., Any]) -> Handler:
        """Subclasses with a `construct` of their own ask this too whether to skip."""

        def handle(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            is_skipped = process(*args, **kwargs)
            if self._guard.guarded(bool, is_skipped):
                self._guard.guarded(self._meet, args[0].optimizer)
                self._skip([args[0].optimizer])
            return is_skipped

        return handle

    def _on_compiled(
        self, call: CompiledCall
    ) -> Callable[[Any, BaseException | None], None] | None:
        if self._stepping or isinstance(call.callee, OPTIMIZER_TYPES):
            return None
        optimizers = self._guard.guarded(self._called_by, call.callee)
        before = self._guard.guarded(_fingerprints, optimizers) if optimizers else None
        if not optimizers or before is None:
            return None
        # If no update follows, the next samples replace these.
        for optimizer in optimizers:
            self._begin(optimizer)
        return partial(self._after_compiled, call.callee, optimizers, before)

    def _called_by(self, callee: Any) -> list[Any]:
        if isinstance(own := getattr(callee, "optimizer", None), OPTIMIZER_TYPES):
            self._meet(own)
        if id(callee) not in self._callees:
            if len(self._callees) == _MOST_CALLEES:
                self._callees.clear()
            found = [one for one in self._optimizers if reaches(callee, one)]
            self._callees[id(callee)] = callee, found
        return self._callees[id(callee)][1]

    def _after_compiled(
        self,
        callee: Any,
        optimizers: list[Any],
        before: list[object],
        result: Any,
        error: BaseException | None,
    ) -> None:
        self._stepping.clear()
        after = None if error else self._guard.guarded(_fingerprints, optimizers)
        for optimizer, old, new in zip(optimizers, before, after or (), strict=False):
            if old != new:
                gradients = _returned_gradients(callee, result)
                if gradients is not None:
                    self._guard.guarded(self._listener.hand_over, optimizer, gradients)
                count = new - old if isinstance(new, int) and isinstance(old, int) else 1
                self._listener.note_compiled_update(gradients is not None, count)
                self._end(optimizer, False)
            elif isinstance(callee, nn.TrainOneStepWithLossScaleCell):
                self._end(optimizer, True)


def gradients_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Of an optimizer's call."""
    return args[0] if args else next(iter(kwargs.values()), ())


def _fingerprints(optimizers: list[Any]) -> list[object]:
    return [fingerprint_of(one) for one in optimizers]


def _returned_gradients(callee: object, result: Any) -> list[Any] | None:
    has_them = isinstance(callee, nn.TrainOneStepCell) and getattr(callee, "return_grad", False)
    return list(result[1].values()) if has_them and isinstance(result[1], dict) else None
