"""Records originals and their ports, each only once in a pytest run."""

import tempfile
from functools import cache
from pathlib import Path

import torch

import ms_recordings
import original
import port
import port_models
import port_originals
import recordings

_TEMPORARY = tempfile.TemporaryDirectory()
FOLDER = Path(_TEMPORARY.name)
START = FOLDER / "start.npz"
torch.set_num_threads(1)


@cache
def example(run, level="mix", task="statistics", steps=2):
    """`run` is "original", "port" or one of its mistakes."""
    path, settings = FOLDER / f"{run}-{level}-{task}-{steps}", {"level": level, "task": task}
    if run == "original":
        return recordings.record(path, *original.prepare(START), steps=steps, **settings)
    if not START.exists():
        original.prepare(START)
    return ms_recordings.record(path, *port.prepare(START, run), steps=steps, **settings)


@cache
def model(name, variant, level="mix", steps=1):
    """The variant "original" is PyTorch's, and "" its faithful port."""
    path = FOLDER / f"{name}-{variant}-{level}-{steps}"
    source, train, start = port_originals.prepare(name, 2)
    if variant == "original":
        return recordings.record(path, source, train, level=level, steps=steps)
    ported = port_models.prepare(name, variant, start)
    return ms_recordings.record(path, *ported, level=level, steps=steps)
