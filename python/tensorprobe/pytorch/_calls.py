"""Sees every torch call, through a TorchFunctionMode."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tensorprobe._core import Kind
from tensorprobe._patches import Patches
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._naming import Operator, operator_of
from tensorprobe.pytorch._observer import Entry, Observer
from tensorprobe.pytorch._session import Session


class CallMode(TorchFunctionMode):
    def __init__(self, session: Session, observer: Observer) -> None:
        super().__init__()
        self._session = session
        self._observer = observer

    @_internals.not_compiled
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if _internals.is_tracing() or not self._session.is_on:
            return func(*args, **kwargs)
        operator = operator_of(func, sys._getframe().f_back)
        if operator is None or self._session.is_quiet():
            return func(*args, **kwargs)
        entry = self._session.guarded(self._enter, operator, args, kwargs)
        return self._observer.run(entry, func, args, kwargs)

    def _enter(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Entry:
        call = self._session.begin(Kind.CALL, operator.subject, operator.qualified)
        return self._observer.enter(call, tuple(args), kwargs, operator)

    def install(self, patches: Patches) -> None:
        run_backward = getattr(*_internals.ENGINE_ENTRY)

        # `backward` is itself a torch call, so the mode is off beneath it, where custom backward
        # functions, hooks and recomputation run.
        @_internals.not_compiled
        def run_backward_in_mode(*args: Any, **kwargs: Any) -> Any:
            if _internals.is_tracing() or not self._session.is_on:
                return run_backward(*args, **kwargs)
            with _internals.mode_set(self, True):
                return run_backward(*args, **kwargs)

        patches.set(*_internals.ENGINE_ENTRY, run_backward_in_mode)
        patches.set(torch.overrides, "has_torch_function", _has_other_torch_function)


_has_torch_function = torch.overrides.has_torch_function


@_internals.not_compiled
def _has_other_torch_function(arguments: Any) -> Any:
    """Attention modules ask this before they take their fast paths, whose results differ."""
    if not _internals.is_tracing():
        for mode in _internals.mode_stack():
            if isinstance(mode, CallMode):
                with _internals.mode_set(mode, False):
                    return _has_torch_function(arguments)
    return _has_torch_function(arguments)


_internals.script_as(_has_other_torch_function, _has_torch_function)
