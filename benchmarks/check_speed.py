"""The calls that `check-ops` checks in a second, in one process and in two."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

OURS = Path(sys.executable).with_name("tensorprobe")
MODEL = Path(__file__).with_name("deep_llama.py")
LAYERS, STEPS, ROUNDS = 16, 4, 3


def calls_per_second(dump: Path, processes: int) -> tuple[int, float]:
    """Each process has one core. The time is that of the whole command."""
    cores = sorted(os.sched_getaffinity(0))[:processes]
    output = dump.with_name("output")
    start = time.perf_counter()
    subprocess.run(
        [OURS, "check-ops", dump, "-o", output, "-n", str(processes), "-d", "cpu"],
        check=True,
        capture_output=True,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    seconds = time.perf_counter() - start
    calls = json.loads((output / "summary.json").read_text())["coverage"]["compared"]
    return calls, calls / seconds


def main() -> None:
    print(f"\n{'Calls a second':<16}{'calls':>8}{'1 process':>12}{'2 processes':>13}{'growth':>9}")
    for task in ("tensor", "statistics"):
        with tempfile.TemporaryDirectory() as folder:
            dump = Path(folder) / "dump"
            job = [sys.executable, MODEL, str(LAYERS), str(STEPS), "golden"]
            flags = ["-o", dump, "--task", task, "--level", "L1"]
            subprocess.run([OURS, "run", *flags, "--", *job], check=True, capture_output=True)
            rounds = [[calls_per_second(dump, count) for count in (1, 2)] for _ in range(ROUNDS)]
        one, two = (statistics.median(rates[at][1] for rates in rounds) for at in (0, 1))
        print(
            f"{task:<16}{rounds[0][0][0]:>8}{one:>12.0f}{two:>13.0f}{two / one:>8.2f}x", flush=True
        )


if __name__ == "__main__":
    main()
