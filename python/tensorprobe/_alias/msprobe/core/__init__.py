import sys

from tensorprobe.core import ConfigChecker, GradComparator, SingleComparator, SingleSave

__all__ = ["ConfigChecker", "GradComparator", "SingleComparator", "SingleSave"]

for _name in (
    "config_check",
    "config_check.config_checker",
    "grad_probe",
    "grad_probe.grad_compare",
):
    sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]
