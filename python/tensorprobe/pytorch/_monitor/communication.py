"""Takes what each kind of collective, send and receive carries."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorprobe._capture.chain import ModuleCall
from tensorprobe._capture.session import Guard
from tensorprobe._monitor.communication import Traffic
from tensorprobe.pytorch._shared_hooks import module_calls
from tensorprobe.pytorch._transfers import Pending, Transfers, operands


class Communication(Transfers):
    """A pending call's entry is its title."""

    def __init__(self, traffic: Traffic, guard: Guard) -> None:
        super().__init__(guard)
        self._traffic = traffic
        self._callback: Callable[[], None] | None = None

    def end_step(self) -> None:
        self.settle_completed()
        self._call_before_module(None)

    def _is_on(self) -> bool:
        return self._traffic.is_armed

    def _call_before_module(self, callback: Callable[[], None] | None) -> None:
        if (callback is None) != (self._callback is None):
            (module_calls.remove if callback is None else module_calls.add)(self._on_module)
        self._callback = callback

    def _on_module(
        self, call: ModuleCall, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if self._callback is not None:
            self._callback()
        return call(module, args, kwargs)

    def _begin(self, name: str, arguments: dict[str, Any]) -> Pending | None:
        title, inputs, written = operands(name, arguments)
        return Pending(title, written) if self._traffic.begin(title, inputs) else None

    def _read(self, pending: Pending) -> None:
        self._traffic.end(pending.entry, pending.written)

    def _settle(self, pending: Pending, result: int | None) -> None:
        if not pending.is_read:
            self._guard.guarded(self._read, pending)
