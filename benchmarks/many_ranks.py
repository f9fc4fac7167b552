"""The time and memory of `compare` on a job of many ranks, one of which has a wrong kernel."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from many_ranks_job import write_run

HERE = Path(__file__).parent
OURS = Path(sys.executable).with_name("tensorprobe")
BLOCKS = 20  # The fewest that make 2,000 records.
AIM_SECONDS, AIM_MEGABYTES = 60, 2000
BYTES_PER_RANK = 16e6  # Both dumps, and the table.


class Fault(NamedTuple):
    rank: int
    name: str


def generate(
    folder: Path, ranks: int, tensor_ranks: int, blocks: int, python: str = sys.executable
) -> Fault:
    """Writes the runs `target` and `golden` into the folder."""
    groups = np.arange(ranks).reshape(-1, tensor_ranks)
    recorded, faulty_replica = folder / "recorded", len(groups) * 7 // 8
    recorded.mkdir(parents=True)
    settings = map(str, (tensor_ranks, len(groups), blocks))
    subprocess.run([python, HERE / "parallel_decoder.py", recorded, *settings], check=True)
    for step, side in enumerate(("golden", "target")):
        write_run(recorded / f"step{step}", folder / side, groups, faulty_replica)
    return Fault(int(groups[faulty_replica, -1]), f"Function.FusedSilu.{blocks * 2 // 3}.forward")


def check(summary: dict, ranks: int, fault: Fault) -> None:
    found = [Fault(finding["rank"], finding["name"]) for finding in summary["findings"]]
    if found != [fault]:
        raise SystemExit(f"expected {fault} alone, and found {len(found)}: {found[:3]}")
    reached = set(summary["findings"][0]["consequences"]["ranks"]) | {fault.rank}
    if len(reached) != ranks:
        raise SystemExit(f"the fault reaches all {ranks} ranks, but was followed to {len(reached)}")


def measure(folder: Path, ranks: int, fault: Fault) -> None:
    command = [OURS, "compare", folder / "target", folder / "golden", "-o", folder / "output"]
    os.sync()
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    seconds, megabytes = time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6
    if (code := os.waitstatus_to_exitcode(status)) != 1:
        raise SystemExit(f"compare ended with status {code}, and not with a finding")
    summary = json.loads((folder / "output/summary.json").read_text())
    records = summary["coverage"]["compared"] // ranks
    gigabytes = sum(file.stat().st_size for file in folder.glob("target/*/*/*")) / 1e9
    print(f"\nComparing {ranks} ranks of {records} records, {gigabytes:.1f} GB a side")
    print(f"time   {seconds:>7.1f} s    aim {AIM_SECONDS} s" + "  MISSED" * (seconds > AIM_SECONDS))
    missed = "  MISSED" * (megabytes > AIM_MEGABYTES)
    print(f"memory {megabytes:>7.0f} MB   aim {AIM_MEGABYTES} MB{missed}")
    print(f"CPU    {usage.ru_utime + usage.ru_stime:>7.1f} s")
    check(summary, ranks, fault)
    print(f"found  {fault.name} on rank {fault.rank}, and nothing else")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=1024)
    parser.add_argument("--tensor-ranks", type=int, default=8, help="that share one replica")
    parser.add_argument("--dumps", type=Path, default=HERE.parent / "build/bench")
    options = parser.parse_args()
    ranks, tensor_ranks = options.ranks, options.tensor_ranks
    if tensor_ranks < 2 or ranks % tensor_ranks != 0 or ranks < 2 * tensor_ranks:
        parser.error("--ranks must make two or more replicas of --tensor-ranks, which is 2 or more")
    options.dumps.mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(options.dumps).free < ranks * BYTES_PER_RANK:
        parser.error(f"{options.dumps} needs {ranks * BYTES_PER_RANK / 1e9:.0f} GB of free space")
    with tempfile.TemporaryDirectory(dir=options.dumps.resolve()) as name:
        measure(Path(name), ranks, generate(Path(name), ranks, tensor_ranks, BLOCKS))


if __name__ == "__main__":
    main()
