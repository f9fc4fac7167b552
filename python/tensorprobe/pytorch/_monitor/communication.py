"""Takes what each kind of collective, send and receive carries."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from torch import Tensor

from tensorprobe import _core
from tensorprobe._capture.chain import ModuleCall
from tensorprobe.pytorch._monitor.modules import program_frames
from tensorprobe.pytorch._session import Guard
from tensorprobe.pytorch._shared_hooks import module_calls
from tensorprobe.pytorch._transfers import Pending, Transfers, operands


class Communication(Transfers):
    """A pending call's entry is its title."""

    def __init__(self, monitor: _core.Monitor, guard: Guard) -> None:
        super().__init__(guard)
        self._monitor = monitor
        self._callback: Callable[[], None] | None = None
        self._logged: set[str] = set()
        self.is_armed = False
        self.configure()

    def configure(self) -> None:
        self._config = self._monitor.config
        self._patterns = [_pattern(text) for text in self._config.communication_lines]

    def end_step(self) -> None:
        self.settle_completed()
        self._call_before_module(None)

    def _is_on(self) -> bool:
        return self.is_armed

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
        frames = program_frames() if self._patterns or self._config.communication_log else []
        if self._patterns and not any(one.search(at) for one in self._patterns for at in frames):
            return None
        if self._config.communication_log:
            report = "\n  ".join([f"{title} is called from", *frames])
            if report not in self._logged:
                self._logged.add(report)
                _core.warn(report)
            return None
        if self._config.communication_inputs:
            self._take(f"{title}.input", inputs)
        return Pending(title, written)

    def _take(self, name: str, tensors: list[Tensor]) -> None:
        for tensor in tensors if self.is_armed else ():
            self._monitor.take(self._monitor.series("cc", 0, name), tensor)

    def _read(self, pending: Pending) -> None:
        self._take(f"{pending.entry}.output", pending.written)

    def _settle(self, pending: Pending, result: int | None) -> None:
        if not pending.is_read:
            self._guard.guarded(self._read, pending)


def _pattern(text: str) -> re.Pattern[str]:
    """A line that was copied from the log, brackets and all, matches too."""
    try:
        return re.compile(f"(?:{text})|{re.escape(text)}")
    except re.error:
        return re.compile(re.escape(text))
