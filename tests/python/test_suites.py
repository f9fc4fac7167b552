"""Runs the fault zoo and the transparency suite, which have their own drivers."""

import os
import subprocess
import sys

import pytest
import torch

CASES = 45 if hasattr(torch.jit, "script") else 43


def lines(script, *arguments, **environment):
    command = [sys.executable, script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    return done.stdout.splitlines() or [done.stderr]


@pytest.mark.parametrize("task", ["statistics", "tensor"])
def test_zoo(task, root):
    output = lines(root / "tests/zoo/run.py", "--task", task)
    assert output[-1] == "located 25/25, false alarms 0/9", "\n".join(output)


@pytest.mark.parametrize(
    ("cases", "task", "level", "on_device", "count"),
    [
        ("cases", "statistics", "mix", False, CASES),
        ("cases", "tensor", "mix", False, CASES),
        ("cases", "statistics", "L0", True, CASES),
        ("architecture_cases", "tensor", "mix", False, 11),
    ],
)
def test_transparency(cases, task, level, on_device, count, root):
    folder = root / "tests/transparency"
    arguments = ["--cases", folder / f"{cases}.py", "--task", task, "--level", level]
    output = lines(folder / "run.py", *arguments, TENSORPROBE_HOST_IS_DEVICE=str(int(on_device)))
    assert output[-1] == f"transparent {count}/{count}, complete {count}/{count}", "\n".join(output)
    checked = [int(line.split()[1]) for line in output if line.startswith("checked")]
    assert len(checked) == (2 if task == "tensor" else 1) and min(checked) > 500
