import sys

from tensorprobe.core import ConfigChecker, SingleComparator, SingleSave

__all__ = ["ConfigChecker", "SingleComparator", "SingleSave"]

for _name in ("config_check", "config_check.config_checker"):
    sys.modules[f"{__name__}.{_name}"] = sys.modules[__name__]
