"""The parts of msprobe's debugger that training frameworks reach into."""

from __future__ import annotations

import os
from collections.abc import Callable


class Config:
    """What the debugger was set up with. A new `dump_path` takes effect at the next `start`."""

    def __init__(self, task: str, level: str, dump_path: str) -> None:
        self._task, self._level, self._dump_path = task, level, dump_path
        self._moved_to: str | None = None

    @property
    def task(self) -> str:
        return self._task

    @property
    def level(self) -> str:
        return self._level

    level_ori = level

    @property
    def dump_path(self) -> str:
        return self._dump_path

    @dump_path.setter
    def dump_path(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise ValueError(f"dump_path must be a path, not {path!r}")
        self._dump_path = self._moved_to = os.fspath(path)

    def _take_move(self) -> str | None:
        path, self._moved_to = self._moved_to, None
        return path


class Service:
    def __init__(self, config: Config, stop: Callable[[], None]) -> None:
        self.config = config
        self.first_start = (
            False  # Callers set it to have another model hooked, which needs no help.
        )
        self._stop = stop

    def reset_status(self) -> None:
        """Write the files. Calls are counted from 0 again in a new step, or a new `dump_path`."""
        self._stop()

    _reset_status = reset_status
