"""Starts recording in a process of `tensorprobe run`, once it has imported a framework."""

from __future__ import annotations

import importlib
import json
from pathlib import Path


def attach(adapter_name: str, job_text: str) -> None:
    adapter = importlib.import_module(f"tensorprobe.{adapter_name}")
    job = json.loads(job_text)
    if job["seed"] is not None:
        adapter.seed_all(job["seed"], mode=job["deterministic"], rm_dropout=job["rm_dropout"])
    debugger = adapter.PrecisionDebugger.__new__(adapter.PrecisionDebugger)
    debugger._set_up(job["config_path"] and Path(job["config_path"]), job["settings"])
    debugger._capture.find_steps()
