"""A numerical debugger: record two runs of a model, and find where they part.

Record with `tensorprobe.pytorch`. Compare with the `tensorprobe` command, or with `compare`.
"""

# Python clears modules in reverse order of import, and at exit MindSpore's Cells still need this.
import weakref as _weakref  # noqa: F401

from tensorprobe._records import Comparison, compare, read

__all__ = ["Comparison", "compare", "read"]
