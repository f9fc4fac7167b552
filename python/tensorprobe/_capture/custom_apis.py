"""Records functions that the user names, such as the wrappers of custom kernels."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from tensorprobe._capture.session import Session
from tensorprobe._core import Operator
from tensorprobe._patches import Patches


class CustomApis:
    def __init__(self, session: Session) -> None:
        self._recorder, self._framework = session.recorder, session.framework
        self._patches: dict[tuple[int, str], Patches] = {}

    def wrap(self, owner: object, name: str, prefix: str) -> None:
        self.unwrap(owner, name)
        function = getattr(owner, name)
        qualified = f"{getattr(function, '__module__', None) or prefix}.{name}"
        operator = Operator(f"{prefix}.{name}", qualified, has_insides=True)
        stored = inspect.getattr_static(owner, name, function)
        replacement: object
        if isinstance(owner, type) and isinstance(stored, classmethod):
            replacement = classmethod(self._recorded(stored.__func__, operator))
        elif isinstance(owner, type) and (
            isinstance(stored, staticmethod) or not hasattr(stored, "__get__")
        ):
            replacement = staticmethod(self._recorded(function, operator))
        else:
            replacement = self._recorded(function, operator)
        patches = self._patches[id(owner), name] = Patches()
        patches.set(owner, name, replacement)

    def unwrap(self, owner: object, name: str) -> None:
        if patches := self._patches.pop((id(owner), name), None):
            patches.restore()

    def _recorded(self, function: Callable[..., Any], operator: Operator) -> Callable[..., Any]:
        recorder, framework = self._recorder, self._framework

        @functools.wraps(function)
        def recorded(*args: Any, **kwargs: Any) -> Any:
            if framework.is_tracing():
                return function(*args, **kwargs)
            entry = recorder.enter(operator, args, kwargs) if recorder.records_calls else None
            run = recorder.run_listed or recorder.run
            result = (
                function(*args, **kwargs) if entry is None else run(entry, function, args, kwargs)
            )
            recorder.note_unknown_write()
            if entry is not None:
                recorder.leave(entry, result)
            return result

        framework.not_compiled(recorded)
        return recorded
