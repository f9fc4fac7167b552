"""The summary of docs/sketch.md in PyTorch operators, for tensors on any device.

Nothing here waits for the device or reads from it. It uses no atomics and no matrix products, and
float64 only for float64 tensors. A tensor is taken in pieces, which caps the temporary memory.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from tensorprobe import _core

PIECE = 2**22  # Elements. float32 counts this many exactly.
_BUCKETS, _ROWS = 32, 128
_TILE = _ROWS * _BUCKETS
_HALF = 2**32

Shard = tuple[Sequence[int], Sequence[int]]  # Global shape and offset.
Tables = tuple[Tensor, Tensor]


def can_summarize(dtype: torch.dtype) -> bool:
    """Devices have few operators for the rest."""
    return not dtype.is_complex and (dtype.is_signed or dtype.itemsize == 1)


def summarize(tensor: Tensor, shard: Shard | None, stream: object) -> list[Tensor]:
    """Small tensors on the device, from whose numbers `piece_numbers` makes a summary's."""
    if tensor.dim() == 0:
        tensor, shard = tensor.unsqueeze(0), None
    whole, offset = shard or (tensor.shape, [0] * tensor.dim())
    is_wide_integer = not tensor.is_floating_point() and tensor.element_size() > 1
    summarize_piece = _of_integers if is_wide_integer else _of_floats
    return [
        row
        for piece, padding, first in _pieces(tensor, whole, offset, 0)
        for row in summarize_piece(piece, _Sketcher(piece, padding, first, stream))
    ]


def piece_numbers(rows: Sequence[list[int | float]]) -> list[int | float]:
    """What kernels/summary.h calls the fields of each piece, from the rows, now on the host."""
    if not isinstance(rows[0][0], int):
        return [number for row in rows for number in row]
    numbers: list[int | float] = []
    for exact, (scale, squares) in zip(rows[::2], rows[1::2], strict=True):
        low, high = exact[2 : 3 + _BUCKETS], exact[3 + _BUCKETS :]
        total, *sketch = (float(up * _HALF + down) for down, up in zip(low, high, strict=True))
        numbers += [*exact[:2], 0, 0, 0, total, scale, squares, 0, 0, *sketch, *[0] * _BUCKETS]
    return numbers


def _pieces(
    tensor: Tensor, whole: Sequence[int], offset: Sequence[int], origin: int
) -> Iterator[tuple[Tensor, list[int], int]]:
    """Each piece; the padding that makes it a run of the whole tensor; and that run's start."""
    inner = math.prod(whole[1:])
    origin += offset[0] * inner
    if inner > PIECE:
        for index in range(tensor.shape[0]):
            yield from _pieces(tensor[index], whole[1:], offset[1:], origin + index * inner)
        return
    padding = [
        side
        for axis in range(tensor.dim() - 1, 0, -1)
        for side in (offset[axis], whole[axis] - offset[axis] - tensor.shape[axis])
    ]
    step = PIECE // inner
    for index in range(0, tensor.shape[0], step):
        yield tensor[index : index + step], padding, origin + index * inner


class _Sketcher:
    def __init__(self, piece: Tensor, padding: list[int], first: int, stream: object) -> None:
        self._padding, self._skipped = padding, first % _TILE
        self._rows = _tables(None, piece.device, stream)
        self._tiles = _tables(first // _TILE, piece.device, stream)

    def sketch(self, values: Tensor) -> Tensor:
        flat = (F.pad(values, self._padding) if any(self._padding) else values).reshape(-1)
        missing = -(self._skipped + flat.numel()) % _TILE
        if self._skipped or missing:
            flat = F.pad(flat, (self._skipped, missing))
        partial_sums = _scrambled(flat.view(-1, _ROWS, _BUCKETS), *self._rows).sum(1)
        sources, signs = (table[: len(partial_sums)] for table in self._tiles)
        return _scrambled(partial_sums, sources, signs).sum(0)


def _scrambled(values: Tensor, sources: Tensor, signs: Tensor) -> Tensor:
    return (values * signs).gather(-1, sources.expand_as(values))


# By stream too: another stream could run ahead of the copy.
@functools.lru_cache(maxsize=64)
def _tables(first_tile: int | None, device: torch.device, _stream: object) -> Tables:
    """Those of the tiles of a piece, or without a tile, those of the rows of any tile."""
    count = PIECE // _TILE + 1
    raw = _core.row_tables() if first_tile is None else _core.tile_tables(first_tile, count)
    sources, signs = (
        torch.frombuffer(table, dtype=torch.int8).view(-1, _BUCKETS).to(device, non_blocking=True)
        for table in raw
    )
    return sources.long(), signs


def _scaled_squares(values: Tensor) -> list[Tensor]:
    scale = values.abs().amax().clamp_min(torch.finfo(values.dtype).tiny)
    return [scale, (values / scale).square_().sum()]


def _of_floats(piece: Tensor, sketcher: _Sketcher) -> list[Tensor]:
    low, high, masked_scale = _core.mask_limits(str(piece.dtype))
    values = piece if piece.dtype == torch.float64 else piece.float()
    is_nan, is_inf = values.isnan(), values.isinf()
    is_kept = (values > low) & (values < high)
    counts = [flags.sum(dtype=values.dtype) for flags in (is_nan, is_inf, ~is_kept)]
    figures = [values.amax(), values.amin(), *counts]

    part = values.masked_fill(~is_kept, 0)
    figures += [part.sum(), *_scaled_squares(part)]
    sketch = sketcher.sketch(part)
    part = values.masked_fill(is_kept | is_nan | is_inf, 0).mul_(masked_scale)
    figures += [part.sum(), part.square_().sum()]
    part = values.sign().masked_fill_(is_kept, 0).masked_fill_(is_nan, 2)
    return [torch.cat([torch.stack(figures), sketch, sketcher.sketch(part)])]


def _of_integers(piece: Tensor, sketcher: _Sketcher) -> list[Tensor]:
    """Sums of the two halves of each number are exact, and cannot overflow."""
    values = piece.long()
    exact = [values.amax().view(1), values.amin().view(1)]
    high = values.div(_HALF, rounding_mode="floor")
    for half in (values.sub(high, alpha=_HALF), high):
        exact += [half.sum().view(1), sketcher.sketch(half)]
    return [torch.cat(exact), torch.stack(_scaled_squares(values.float()))]
