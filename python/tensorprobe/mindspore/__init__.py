"""Record or monitor a MindSpore run, and compare it with its PyTorch original."""

from pathlib import Path
from typing import Any

from tensorprobe import _core
from tensorprobe._debugger import Capture, Debugger
from tensorprobe._monitor.probe import GradientProbe
from tensorprobe._msprobe_compare import ms_compare, ms_compare_distributed, ms_graph_compare
from tensorprobe.mindspore._callbacks import MsprobeInitStep, MsprobeStep
from tensorprobe.mindspore._capture import MindSporeCapture
from tensorprobe.mindspore._graph_saving import save, save_grad, step
from tensorprobe.mindspore._kernel_dump import KernelDump
from tensorprobe.mindspore._monitor import TrainerMon, TrainerMonitorV2, make_watch
from tensorprobe.mindspore._random_calls import random_save
from tensorprobe.mindspore._seeding import seed_all

__all__ = [
    "MsprobeInitStep",
    "MsprobeStep",
    "PrecisionDebugger",
    "TrainerMon",
    "TrainerMonitorV2",
    "ms_compare",
    "ms_compare_distributed",
    "ms_graph_compare",
    "random_save",
    "save",
    "save_grad",
    "seed_all",
    "step",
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
        probe = _core.probe_config(config_file, arguments)
        if probe is not None:
            return GradientProbe(probe, make_watch)
        if _core.asks_for_kernels(config_file, arguments):
            return KernelDump(config_file, arguments)
        return MindSporeCapture(config_file, arguments)

    @classmethod
    def monitor(cls, opt: Any) -> None:
        """With the task "grad_probe", sample the gradients of each call of this optimizer."""
        cls._probe(opt, opt)
