"""tensorprobe under the name of msprobe. `tensorprobe alias` puts it on the import path."""

from tensorprobe.core import GradComparator

__all__ = ["GradComparator"]
