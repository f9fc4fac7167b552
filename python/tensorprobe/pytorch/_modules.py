"""Sees module calls.

This wraps `Module.__call__`. Global forward hooks would not do: they are not given keyword
arguments before the call, and they run before the user's hooks have had their say on the result.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from torch import nn

from tensorprobe._capture.models import Models
from tensorprobe._capture.session import Session
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._calls import CallMode
from tensorprobe.pytorch._shared_hooks import module_calls


class ModuleCalls:
    # If this is set, the wrapper stays while recording is off, and calls it on outermost modules.
    on_outermost: Callable[[nn.Module, bool], None] | None = None

    def __init__(self, session: Session, models: Models, mode: CallMode) -> None:
        self._session = session
        self._recorder = session.recorder
        self._models = models
        self._mode = mode
        self._is_installed = False
        self._busy_threads: set[int] = set()

    def update(self) -> None:
        """Put the wrapper in place or take it away, as is needed now."""
        is_needed = self._recorder.is_on or self.on_outermost is not None
        if is_needed and not self._is_installed:
            self._recorder.run_outermost = self._run_outermost
            module_calls.set_innermost(self._recorder.on_module)
        elif self._is_installed and not is_needed:
            module_calls.set_innermost(None)
        self._is_installed = is_needed

    def _run_outermost(
        self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        thread = threading.get_ident()
        self._busy_threads.add(thread)
        try:
            if self.on_outermost is not None:
                self.on_outermost(module, len(self._busy_threads) == 1)
            return self._run(module, args, kwargs)
        finally:
            self._busy_threads.discard(thread)

    def _run(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recorder = self._recorder
        if not recorder.is_on:
            return recorder.call_module(module, args, kwargs)
        self._session.guarded(self._models.meet, module)
        # Modes belong to a thread, and this may be a new one.
        had_mode = _internals.set_mode(self._mode, self._mode.is_wanted)
        try:
            return recorder.call_module(module, args, kwargs)
        finally:
            _internals.set_mode(self._mode, had_mode and recorder.is_on)
