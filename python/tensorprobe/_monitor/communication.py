"""Chooses the calls of communication that a monitor takes, and takes their tensors."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from tensorprobe import _core
from tensorprobe._monitor.modules import program_frames


class Traffic:
    def __init__(self, monitor: _core.Monitor) -> None:
        self._monitor = monitor
        self._logged: set[str] = set()
        self.is_armed = False
        self.configure()

    def configure(self) -> None:
        self._config = self._monitor.config
        self._patterns = [_pattern(text) for text in self._config.communication_lines]

    def begin(self, title: str, inputs: Sequence[Any]) -> bool:
        """Whether the outputs of this call are wanted."""
        frames = program_frames() if self._patterns or self._config.communication_log else []
        if self._patterns and not any(one.search(at) for one in self._patterns for at in frames):
            return False
        if self._config.communication_log:
            report = "\n  ".join([f"{title} is called from", *frames])
            if report not in self._logged:
                self._logged.add(report)
                _core.warn(report)
            return False
        if self._config.communication_inputs:
            self._take(f"{title}.input", inputs)
        return True

    def end(self, title: str, outputs: Sequence[Any]) -> None:
        self._take(f"{title}.output", outputs)

    def _take(self, name: str, tensors: Sequence[Any]) -> None:
        for tensor in tensors if self.is_armed else ():
            self._monitor.take(self._monitor.series("cc", 0, name), tensor)


def _pattern(text: str) -> re.Pattern[str]:
    """A line that was copied from the log, brackets and all, matches too."""
    try:
        return re.compile(f"(?:{text})|{re.escape(text)}")
    except re.error:
        return re.compile(re.escape(text))
