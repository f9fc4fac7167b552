"""Sees every torch call, through a TorchFunctionMode."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from tensorprobe._core import Recorder
from tensorprobe._patches import Patches
from tensorprobe.pytorch import _internals


class CallMode(TorchFunctionMode):
    is_wanted = False  # At a level that records calls.

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder
        self._call = recorder.call_function
        self._threads: set[int] = set()  # Those whose stack may hold the mode between modules.
        self._concealment = Patches()

    def turn_on(self) -> None:
        if self.is_wanted:
            if not self._threads:
                self._concealment.set(
                    torch.overrides, "has_torch_function", _has_other_torch_function
                )
            self._threads.add(threading.get_ident())
        _internals.set_mode(self, self.is_wanted)

    def turn_off(self) -> None:
        """Only its own thread can drop the mode, and not from a hook. Till then it is hidden."""
        if not self._threads:
            return
        was_there = _internals.set_mode(self, False)
        is_in_call = _internals.backward_pass_id() != _internals.NO_BACKWARD_PASS
        if was_there and not is_in_call and not self._recorder.is_in_module:
            self._threads.discard(threading.get_ident())
        if not self._threads:
            self._concealment.restore()

    @_internals.not_compiled
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if is_dynamo_compiling():
            return func(*args, **(kwargs or {}))
        return self._call(func, tuple(args), kwargs)

    def install(self, patches: Patches) -> None:
        run_backward = getattr(*_internals.ENGINE_ENTRY)
        recorder = self._recorder

        # `backward` is itself a torch call, so the mode is off beneath it, where custom backward
        # functions, hooks and recomputation run.
        @_internals.not_compiled
        def run_backward_in_mode(*args: Any, **kwargs: Any) -> Any:
            if _internals.is_tracing() or not recorder.is_on:
                return run_backward(*args, **kwargs)
            outer = recorder.swap_creates_graph(_internals.creates_graph(args, kwargs))
            scope = recorder.scope
            try:
                with _internals.mode_set(self, self.is_wanted):
                    return run_backward(*args, **kwargs)
            finally:
                recorder.swap_creates_graph(outer)
                recorder.set_scope(scope)  # A backward function that raised has left its own.

        patches.set(*_internals.ENGINE_ENTRY, run_backward_in_mode)
        _internals.before_swap_of_tensors(patches, recorder.release_tensors)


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
