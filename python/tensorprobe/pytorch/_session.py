"""The state that all parts of the capture share."""

from __future__ import annotations

import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import ParamSpec, TypeVar

import torch

from tensorprobe._core import Call, Kind, Recorder
from tensorprobe.pytorch import _internals

_P = ParamSpec("_P")
_R = TypeVar("_R")


class ThreadState(threading.local):
    scope: Call | None = None  # The innermost record that is open.
    # Calls made beneath this frame are not recorded. Unlike a flag, it cannot be left set by an
    # exception: a frame that has ended is beneath nothing.
    quiet_frame: FrameType | None = None


class Session:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.is_on = False
        self.thread = ThreadState()
        accelerator = torch.accelerator.current_accelerator()
        self._device_types = ("cpu", accelerator.type) if accelerator else ("cpu",)

    def guarded(self, work: Callable[_P, _R], *args: _P.args, **kwargs: _P.kwargs) -> _R | None:
        """Do our own work, unseen by modes and subclasses. A failure is noted, and gives None."""
        try:
            with _internals.torch_function_disabled():
                return work(*args, **kwargs)
        except Exception as error:
            summary = f"{type(error).__name__}: {error}".partition("\n")[0]
            self.recorder.add_gap(f"could not record a call: {summary}", traceback.format_exc())
            return None

    def begin(self, kind: Kind, subject: str, operator: str, path: str = "") -> Call:
        return self.recorder.begin(
            kind,
            subject,
            operator,
            path,
            self.thread.scope,
            self._autocast() if _internals.any_autocast_enabled() else "",
            torch.is_grad_enabled(),
            _internals.backward_pass_id() != _internals.NO_BACKWARD_PASS,
        )

    def is_quiet(self) -> bool:
        quiet_frame = self.thread.quiet_frame
        if quiet_frame is None:
            return False
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not quiet_frame:
            frame = frame.f_back
        if frame is None:
            self.thread.quiet_frame = None
        return frame is not None

    def _autocast(self) -> str:
        return ",".join(
            f"{device}:{str(torch.get_autocast_dtype(device)).removeprefix('torch.')}"
            for device in self._device_types
            if torch.is_autocast_enabled(device)
        )


def qualified_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
