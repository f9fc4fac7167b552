"""The time and memory of `compare` beside msprobe's, on dumps that msprobe writes."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
OURS = Path(sys.executable).with_name("tensorprobe")


class Pair(NamedTuple):
    task: str
    size: tuple[int, int, int]
    speed_up: int
    megabytes: float


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:>8.2f} s{self.megabytes:>6.0f} MB"


PAIRS = [Pair("statistics", (272, 32, 16), 50, 200), Pair("tensor", (7, 256, 128), 20, 1e9)]
SCALINGS = {
    "modules and calls": ("", ""),
    "calls alone": ("flat", "flat"),
    "a third missing or renamed": ("thinned", "flat"),
    "in random order": ("shuffled", "flat"),
}


def recorded(peer: Path, pair: Pair, folder: Path, noise: float) -> Path:
    """The rank folder. It is kept for the next time."""
    if not (folder / "done").exists():
        subprocess.run(["rm", "-rf", folder], check=True)
        folder.mkdir(parents=True)
        settings = {"task": pair.task, "level": "mix", "risk_level": "ALL"}
        (folder / "config.json").write_text(json.dumps(settings | {"dump_path": str(folder)}))
        arguments = [folder / "config.json", *map(str, (*pair.size, noise))]
        subprocess.run([peer, HERE / "llama_dump.py", *arguments], check=True, capture_output=True)
        (folder / "done").touch()
    return next(folder.glob("step0/*/dump.json")).parent


def cost(program: Path, target: Path, golden: Path, rounds: int) -> Cost:
    """The medians for the whole process, and for the largest if it has children."""
    costs = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as output:
            paths = ["-tp", target / "dump.json", "-gp", golden / "dump.json", "-o", output]
            start = time.perf_counter()
            child = subprocess.Popen(
                [program, "compare", *paths], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
            usage = os.wait4(child.pid, 0)[2]
            costs.append((time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6))
            if not any(Path(output).glob("compare_result*.csv")):
                raise SystemExit(f"{program} wrote no table for {target}")
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def scaled_cost(sources: list[Path], forms: tuple[str, str], copies: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        results = [Path(folder, side) for side in ("target", "golden")]
        for source, result, form in zip(sources, results, forms, strict=True):
            command = [sys.executable, HERE / "scaled_dump.py", source, result, str(copies), form]
            subprocess.run(command, check=True)
        os.sync()
        return cost(OURS, *results, rounds=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, required=True, help="the Python that has msprobe")
    parser.add_argument("--dumps", type=Path, default=HERE.parent / "build/bench")
    options = parser.parse_args()
    dumps = {
        pair: [
            recorded(options.peer, pair, options.dumps.resolve() / pair.task / side, noise)
            for side, noise in (("target", 1e-7), ("golden", 0))
        ]
        for pair in PAIRS
    }
    os.sync()

    print(f"\n{'Comparing':<28}{'msprobe':>19}{'ours':>19}{'faster':>9}{'target':>8}")
    for pair, sides in dumps.items():
        peer, ours = cost(options.peer.with_name("msprobe"), *sides, 1), cost(OURS, *sides, 9)
        ratio = peer.seconds / ours.seconds
        missed = "  MISSED" * (ratio < pair.speed_up or ours.megabytes > pair.megabytes)
        print(f"{pair.task:<28}{peer}{ours}{ratio:>8.0f}x{pair.speed_up:>7}x{missed}", flush=True)

    print(f"\n{'Growth':<28}{'once':>19}{'ten times':>19}{'time':>9}{'memory':>8}")
    for title, forms in SCALINGS.items():
        small, large = (scaled_cost(dumps[PAIRS[0]], forms, copies) for copies in (1, 10))
        growth = f"{large.seconds / small.seconds:>8.1f}x{large.megabytes / small.megabytes:>7.1f}x"
        print(f"{title:<28}{small}{large}{growth}", flush=True)


if __name__ == "__main__":
    main()
