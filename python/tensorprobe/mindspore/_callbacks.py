"""Callbacks for `Model.train`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorprobe._debugger import Debugger

if TYPE_CHECKING:
    Callback = object
else:
    from mindspore.train import Callback


class MsprobeStep(Callback):
    """Records each step of training that the debugger's settings select."""

    def __init__(self, debugger: Debugger) -> None:
        super().__init__()
        self.debugger = debugger

    def on_train_step_begin(self, run_context: Any) -> None:
        self.debugger.start()

    def on_train_step_end(self, run_context: Any) -> None:
        self.debugger.stop()
        self.debugger.step()


class MsprobeInitStep(Callback):
    """Numbers the steps as the training does, which may have been resumed."""

    def on_train_begin(self, run_context: Any) -> None:
        from tensorprobe.mindspore import PrecisionDebugger

        if PrecisionDebugger._instance is not None:
            PrecisionDebugger.set_init_step(run_context.original_args().cur_step_num or 0)
