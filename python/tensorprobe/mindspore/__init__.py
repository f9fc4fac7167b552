"""Record or monitor a MindSpore run, and compare it with its PyTorch original."""

from pathlib import Path

from tensorprobe._debugger import Capture, Debugger
from tensorprobe.mindspore._callbacks import MsprobeInitStep, MsprobeStep
from tensorprobe.mindspore._capture import MindSporeCapture
from tensorprobe.mindspore._seeding import seed_all

__all__ = [
    "MsprobeInitStep",
    "MsprobeStep",
    "PrecisionDebugger",
    "seed_all",
]


class PrecisionDebugger(Debugger):
    """Records the calls, Cells, gradients and optimizer updates of a run, step by step.

    debugger = PrecisionDebugger(dump_path="port", level="mix")
    for batch in batches:
        debugger.start(net)
        train_on(batch)
        debugger.stop()
        debugger.step()
    """

    def _make_capture(self, config_file: Path | None, arguments: dict[str, object]) -> Capture:
        return MindSporeCapture(config_file, arguments)
