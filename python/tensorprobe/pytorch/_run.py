"""Starts recording in a process of `tensorprobe run`, once it has imported PyTorch."""

from __future__ import annotations

import json
from pathlib import Path

from tensorprobe.pytorch import PrecisionDebugger, seed_all
from tensorprobe.pytorch._capture import TorchCapture


def attach(job_text: str) -> None:
    job = json.loads(job_text)
    if job["seed"] is not None:
        seed_all(job["seed"], mode=job["deterministic"], rm_dropout=job["rm_dropout"])
    debugger = PrecisionDebugger.__new__(PrecisionDebugger)
    debugger._set_up(job["config_path"] and Path(job["config_path"]), job["settings"])
    capture: TorchCapture = debugger._capture
    capture.find_steps()
