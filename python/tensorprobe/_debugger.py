"""The process-wide debugger, as far as it is the same for every framework."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

from tensorprobe import _core

StrPath = str | os.PathLike[str]


class Capture(Protocol):
    """What a framework's adapter does for the debugger."""

    def start(self, model: Any, rank: int | None) -> None: ...
    def stop(self) -> None: ...
    def step(self) -> None: ...
    def close(self, finished: bool) -> None: ...
    def abandon(self) -> None: ...


class Debugger:
    """One per process: a later construction returns the first, with the first's settings."""

    _instance: ClassVar[Debugger | None] = None
    _capture: Capture
    _settings: dict[str, object]
    _model: Any = None
    _warned: set[str]

    def __new__(cls, *_args: object, **_kwargs: object) -> Any:
        return cls._instance or super().__new__(cls)

    def __init__(
        self,
        config_path: StrPath | None = None,
        task: str | None = None,
        dump_path: StrPath | None = None,
        level: str | None = None,
        model: Any = None,
        step: Sequence[int | str] | None = None,
    ) -> None:
        """Read the settings. Arguments override the keys of the same name in `config_path`.

        Raises ValueError, naming the file and the cause, for a setting that cannot be used.
        """
        # The fifth argument is `step` in msprobe 26, and `model` in earlier versions.
        if isinstance(model, list | tuple) and all(isinstance(item, int | str) for item in model):
            model, step = None, step or model
        arguments: dict[str, object] = {
            "task": task,
            "dump_path": None if dump_path is None else os.fspath(dump_path),
            "level": level,
            "step": list(step) if isinstance(step, range) else step,
        }
        config_file = None if config_path is None else Path(config_path)
        settings = {"config_path": config_file, **arguments}
        if self._instance is None:
            self._capture = self._make_capture(config_file, arguments)
            self._settings, self._warned = settings, set()
            type(self)._instance = self
            atexit.register(self._close)
            os.register_at_fork(after_in_child=self._capture.abandon)
        for key, value in settings.items():
            if value is not None and value != self._settings[key]:
                self._warn(f"this process already has a debugger, so the new {key} is ignored")
        if model is not None:
            self._model = model

    def _make_capture(self, config_file: Path | None, arguments: dict[str, object]) -> Capture:
        raise NotImplementedError

    @classmethod
    def start(
        cls,
        model: Any = None,
        token_range: Sequence[int] | None = None,
        rank_id: int | None = None,
        scheduled_tokens: Mapping[str, int] | None = None,
    ) -> None:
        """Turn recording on. It may be turned off and on again within a step.

        `model` is a module or a list of modules, and is remembered. Without one, each outermost
        module that gets called is taken as a model. `rank_id` overrides the detected rank.
        """
        self = cls._current()
        if token_range is not None or scheduled_tokens is not None:
            self._warn("token_range and scheduled_tokens are not supported; all is recorded")
        model = self._model if model is None else model
        self._capture.start(model, rank_id)
        self._model = model

    @classmethod
    def stop(cls) -> None:
        """Turn recording off and write the files. Gradients of recorded calls still arrive."""
        cls._current()._capture.stop()

    @classmethod
    def step(cls) -> None:
        """End this step, and go on to the next. Call it on every step, recorded or not."""
        cls._current()._capture.step()

    @classmethod
    def _current(cls) -> Debugger:
        if cls._instance is None:
            raise RuntimeError(f"construct a {cls.__name__} before calling its methods")
        return cls._instance

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            _core.warn(message)

    def _close(self) -> None:
        # Python sets last_value when an exception ends the program.
        self._capture.close(finished=not hasattr(sys, "last_value"))
