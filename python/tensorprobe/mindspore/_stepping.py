"""Finds the steps of a MindSpore program that does not mark them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from mindspore import amp, nn

from tensorprobe._capture.base import RecordingCapture
from tensorprobe._capture.chain import ModuleCall
from tensorprobe._capture.steps import ModelSteps
from tensorprobe._core import Hidden
from tensorprobe.mindspore import _internals
from tensorprobe.mindspore._compiler import Hook, compiler
from tensorprobe.mindspore._dialect import Dialect
from tensorprobe.mindspore._diversion import Diversion, Handler
from tensorprobe.mindspore._optimizer_state import fingerprint_of
from tensorprobe.mindspore._shared_hooks import OPTIMIZER_TYPES, optimizer_calls


class CellSteps(ModelSteps):
    def __init__(self, capture: RecordingCapture, dialect: Dialect) -> None:
        super().__init__(capture, dialect.module_type)
        self._dialect = dialect
        self._hooks: list[Hook] = [
            *(_after(kind, "__init__", self._on_new_optimizer) for kind in OPTIMIZER_TYPES),
            _after(*_internals.ENGINE_ENTRY, self._on_backward),
            _after(amp.DynamicLossScaler, "adjust", self._on_scaler_update),
            _after(nn.TrainOneStepWithLossScaleCell, "construct", self._on_scaler_update),
        ]
        compiler.put(self._hooks)
        optimizer_calls.add(self._on_optimizer)

    def uninstall(self) -> None:
        optimizer_calls.remove(self._on_optimizer)
        compiler.lift(self._hooks)
        super().uninstall()

    def _on_new_optimizer(self, optimizer: object) -> None:
        self._optimizers.add(optimizer)

    def _on_optimizer(
        self, call: ModuleCall, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        result = call(optimizer, args, kwargs)
        self._on_update(optimizer)
        return result

    def _is_aside(self) -> bool:
        return _internals.backward_pass_id() != _internals.NO_BACKWARD_PASS

    def _is_grad_enabled(self) -> bool:
        return _internals.is_grad_enabled()

    def _parameters_of(self, model: Any) -> Iterable[object]:
        return self._dialect.parameters(model)

    def _updated_by(self, optimizer: Any) -> Iterable[object]:
        return tuple(optimizer.parameters)

    def _may_be_compiled(self, model: object) -> bool:
        return True

    def _read_versions(self) -> int:
        with Hidden():
            return hash(tuple(map(fingerprint_of, self._optimizers)))


def _after(owner: type, name: str, then: Callable[[Any], None]) -> Diversion:
    def handler_of(function: Callable[..., Any]) -> Handler:
        def handle(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            result = function(*args, **kwargs)
            then(args[0])
            return result

        return handle

    return Diversion(vars(owner)[name], handler_of)
