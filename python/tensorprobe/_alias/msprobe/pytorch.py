import sys

from tensorprobe.pytorch import (
    PrecisionChecker,
    PrecisionDebugger,
    PtdbgDispatch,
    compare,
    compare_distributed,
    module_dump,
    module_dump_end,
    seed_all,
)

__all__ = [
    "PrecisionChecker",
    "PrecisionDebugger",
    "PtdbgDispatch",
    "compare",
    "compare_distributed",
    "module_dump",
    "module_dump_end",
    "seed_all",
]

# Some programs import the debugger from the module that defines it, which moved in version 26.
for _name in ("dump", "dump.debugger", "debugger", "online_dispatch", "online_dispatch.dispatch"):
    sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]
for _name in ("dump.debugger", "debugger"):
    sys.modules[f"{__name__}.{_name}.precision_debugger"] = sys.modules[__name__]
for _name in ("compile_accuracy_checker", "compile_accuracy_checker.precision_checker"):
    sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]
