"""Makes one record of each call of compiled code, and keeps out of its way.

The mode is off inside: Dynamo would trace it, and compile again whenever it came or went.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import nn

from tensorprobe._capture.session import Session, qualified_name
from tensorprobe._core import Entry, Operator
from tensorprobe._patches import Patches
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._calls import CallMode
from tensorprobe.pytorch._internals import Node


class _Region(NamedTuple):
    frame: FrameType
    entry: Entry | None
    had_mode: bool


class _Current(threading.local):
    region: _Region | None = None


class CompiledRegions:
    # If this is set, the hooks stay while recording is off, and call it on outermost regions.
    on_outermost: Callable[[object, bool], None] | None = None

    def __init__(self, session: Session, mode: CallMode) -> None:
        self._session = session
        self._recorder = session.recorder
        self._mode = mode
        self._current = _Current()
        self._patches = Patches()
        self._is_installed = self._awaits_dynamo = False

    def update(self) -> None:
        """Put the hooks in place or take them away, as is needed now."""
        if not self._recorder.is_on and self.on_outermost is None:
            self._patches.restore()
            self._is_installed = self._awaits_dynamo = False
        elif not self._is_installed:
            self._is_installed = _internals.around_compiled_calls(
                self._patches, self._enter, self._leave
            )
            if not self._is_installed and not self._awaits_dynamo:
                self._awaits_dynamo = True
                self._patches.set(torch, "compile", self._then_updating(torch.compile))

    def _then_updating(self, compile_: Callable[..., Any]) -> Callable[..., Any]:
        """Dynamo is slow to import, so that is left to the program's first `torch.compile`."""

        def compile_and_update(*args: Any, **kwargs: Any) -> Any:
            compiled = compile_(*args, **kwargs)
            self.update()
            return compiled

        return _internals.like(torch, "compile", compile_and_update)

    def note_unseen(self) -> None:
        if _internals.hides_compiled_calls():
            self._note_gap("")

    def _note_gap(self, circumstance: str) -> None:
        message = f"compiled code is not recorded in PyTorch {torch.__version__}{circumstance}"
        self._recorder.add_gap(message, "")

    @property
    def is_inside(self) -> bool:
        return self._current.region is not None

    def claim(self, node: Node) -> None:
        """Keep the mode off while a custom node of this region runs."""
        was_there = []

        @_internals.not_compiled
        def before(_grads: object) -> None:
            if not _internals.is_tracing():
                was_there.append(_internals.set_mode(self._mode, False))

        @_internals.not_compiled
        def after(_grads: object, _received: object) -> None:
            if was_there:
                _internals.set_mode(self._mode, was_there.pop())
                self._recorder.note_unknown_write()

        node.register_prehook(before)
        node.register_hook(after)

    def _enter(self, frame: FrameType) -> None:
        recorder = self._recorder
        if self._current.region is not None or recorder.is_quiet:
            return
        function, args, kwargs = _internals.compiled_call(frame)
        if self.on_outermost is not None and not recorder.is_in_module:
            self.on_outermost(function, True)
        if not recorder.is_on:
            return
        scope, entry = recorder.scope, None
        owner = getattr(function, "__self__", function)
        is_in_own_module = scope is not None and (
            scope.operator.endswith(".OptimizedModule")
            or (isinstance(owner, nn.Module) and scope.operator == qualified_name(type(owner)))
        )
        if recorder.records_calls and not (is_in_own_module and recorder.records_modules):
            entry = recorder.enter(_operator(function), args, kwargs)
        had_mode = _internals.set_mode(self._mode, False)
        self._current.region = _Region(frame, entry, had_mode)
        recorder.set_quiet_frame(frame)

    def _leave(self, frame: FrameType) -> None:
        region, recorder = self._current.region, self._recorder
        if region is None or region.frame is not frame:
            return
        self._current.region = None
        recorder.set_quiet_frame(None)
        recorder.note_unknown_write()
        _internals.set_mode(self._mode, region.had_mode and recorder.is_on)
        if (entry := region.entry) is None:
            return

        def take(result: object) -> None:
            self._session.guarded(recorder.leave, entry, result)

        if raised := _internals.compiled_error(frame):
            recorder.finish(entry.call, raised)
        elif not _internals.take_compiled_result(frame, take):
            self._note_gap(" while a profiler is running")


def _operator(function: Any) -> Operator:
    function = getattr(function, "__wrapped__", function)
    owner = getattr(function, "__self__", function)
    named = type(owner) if isinstance(owner, nn.Module) else function
    name = getattr(named, "__name__", type(named).__name__).strip("<>")
    qualified = f"{getattr(named, '__module__', '')}.{getattr(named, '__qualname__', name)}"
    return Operator(f"Compiled.{name}", qualified, has_insides=True)
