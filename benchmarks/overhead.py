"""What a recorded Llama step costs over a plain one, beside msprobe if its Python is given."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

COMPUTE_BOUND, LAUNCH_BOUND = (256, 128), (64, 16)


class Row(NamedTuple):
    title: str
    size: tuple[int, int]
    config: dict[str, object]
    rounds: int
    target: float
    framework: str = "pytorch"


ROWS = [
    Row("statistics, mix, compute-bound", COMPUTE_BOUND, {}, 40, 1.2),
    Row("statistics, mix, launch-bound", LAUNCH_BOUND, {}, 200, 3),
    Row("statistics, L0, compute-bound", COMPUTE_BOUND, {"level": "L0"}, 60, 1.08),
    Row("md5, mix, compute-bound", COMPUTE_BOUND, {"statistics": {"summary_mode": "md5"}}, 30, 1.5),
    Row("tensor, mix, compute-bound", COMPUTE_BOUND, {"task": "tensor"}, 12, 5),
    Row("a step that is not selected", LAUNCH_BOUND, {"step": [0, 1_000_000]}, 500, 1.01),
    Row("MindSpore, mix, compute-bound", COMPUTE_BOUND, {}, 20, 1.3, "mindspore"),
    Row("MindSpore, L0, compute-bound", COMPUTE_BOUND, {"level": "L0"}, 20, 1.3, "mindspore"),
    Row("MindSpore, mix, launch-bound", LAUNCH_BOUND, {}, 60, 3, "mindspore"),
]


def step_times(
    command: list[object], title: str, environment: dict[str, str] | None = None
) -> tuple[list[float], list[float]]:
    """The seconds of the plain steps and of the others. A warning of ours is a failure too."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
    lines = [line for line in done.stdout.splitlines() if line.startswith('{"plain"')]
    if done.returncode or not lines or "tensorprobe:" in done.stderr:
        raise SystemExit(f"{title} failed:\n{done.stderr}")
    plain, others = json.loads(lines[0]).values()
    return plain, others


def paired_ratio(others: list[float], plain: list[float]) -> float:
    return statistics.median(own / base for own, base in zip(others, plain, strict=True))


def parse_options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--peer", metavar="PYTHON", help="the Python that has msprobe")
    parser.add_argument("--mindspore", metavar="PYTHON", help="the Python that has MindSpore")
    parser.add_argument("--only", metavar="TEXT", default="", help="only the rows that contain it")
    return parser.parse_args()


def measure(python: str, tool: str, row: Row, rounds: int) -> tuple[float, float]:
    """The plain step's seconds, and the ratio."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.json")
        settings = {"task": "statistics", "level": "mix", "dump_path": f"{folder}/dump"}
        config.write_text(json.dumps(settings | row.config))
        config.chmod(0o640)
        program = Path(__file__).with_name("llama_steps.py")
        command = [python, program, tool, row.framework, config, *row.size, rounds]
        plain, recorded = step_times(command, f"{tool} on {row.title}")
    if tool == "tensorprobe":
        ratio = paired_ratio(recorded, plain)
    else:
        ratio = statistics.median(recorded) / statistics.median(plain)
    return statistics.median(plain), ratio


def main() -> None:
    options = parse_options(__doc__)
    print(f"\n{'Recording':<34}{'plain step':>12}{'msprobe':>10}{'ours':>9}{'target':>9}")
    for row in (row for row in ROWS if options.only in row.title):
        python = options.mindspore if row.framework == "mindspore" else sys.executable
        if not python:
            continue
        plain, ours = measure(python, "tensorprobe", row, row.rounds)
        peer = ""
        if options.peer:
            peer = f"{measure(options.peer, 'msprobe', row, max(3, row.rounds // 10))[1]:.2f}x"
        cells = f"{plain * 1000:>9.1f} ms{peer:>10}{ours:>8.3f}x{row.target:>8}x"
        print(f"{row.title:<34}{cells}{'  MISSED' * (ours > row.target)}", flush=True)


if __name__ == "__main__":
    main()
