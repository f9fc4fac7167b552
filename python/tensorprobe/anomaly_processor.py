"""`python -m tensorprobe.anomaly_processor -d DIR` lists the earliest entries of anomaly.json."""

import sys

from tensorprobe._command import run_command


def main() -> int:
    return run_command(["anomaly_processor", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
