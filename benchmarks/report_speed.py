"""The size of report.html for 200,000 real records, and how fast Chromium shows and scrolls it."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from playwright.sync_api import Browser

from chromium import DRAWN, WINDOW, chromium

HERE = Path(__file__).parent
OURS = Path(sys.executable).with_name("tensorprobe")
ROUNDS = 5


class Job(NamedTuple):
    level: str
    layers: int
    steps: int


JOBS = {
    "one step, mix": Job("mix", 1400, 1),
    "20 steps, mix": Job("mix", 70, 20),
    "20 steps, L0": Job("L0", 228, 20),
}

# Each frame scrolls by more than the window's height, so that all of its lines are new.
SCROLL = """async () => {
  const list = document.querySelector("[role=tree]");
  list.scrollTop = 0;
  const times = [];
  while (times.length <= 200) {
    times.push(await new Promise(requestAnimationFrame));
    list.scrollTop += 1000;
  }
  return times.slice(1).map((time, at) => time - times[at]);
}"""
PAINTED = "() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def recorded(job: Job, folder: Path, side: str) -> Path:
    """It is kept for the next time."""
    if not (folder / "done").exists():
        shutil.rmtree(folder, ignore_errors=True)
        program = [sys.executable, HERE / "deep_llama.py", str(job.layers), str(job.steps), side]
        command = [OURS, "run", "-o", folder, "--level", job.level, "--", *program]
        subprocess.run(command, check=True, capture_output=True)
        (folder / "done").touch()
    return folder


def first_screen(browser: Browser, report: Path) -> float:
    with browser.new_page(viewport=WINDOW) as page:
        start = time.perf_counter()
        page.goto(report.as_uri(), wait_until="commit")
        page.wait_for_selector(f"{DRAWN} .order-plot")
        page.evaluate(PAINTED)
        return time.perf_counter() - start


def frame_times(browser: Browser, report: Path) -> list[float]:
    with browser.new_page(viewport=WINDOW) as page:
        page.goto(f"{report.as_uri()}#view=model")
        page.get_by_role("button", name="Expand all").click()
        page.wait_for_selector(DRAWN)
        return sorted(page.evaluate(SCROLL))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dumps", type=Path, default=HERE.parent / "build/bench")
    dumps = parser.parse_args().dumps.resolve()
    print(f"\n{'The report':<16}{'records':>9}{'size':>10}{'first screen':>14}  frame: median, 95%")
    for title, job in JOBS.items():
        folder = dumps / "-".join(map(str, ("report", *job)))
        sides = [recorded(job, folder / side, side) for side in ("target", "golden")]
        done = subprocess.run([OURS, "compare", *sides, "-o", folder], capture_output=True)
        if done.returncode != 1:
            raise SystemExit(f"the planted fault was not found in {folder}")
        records = json.loads((folder / "summary.json").read_text())["coverage"]["compared"]
        report = folder / "report.html"
        with chromium() as browser:
            seconds = statistics.median(first_screen(browser, report) for _ in range(ROUNDS))
            frames = frame_times(browser, report)
        megabytes = report.stat().st_size / 1e6
        missed = megabytes >= 25 or seconds > 2 or b"--report-size" in done.stdout
        print(
            f"{title:<16}{records:>9}{megabytes:>7.1f} MB{seconds:>12.2f} s"
            f"{statistics.median(frames):>12.1f} ms{frames[len(frames) * 95 // 100]:>6.1f} ms"
            + "  MISSED"
            * missed,
            flush=True,
        )


if __name__ == "__main__":
    main()
