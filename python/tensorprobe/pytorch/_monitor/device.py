"""A monitor's tensors on devices. Their figures are fetched once, at the end of the step."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from tensorprobe import _core
from tensorprobe.pytorch import _device_summary, _host, _internals
from tensorprobe.pytorch._device_batches import MOST_BYTES, DeviceBatches
from tensorprobe.pytorch._session import Guard


class MonitorQueue(DeviceBatches):
    monitor: _core.Monitor
    guard: Guard

    def submit_with_counts(
        self,
        reading: _core.Reading,
        tensor: Tensor,
        magnitudes: Sequence[float],
        values: Sequence[float],
    ) -> None:
        with _internals.own_operations():
            tensor = tensor.detach()
            self.read(reading, tensor, None, False)
            if (magnitudes or values) and _device_summary.can_summarize(tensor.dtype):
                pieces = tensor.reshape(-1).split(_device_summary.PIECE)
                counts = torch.stack([_count(piece, magnitudes, values) for piece in pieces])
                self.defer(counts.sum(0), partial(self.monitor.take_counts, reading))
        if self._bytes > MOST_BYTES:
            self.drain()

    def drain(self) -> None:
        self._drain(self.guard)

    def _take_values(self, reading: _core.Reading, values: _host.View) -> None:
        self.monitor.take_values(reading, values)


def _count(piece: Tensor, magnitudes: Sequence[float], values: Sequence[float]) -> Tensor:
    """How many elements are at most each bound."""
    if piece.dtype != torch.float64:
        piece = piece.float()
        magnitudes, values = ([*map(_core.float_at_most, all_)] for all_ in (magnitudes, values))
    sizes = piece.abs() if magnitudes else piece
    flags = [(sizes, bound) for bound in magnitudes] + [(piece, bound) for bound in values]
    return torch.stack([(numbers <= bound).sum() for numbers, bound in flags])
