from tensorprobe.pytorch import (
    PrecisionDebugger,
    compare,
    compare_distributed,
    module_dump,
    module_dump_end,
    seed_all,
)

__all__ = [
    "PrecisionDebugger",
    "compare",
    "compare_distributed",
    "module_dump",
    "module_dump_end",
    "seed_all",
]
