"""Watches what a call may change beyond its reach, which its reruns would change again.

No tensor there is copied: the way may lead through a trainer to everything.
"""

from __future__ import annotations

import collections
import sys
import types
import zlib
from collections.abc import Iterator, Sized
from typing import Any

from torch import Tensor

from tensorprobe._refusal import Unchecked
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._compile_check.reach import PLAIN, Contents, Holder, Reach, holders_of

_MOST_VALUES = 10_000
_MOST_ARRAY_BYTES = 1 << 22


def _stamp(value: Any) -> int | None:
    """It moves when a tensor or an array is changed in place."""
    if isinstance(value, Tensor):
        return _internals.version(value)
    numpy = sys.modules.get("numpy")
    if numpy and type(value) is numpy.ndarray and value.nbytes <= _MOST_ARRAY_BYTES:
        return zlib.crc32(value.tobytes())
    return None


def _are_same(now: Contents, before: Contents) -> bool:
    return len(now) == len(before) and all(
        new is old for (_, new), (_, old) in zip(now, before, strict=True)
    )


class Beyond:
    """Made just before the call. The nearest values come first."""

    def __init__(self, reach: Reach) -> None:
        self.leaves: list[Any] = []
        self._stamps: list[tuple[str, Any, int]] = []
        self._contents: list[tuple[Holder, Contents]] = []
        self._seen = {id(one) for one in reach.tensors.values()}
        self._seen.update(id(holder.owner) for holder in reach.holders)
        waiting = collections.deque(reach.leaves.items())
        self._room = _MOST_VALUES
        while waiting:
            path, value = waiting.popleft()
            if not isinstance(value, PLAIN) and id(value) not in self._seen:
                self._seen.add(id(value))
                waiting.extend(self._open(path, value))

    def _open(self, path: str, value: Any) -> Iterator[tuple[str, Any]]:
        if (stamp := _stamp(value)) is not None:
            self._stamps.append((path, value, stamp))
        elif isinstance(value, types.MethodType):
            yield f"{path}.__self__", value.__self__
        elif isinstance(value, tuple):
            if self._admits(value):
                yield from ((f"{path}[{at}]", item) for at, item in enumerate(value))
        else:
            self.leaves.append(value)
            for holder, step in holders_of(value):
                is_new = holder.owner is value or id(holder.owner) not in self._seen
                if is_new and self._admits(holder):
                    self._seen.add(id(holder.owner))
                    contents = holder.read()
                    self._contents.append((holder, contents))
                    yield from ((path + step.format(key), item) for key, item in contents)

    def _admits(self, values: Sized) -> bool:
        """One long list, such as a data set, must not use up the room."""
        fits = len(values) <= self._room // 2
        self._room -= len(values) if fits else 0
        return fits

    def changed(self) -> list[tuple[Holder, Contents]]:
        """After the call: what it has changed, as that was before. Raises Unchecked."""
        for path, value, stamp in self._stamps:
            if _stamp(value) != stamp:
                raise Unchecked(f"It changes {path} in place, and a rerun would do so again.")
        return [
            (holder, old) for holder, old in self._contents if not _are_same(holder.read(), old)
        ]
