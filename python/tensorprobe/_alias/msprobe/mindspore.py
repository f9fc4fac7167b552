import sys

from tensorprobe import mindspore
from tensorprobe.mindspore import *  # noqa: F403


class TrainerMon(mindspore.TrainerMon):  # type: ignore[no-redef]
    _default_format = "csv"


# Some programs import a class from the module that defines it.
for _name in (
    *("common", "common.utils", "dump", "dump.debugger", "debugger"),
    *("dump.debugger.precision_debugger", "debugger.precision_debugger"),
    *("compare", "compare.ms_compare", "compare.distributed_compare"),
    *("monitor", "monitor.module_hook"),
):
    sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]
