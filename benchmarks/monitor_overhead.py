"""What a monitored Llama step costs over a plain one, beside msprobe if its Python is given."""

import json
import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from overhead import COMPUTE_BOUND, paired_ratio, parse_options, step_times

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
        command = [python, program, tool, config, *COMPUTE_BOUND, rounds]
        environment = os.environ | {"MONITOR_OUTPUT_DIR": f"{folder}/series"}
        plain, monitored = step_times(command, f"{tool} on {row.title}", environment)
    return statistics.median(plain), paired_ratio(monitored, plain)


def main() -> None:
    options = parse_options(__doc__)
    print(f"\n{'Monitoring':<36}{'plain step':>12}{'msprobe':>10}{'ours':>9}{'target':>9}")
    for row in (row for row in ROWS if options.only in row.title):
        plain, ours = measure(sys.executable, "tensorprobe", row, row.rounds)
        peer = f"{measure(options.peer, 'msprobe', row, 10)[1]:.2f}x" if options.peer else ""
        aim = f"{row.target:>8}x{'  MISSED' * (ours > row.target)}" if row.target else ""
        print(f"{row.title:<36}{plain * 1000:>9.1f} ms{peer:>10}{ours:>8.3f}x{aim}", flush=True)


if __name__ == "__main__":
    main()
