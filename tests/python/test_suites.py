"""Runs the fault zoo and the transparency suite, which have their own drivers."""

import subprocess
import sys

import pytest


def lines(script, *arguments):
    done = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)
    return done.stdout.splitlines() or [done.stderr]


@pytest.mark.parametrize("task", ["statistics", "tensor"])
def test_zoo(task, root):
    output = lines(root / "tests/zoo/run.py", "--task", task)
    assert output[-1] == "located 25/25, false alarms 0/9", "\n".join(output)


def test_transparency(root):
    output = lines(root / "tests/transparency/run.py", "--task", "tensor")
    assert output[-1].startswith("transparent 45/45"), "\n".join(output)
    # A known limit: FSDP2 differentiates stand-ins for the parameters, which are not followed.
    assert [line.split()[0] for line in output if "INCOMPLETE" in line] == ["fsdp2"]
