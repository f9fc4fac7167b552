"""Programs that use the public API, in processes of their own."""

from recordings import run_python
from warm import warm_python

PRELUDE = """
import os, signal, sys, time
import torch
from tensorprobe.pytorch import PrecisionDebugger, seed_all
seed_all(7)
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(0.5))
def work():
    model(torch.randn(4, 8)).sum().backward()
"""
LOOP = """
for _ in range(2):
    debugger.start(model)
    work()
    debugger.stop()
    debugger.step()
"""


def run(source, folder, status=0, python=None, **keywords):
    done = run_python(PRELUDE + source, folder, python or warm_python(), **keywords)
    assert done.returncode == status, done.stderr
    return done


def folders(path):
    return sorted(str(folder.relative_to(path)) for folder in path.glob("step*/*"))
