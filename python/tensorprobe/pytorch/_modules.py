"""Sees module calls.

This wraps `Module.__call__`. Global forward hooks would not do: they are not given keyword
arguments before the call, and they run before the user's hooks have had their say on the result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import nn

from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._calls import CallMode
from tensorprobe.pytorch._collectives import Collectives
from tensorprobe.pytorch._models import Models
from tensorprobe.pytorch._session import Session


class ModuleCalls:
    # If this is set, the wrapper stays while recording is off, and calls it on outermost modules.
    on_outermost: Callable[[nn.Module], None] | None = None

    def __init__(
        self, session: Session, models: Models, mode: CallMode, collectives: Collectives
    ) -> None:
        self._collectives = collectives
        self._session = session
        self._models = models
        self._mode = mode
        self._is_installed = False

    def update(self) -> None:
        """Put the wrapper in place or take it away, as is needed now."""
        is_needed = self._session.recorder.is_on or self.on_outermost is not None
        if is_needed and not self._is_installed:
            _internals.wrap_module_calls(self._wrap)
        elif self._is_installed and not is_needed:
            _internals.unwrap_module_calls()
        self._is_installed = is_needed

    def _wrap(self, call_module: Callable[..., Any]) -> Callable[..., Any]:
        recorder = self._session.recorder

        @_internals.not_compiled
        def call(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if _internals.is_tracing():
                return call_module(module, *args, **kwargs)
            self._collectives.before_module()
            if recorder.is_in_module or recorder.is_quiet:
                return recorder.call_module(call_module, module, args, kwargs)
            if self.on_outermost is not None:
                self.on_outermost(module)
            if not recorder.is_on:
                return recorder.call_module(call_module, module, args, kwargs)
            self._session.guarded(self._models.meet, module)
            # Modes belong to a thread, and this may be a new one.
            had_mode = _internals.set_mode(self._mode, self._mode.is_wanted)
            try:
                return recorder.call_module(call_module, module, args, kwargs)
            finally:
                _internals.set_mode(self._mode, had_mode and recorder.is_on)

        return call
