"""Records the step after an anomaly in full."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from tensorprobe import _core
from tensorprobe._debugger import Capture, Debugger, Start

_under_way: set[Capture] = set()


def _abandon_in_child() -> None:
    """A loader's worker must not write the parent's files, and lacks its pinned memory."""
    while _under_way:
        _under_way.pop().abandon()


os.register_at_fork(after_in_child=_abandon_in_child)


class FollowUp:
    def __init__(
        self,
        monitor: _core.Monitor,
        models: list[Any],
        make_capture: Callable[[dict[str, object]], Capture],
    ) -> None:
        self._capture: Capture | None = None
        if any(kind._instance for kind in Debugger.__subclasses__()):
            monitor.warn_once('"record_next_step" is ignored: the process has a debugger already')
            return
        config = monitor.config
        folder = config.output / "recorded"
        settings = {"task": config.recording_task, "level": "mix", "dump_path": str(folder)}
        self._capture = make_capture({**settings, "step": [monitor.step]})
        _under_way.add(self._capture)
        self._capture.step(to=monitor.step)
        self._capture.start(Start(models if len(models) > 1 else models[0]))
        _core.warn(f"recording step {monitor.step} in {folder}")

    def end(self, is_finished: bool) -> None:
        if self._capture is not None:
            _under_way.discard(self._capture)
            self._capture.close(is_finished)
            self._capture.abandon()
