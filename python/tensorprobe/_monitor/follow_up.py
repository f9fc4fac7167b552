"""Records the step after an anomaly in full."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorprobe import _core
from tensorprobe._debugger import Capture, Debugger, Start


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
        self._capture.step(to=monitor.step)
        self._capture.start(Start(models if len(models) > 1 else models[0]))
        _core.warn(f"recording step {monitor.step} in {folder}")

    def end(self, is_finished: bool) -> None:
        if self._capture is not None:
            self._capture.close(is_finished)
            self._capture.abandon()
