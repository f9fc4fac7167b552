"""Which keys a query of fusion attention cannot see."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import torch
from torch import Tensor

_BAND, _GIVEN, _CAUSAL, _CAUSAL_FROM_END, _BAND_FROM_END, _PREFIX, _COMPRESSED_PREFIX = range(7)
_COMPRESSED_SIZE = 2048


@dataclasses.dataclass
class Sparsity:
    """It checks the arguments, and raises ValueError."""

    mode: int
    mask: Tensor | None
    before: int
    after: int
    prefix: Sequence[int] | Tensor | None

    def __post_init__(self) -> None:
        if self.mode not in range(_COMPRESSED_PREFIX + 1):
            raise ValueError(f"sparse_mode must be from 0 to 6, not {self.mode!r}")
        if self.mode == _COMPRESSED_PREFIX or self._is_compressed_triangle():
            self.mask = None
        if self.mode >= _PREFIX and self.mask is None and self.prefix is None:
            raise ValueError(f"sparse_mode {self.mode} needs prefix")

    def hidden(self, queries: int, keys: int, batch: range) -> Tensor:
        """By the mode's rule, for these sequences of the batch."""
        ahead = torch.arange(keys) - torch.arange(queries)[:, None]
        if self.mode >= _CAUSAL_FROM_END:
            ahead -= keys - queries
        if self.mode in (_BAND, _BAND_FROM_END):
            return (ahead > self.after) | (-ahead > self.before)
        if self.mode == _GIVEN:
            return torch.tensor(False)
        if self.mode < _PREFIX:
            return ahead > 0
        lengths = torch.as_tensor(self.prefix)[batch.start : batch.stop]
        if len(lengths) != len(batch):
            raise ValueError("prefix needs one length for each sequence")
        return (ahead > 0) & (torch.arange(keys) >= lengths.view(-1, 1, 1, 1))

    def _is_compressed_triangle(self) -> bool:
        mask = self.mask
        if mask is None or not _CAUSAL <= self.mode <= _BAND_FROM_END:
            return False
        if mask.shape[-2:] != (_COMPRESSED_SIZE,) * 2 or mask.numel() != _COMPRESSED_SIZE**2:
            return False
        return torch.equal(mask != 0, torch.ones_like(mask, dtype=torch.bool).triu(1))
