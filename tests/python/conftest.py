from pathlib import Path

import pytest
import torch

from tensorprobe import _core

ROOT = Path(__file__).resolve().parents[2]

torch.set_num_threads(1)


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(params=_core.instruction_sets())
def instruction_set(request):
    _core.use_instruction_set(request.param)
    yield request.param
    _core.use_instruction_set("")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
