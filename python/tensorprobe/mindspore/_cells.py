"""Sees the calls of Cells, and those of compiled code, whose inside is one record."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from tensorprobe._capture.models import Models
from tensorprobe._capture.session import Session, qualified_name
from tensorprobe._core import Entry, Operator
from tensorprobe.mindspore._compiler import CompiledCall, compiler
from tensorprobe.mindspore._dialect import Dialect, is_scaffold
from tensorprobe.mindspore._shared_hooks import OPTIMIZER_TYPES, cell_calls


class Cells:
    # If this is set, the hooks stay while recording is off, and call it on outermost calls.
    on_outermost: Callable[[object, bool], None] | None = None

    def __init__(self, session: Session, models: Models, dialect: Dialect) -> None:
        self._session, self._models = session, models
        self._recorder = session.recorder
        self._chain = cell_calls(dialect.module_type)
        self._is_installed = False
        self._busy_threads: set[int] = set()

    def update(self) -> None:
        """Put the hooks in place or take them away, as is needed now."""
        is_needed = self._recorder.is_on or self.on_outermost is not None
        if is_needed != self._is_installed:
            self._recorder.run_outermost = self._run_outermost
            self._chain.set_innermost(self._recorder.on_module if is_needed else None)
            compiler.listen(self._on_compiled, is_needed)
        self._is_installed = is_needed

    def _run_outermost(self, cell: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recorder = self._recorder
        # So the model inside has the paths that it has in PyTorch, unless the user gave this.
        if is_scaffold(cell) and not recorder.knows(cell):
            return self._chain.call_module(cell, *args, **kwargs)
        thread = threading.get_ident()
        self._busy_threads.add(thread)
        try:
            if self.on_outermost is not None:
                self.on_outermost(cell, len(self._busy_threads) == 1)
            if recorder.is_on:
                self._session.guarded(self._models.meet, cell)
            return recorder.call_module(cell, args, kwargs)
        finally:
            self._busy_threads.discard(thread)

    def _on_compiled(self, call: CompiledCall) -> Callable[[Any, BaseException | None], None]:
        recorder = self._recorder
        is_outermost = not recorder.is_in_module and not isinstance(call.callee, OPTIMIZER_TYPES)
        if is_outermost and self.on_outermost is not None:
            self.on_outermost(call.function, not self._busy_threads)
        entry = None
        if recorder.is_watching:
            # At L0 nothing else would show a call that is in no Cell.
            entry = recorder.enter(_operator(call), call.args, call.kwargs, is_forced=is_outermost)
        return partial(self._after_compiled, entry)

    def _after_compiled(
        self, entry: Entry | None, result: Any, error: BaseException | None
    ) -> None:
        self._recorder.note_unknown_write()
        if entry is not None and error is not None:
            self._recorder.finish(entry.call, type(error).__name__)
        elif entry is not None:
            self._recorder.leave(entry, result)


def _operator(call: CompiledCall) -> Operator:
    is_cell = call.callee is not call.function
    owner = type(call.callee) if is_cell else call.function
    return Operator(f"Jit.{owner.__name__}", qualified_name(owner), has_insides=True)
