"""Makes steps of the optimizers' updates."""

from __future__ import annotations

import weakref
from typing import Any, Protocol


class Listener(Protocol):
    def before_update(self, optimizer: Any) -> None: ...
    def after_update(self, optimizer: Any) -> None: ...
    def end_step(self, is_skipped: bool) -> None: ...
    def meet(self, optimizer: Any, is_first: bool) -> None:
        """An optimizer that is not followed is about to step."""


class Steps:
    """With several optimizers, a step lasts until each has stepped, or one steps again."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._optimizers: list[Any] = []
        self._met: weakref.WeakSet[Any] = weakref.WeakSet()
        self._stepping: set[int] = set()
        self._stepped: set[int] = set()
        self._is_skipped = False
        self._updates = 0

    def follow(self, optimizers: list[Any]) -> None:
        self._optimizers += optimizers

    def watch_others(self) -> None:
        """Have `_meet` called with each optimizer that steps."""
        raise NotImplementedError

    def remove(self) -> None:
        self._optimizers, self._stepping, self._stepped = [], set(), set()
        self._met.clear()

    def _follows(self, optimizer: Any) -> bool:
        return any(optimizer is own for own in self._optimizers)

    def _meet(self, optimizer: Any) -> None:
        # One that steps within another's step is a part of that.
        if self._stepping or optimizer in self._met:
            return
        self._met.add(optimizer)
        if not self._follows(optimizer):
            self._listener.meet(optimizer, not self._optimizers)

    def _end_if_repeated(self, optimizer: Any) -> None:
        if id(optimizer) in self._stepped:
            self._finish()

    def _begin(self, optimizer: Any) -> None:
        self._end_if_repeated(optimizer)
        if id(optimizer) not in self._stepping:
            self._stepping.add(id(optimizer))
            self._listener.before_update(optimizer)

    def _end(self, optimizer: Any, is_skipped: bool) -> None:
        self._updates += 1
        self._is_skipped |= is_skipped
        self._stepping.discard(id(optimizer))
        self._stepped.add(id(optimizer))
        self._listener.after_update(optimizer)
        if len(self._stepped) == len(self._optimizers):
            self._finish()

    def _finish(self) -> None:
        is_skipped, self._is_skipped, self._stepped = self._is_skipped, False, set()
        self._listener.end_step(is_skipped)
