"""Record, and monitor, many steps of a small model. Memory and open files must stay flat."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn

from tensorprobe.pytorch import PrecisionDebugger, TrainerMon

MOST_GROWTH = 2.0  # In MB, from the end of the first tenth of the steps to the last.
WAYS = {
    "statistics": {"task": "statistics"},
    "tensor": {"task": "tensor", "tensor": {"list": ["gelu"]}},
    "overflow_check": {"task": "overflow_check"},
    "run": {"task": "statistics"},
    "monitor": {"xy_distribution": True, "all_xy": True, "wg_distribution": True},
}


def usage() -> tuple[float, int, int, int]:
    """Resident megabytes, open files, mappings and threads."""
    own = Path("/proc/self")
    # The system may drop the pages of files at any time, which would hide a leak.
    pages, of_files = map(int, (own / "statm").read_text().split()[1:3])
    resident = (pages - of_files) * os.sysconf("SC_PAGE_SIZE") / 1e6
    files, threads = (len(list((own / name).iterdir())) for name in ("fd", "task"))
    return resident, files, (own / "maps").read_text().count("\n"), threads


def train(way: str, steps: int) -> None:
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.LayerNorm(32), nn.Linear(32, 4))
    optimizer = torch.optim.AdamW(model.parameters())
    debugger = None if way in ("run", "monitor") else PrecisionDebugger("config.json")
    if way == "monitor":
        TrainerMon("config.json").set_monitor(model, optimizer)
    samples = []
    for step in range(1, steps + 1):
        if debugger:
            debugger.start(model)
        model(torch.randn(8 + step % 5, 16)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if debugger:
            debugger.stop()
            debugger.step()
        if step in (steps // 10, steps):
            samples.append(usage())
    Path("usage.json").write_text(json.dumps(samples))


def is_flat(way: str, steps: int) -> bool:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = WAYS[way] | ({} if way == "monitor" else {"dump_path": "dump", "level": "mix"})
        (folder / "config.json").write_text(json.dumps(config))
        command = [sys.executable, Path(__file__).resolve(), "--train", way, f"--steps={steps}"]
        if way == "run":
            command[:0] = [sys.executable, "-m", "tensorprobe", "run", "-c", "config.json", "--"]
        subprocess.run(command, cwd=folder, check=True)
        early, late = json.loads((folder / "usage.json").read_text())
        has_ended = (folder / f"dump/step{steps - 1}").exists() or any(folder.rglob("series.db"))
    growth = [after - before for before, after in zip(early, late, strict=True)]
    print(f"| {way} | {growth[0]:+.1f} MB | " + " | ".join(f"{n:+}" for n in growth[1:]) + " |")
    return has_ended and growth[0] <= MOST_GROWTH and growth[1] <= 0 and growth[3] <= 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", default=list(WAYS))
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--train", choices=WAYS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train:
        train(options.train, options.steps)
        return 0
    print("| Growth | Memory | Open files | Mappings | Threads |\n|---|---|---|---|---|")
    verdicts = [is_flat(way, options.steps) for way in options.ways]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
