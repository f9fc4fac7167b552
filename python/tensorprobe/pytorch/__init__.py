"""Record a PyTorch run."""

from pathlib import Path

from tensorprobe._debugger import Capture, Debugger
from tensorprobe.pytorch._capture import TorchCapture
from tensorprobe.pytorch._seeding import seed_all

__all__ = ["PrecisionDebugger", "seed_all"]


class PrecisionDebugger(Debugger):
    """Records the calls, modules, gradients and optimizer updates of a run, step by step.

    debugger = PrecisionDebugger(dump_path="golden", level="mix")
    for batch in batches:
        debugger.start(model)
        train_on(batch)
        debugger.stop()
        debugger.step()
    """

    def _make_capture(self, config_file: Path | None, arguments: dict[str, object]) -> Capture:
        return TorchCapture(config_file, arguments)
