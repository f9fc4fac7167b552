"""A numerical debugger: record two runs of a model, and find where they part.

Record with `tensorprobe.pytorch`. Compare with the `tensorprobe` command, or with `compare`.
"""

from tensorprobe._records import Comparison, compare, read

__all__ = ["Comparison", "compare", "read"]
