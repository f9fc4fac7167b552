import sys

from tensorprobe import pytorch
from tensorprobe.core import CSV2DBConfig, csv2db, csv2tensorboard_by_step
from tensorprobe.pytorch import (
    PrecisionChecker,
    PrecisionDebugger,
    PtdbgDispatch,
    compare,
    compare_distributed,
    module_dump,
    module_dump_end,
    random_save,
    seed_all,
)

__all__ = [
    "CSV2DBConfig",
    "PrecisionChecker",
    "PrecisionDebugger",
    "PtdbgDispatch",
    "TrainerMon",
    "compare",
    "compare_distributed",
    "csv2db",
    "csv2tensorboard_by_step",
    "module_dump",
    "module_dump_end",
    "random_save",
    "seed_all",
]


class TrainerMon(pytorch.TrainerMon):
    _default_format = "csv"


# Some programs import the debugger from the module that defines it, which moved in version 26.
for _name in ("dump", "dump.debugger", "debugger", "online_dispatch", "online_dispatch.dispatch"):
    sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]
for _name in ("dump.debugger", "debugger"):
    sys.modules[f"{__name__}.{_name}.precision_debugger"] = sys.modules[__name__]
for _name in ("monitor", "monitor.module_hook", "monitor.csv2tb", "monitor.csv2db"):
    sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]
for _name in ("compile_accuracy_checker", "compile_accuracy_checker.precision_checker"):
    sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]
