"""What a monitored Llama step costs over a plain one, beside msprobe if its Python is given."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from overhead import COMPUTE_BOUND

GRADIENTS = {"wg_distribution": True, "ops": ["min", "max", "mean", "norm"]}
ALL = GRADIENTS | {"xy_distribution": True, "mv_distribution": True, "param_distribution": True}
MORE = ALL | {"mg_direction": True, "ops": [*GRADIENTS["ops"], "zeros", "nans"]}


class Row(NamedTuple):
    title: str
    config: dict[str, object]
    rounds: int
    target: float | None


ROWS = [
    Row("weight gradients", GRADIENTS, 100, 1.03),
    Row("+ activations, moments, parameters", ALL, 60, 1.15),
    Row("+ zeros, nans, mg_direction", MORE, 60, None),
    Row("a step that is skipped", ALL | {"step_interval": 1_000_000}, 100, 1.01),
]


def measure(python: str, tool: str, row: Row, rounds: int) -> tuple[float, float]:
    """The plain step's seconds, and the ratio."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.json")
        config.write_text(json.dumps(row.config))
        config.chmod(0o640)
        program = Path(__file__).with_name("llama_monitored.py")
        command = [python, program, tool, config, *map(str, (*COMPUTE_BOUND, rounds))]
        environment = os.environ | {"MONITOR_OUTPUT_DIR": f"{folder}/series"}
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
    lines = [line for line in done.stdout.splitlines() if line.startswith('{"plain"')]
    if done.returncode or not lines or "tensorprobe:" in done.stderr:
        raise SystemExit(f"{tool} failed on {row.title}:\n{done.stderr}")
    plain, monitored = json.loads(lines[0]).values()
    ratio = statistics.median(ours / base for ours, base in zip(monitored, plain, strict=True))
    return statistics.median(plain), ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", metavar="PYTHON", help="the Python that has msprobe")
    parser.add_argument("--only", metavar="TEXT", default="", help="only the rows that contain it")
    options = parser.parse_args()

    print(f"\n{'Monitoring':<36}{'plain step':>12}{'msprobe':>10}{'ours':>9}{'target':>9}")
    for row in (row for row in ROWS if options.only in row.title):
        plain, ours = measure(sys.executable, "tensorprobe", row, row.rounds)
        peer = f"{measure(options.peer, 'msprobe', row, 10)[1]:.2f}x" if options.peer else ""
        aim = f"{row.target:>8}x{'  MISSED' * (ours > row.target)}" if row.target else ""
        print(f"{row.title:<36}{plain * 1000:>9.1f} ms{peer:>10}{ours:>8.3f}x{aim}", flush=True)


if __name__ == "__main__":
    main()
