"""The `tensorprobe` command. Only `demo`, and torchrun's workers, import a framework."""

import os
import signal
import sys

from tensorprobe import _core
from tensorprobe._command import run_command


def main(as_msprobe: bool = False) -> int:
    # Python's handlers would wait for the C++ code to return, and would ignore a closed pipe.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.argv[1:2] == ["show"]:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    _core.tune_allocator()
    launch = None
    if "TORCHELASTIC_RUN_ID" in os.environ or "TENSORPROBE_CLUSTER" in os.environ:
        from tensorprobe._torchrun import find_launch

        try:
            launch = find_launch()
        except ValueError as error:
            print(f"tensorprobe: {error}", file=sys.stderr)
            return 2
    return run_command(sys.argv[1:], as_msprobe=as_msprobe, launch=launch)


if __name__ == "__main__":
    sys.exit(main())
