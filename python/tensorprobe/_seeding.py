"""The part of `seed_all` that is the same for every framework."""

from __future__ import annotations

import importlib
import importlib.util
import os
import random
from typing import Any


def seed_process(seed: int, is_deterministic: bool) -> None:
    """Seed Python and NumPy, and set what libraries read from the environment."""
    if isinstance(seed, bool) or not isinstance(seed, int) or not 0 <= seed < 2**32:
        raise ValueError(f"seed must be an integer from 0 to {2**32 - 1}, not {seed!r}")
    os.environ["PYTHONHASHSEED"] = str(seed)
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    os.environ["HCCL_DETERMINISTIC"] = str(bool(is_deterministic)).lower()
    random.seed(seed)
    if numpy := numpy_random():
        numpy.seed(seed)


def numpy_random() -> Any:
    """None without NumPy."""
    return importlib.util.find_spec("numpy") and importlib.import_module("numpy.random")
