"""What the Python parts of a capture share: the recorder, and the guard around their own work."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, ParamSpec, TypeVar

from tensorprobe._core import Recorder

_P = ParamSpec("_P")
_R = TypeVar("_R")
Hidden = Callable[[], AbstractContextManager[object]]


class Framework(NamedTuple):
    tensor_type: type
    module_type: type
    module_name: str  # As users write it.
    descendants: Callable[[Any], Iterable[object]]  # Of a module, with itself.
    may_be_model: Callable[[object], bool]
    hidden: Hidden  # Calls inside it are not seen.
    is_tracing: Callable[[], bool]  # Whether calls must pass unseen now.
    not_compiled: Callable[[Any], Any]  # Keeps compilers away from a function of ours.
    has_gradient: Callable[[Any], bool]  # Whether a tensor may get one.
    on_gradient: Callable[[Any, Callable[[Any], None]], Callable[[], None]]  # Returns its undoing.


class Guard:
    def __init__(self, note_gap: Callable[[str], None], hidden: Hidden) -> None:
        self._note_gap = note_gap
        self._hidden = hidden

    def guarded(self, work: Callable[_P, _R], *args: _P.args, **kwargs: _P.kwargs) -> _R | None:
        """Do our own work, unseen. A failure is noted, and gives None."""
        try:
            with self._hidden():
                return work(*args, **kwargs)
        except Exception as error:
            self._note_gap(f"{type(error).__name__}: {error}".partition("\n")[0])
            return None


class Session(Guard):
    def __init__(self, recorder: Recorder, framework: Framework) -> None:
        super().__init__(
            lambda cause: recorder.add_gap(
                f"could not record a call: {cause}", traceback.format_exc()
            ),
            framework.hidden,
        )
        self.recorder = recorder
        self.framework = framework


def qualified_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
