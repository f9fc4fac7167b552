"""What the Python parts of the capture share: the recorder, and the guard around their own work."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from tensorprobe._core import Recorder
from tensorprobe.pytorch import _internals

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Guard:
    def __init__(self, note_gap: Callable[[str], None]) -> None:
        self._note_gap = note_gap

    def guarded(self, work: Callable[_P, _R], *args: _P.args, **kwargs: _P.kwargs) -> _R | None:
        """Do our own work, unseen by modes and subclasses. A failure is noted, and gives None."""
        try:
            with _internals.torch_function_disabled():
                return work(*args, **kwargs)
        except Exception as error:
            self._note_gap(f"{type(error).__name__}: {error}".partition("\n")[0])
            return None


class Session(Guard):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__(
            lambda cause: recorder.add_gap(
                f"could not record a call: {cause}", traceback.format_exc()
            )
        )
        self.recorder = recorder


def qualified_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
