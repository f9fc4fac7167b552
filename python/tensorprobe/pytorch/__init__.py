"""Record or monitor a PyTorch run, and check its operators."""

from pathlib import Path

from torch import nn

from tensorprobe import _core
from tensorprobe._debugger import Capture, Debugger
from tensorprobe._monitor.probe import GradientProbe
from tensorprobe._msprobe_compare import compare, compare_distributed
from tensorprobe.pytorch._capture import TorchCapture
from tensorprobe.pytorch._compile_check import PrecisionChecker
from tensorprobe.pytorch._dispatch import PtdbgDispatch
from tensorprobe.pytorch._monitor import TrainerMon, TrainerMonitorV2, make_watch
from tensorprobe.pytorch._random_calls import random_save
from tensorprobe.pytorch._references import register_reference
from tensorprobe.pytorch._seeding import seed_all

__all__ = [
    "PrecisionChecker",
    "PrecisionDebugger",
    "PtdbgDispatch",
    "TrainerMon",
    "TrainerMonitorV2",
    "compare",
    "compare_distributed",
    "module_dump",
    "module_dump_end",
    "random_save",
    "register_reference",
    "seed_all",
]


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
        probe = _core.probe_config(config_file, arguments)
        if probe is not None:
            return GradientProbe(probe, make_watch)
        return TorchCapture(config_file, arguments)

    @classmethod
    def monitor(cls, model: nn.Module) -> None:
        """With the task "grad_probe", sample the model's gradients before each of its updates."""
        cls._probe(model, None)


def module_dump(module: nn.Module, dump_name: str) -> None:
    """Until `module_dump_end`, record this module as `Module.<dump_name>.<Class>`, and no calls.

    It has no effect on a module that is recorded anyway.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, not {type(module).__name__}")
    if not isinstance(dump_name, str):
        raise TypeError(f"dump_name must be a string, not {type(dump_name).__name__}")
    _capture().models.single_out(module, dump_name)


def module_dump_end() -> None:
    """Record calls again. The module's gradients are still recorded when they come."""
    _capture().models.end_singling_out()


def _capture() -> TorchCapture:
    capture = PrecisionDebugger._current()._capture
    if not isinstance(capture, TorchCapture):
        raise RuntimeError('the task "grad_probe" records no modules')
    return capture
