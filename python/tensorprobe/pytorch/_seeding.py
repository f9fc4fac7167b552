"""Makes two runs draw the same random numbers."""

from __future__ import annotations

import functools
import os
import random
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tensorprobe import _core
from tensorprobe._patches import Patches

_dropout_patches = Patches()


def seed_all(
    seed: int = 1234, mode: bool = False, rm_dropout: bool = False, is_enhanced: bool = False
) -> None:
    """Seed Python, NumPy and PyTorch on every device, and ask libraries for repeatable kernels.

    `mode` goes to `torch.use_deterministic_algorithms`. `rm_dropout` makes the dropout functions
    and modules of `torch.nn` drop nothing, since two devices draw different masks from one seed.
    """
    if isinstance(seed, bool) or not isinstance(seed, int) or not 0 <= seed < 2**32:
        raise ValueError(f"seed must be an integer from 0 to {2**32 - 1}, not {seed!r}")
    if is_enhanced:
        _core.warn("seed_all: is_enhanced is not supported, and is ignored")
    os.environ["PYTHONHASHSEED"] = str(seed)
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    os.environ["HCCL_DETERMINISTIC"] = str(bool(mode)).lower()
    random.seed(seed)
    _seed_numpy(seed)
    torch.manual_seed(seed)
    torch.use_deterministic_algorithms(bool(mode))
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False
    _dropout_patches.restore()
    if rm_dropout:
        for name in ("dropout", "dropout1d", "dropout2d", "dropout3d"):
            _dropout_patches.set(F, name, _without_dropping(getattr(F, name)))


def _seed_numpy(seed: int) -> None:
    try:
        import numpy
    except ImportError:
        return
    numpy.random.seed(seed)


def _without_dropping(dropout: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(dropout)
    def keep_all(input: Tensor, p: float = 0.5, *args: Any, **kwargs: Any) -> Tensor:
        return dropout(input, 0.0, *args, **kwargs)

    return keep_all
