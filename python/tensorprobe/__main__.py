"""The `tensorprobe` command. Only `demo` imports a framework."""

import importlib.util
import os
import signal
import sys
from pathlib import Path

from tensorprobe import _core


def _record_demo(dump: Path, is_target: bool) -> str:
    if importlib.util.find_spec("torch") is None:
        raise ValueError("the demo needs PyTorch; install it with: pip install torch numpy")
    from tensorprobe._demo.run import record

    return record(dump, is_target)


def main() -> int:
    # Python's handler would wait for the C++ code to return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    arguments = [os.fsencode(argument) for argument in sys.argv[1:]]
    return _core.run_cli(arguments, _record_demo, Path(__file__).resolve().with_name("_startup"))


if __name__ == "__main__":
    sys.exit(main())
