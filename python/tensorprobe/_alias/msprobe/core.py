from tensorprobe.core import SingleComparator, SingleSave

__all__ = ["SingleComparator", "SingleSave"]
