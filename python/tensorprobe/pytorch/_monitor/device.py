"""A monitor's tensors on devices. Their figures are fetched once, at the end of the step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor

from tensorprobe import _core
from tensorprobe._capture.session import Guard
from tensorprobe._monitor.interfaces import Arrays
from tensorprobe.pytorch import _device_summary, _host, _internals, _tensors
from tensorprobe.pytorch._device_batches import MOST_BYTES, DeviceBatches

Bounds = Sequence[float]


class TorchArrays:
    xp: Any = torch
    tensor_type: type = Tensor
    on_host: Mapping[str, Any] = MappingProxyType({"dtype": torch.float64, "device": "cpu"})

    def unseen(self) -> AbstractContextManager[object]:
        return _internals.own_operations()

    def of(self, tensor: Tensor | None) -> Tensor | None:
        return None if tensor is None else _tensors.unwrap(tensor).values

    def tensor_of(self, array: Tensor) -> Tensor:
        return array

    def widened(self, array: Tensor) -> Tensor:
        return array.detach().to(torch.promote_types(array.dtype, torch.float32))

    def like(self, array: Tensor) -> Mapping[str, Any]:
        return {"dtype": array.dtype, "device": array.device}


class MonitorQueue(DeviceBatches):
    arrays: Arrays = TorchArrays()
    monitor: _core.Monitor
    guard: Guard

    def submit_with_counts(
        self, reading: _core.Reading, tensor: Tensor, magnitudes: Bounds, values: Bounds
    ) -> None:
        with _internals.own_operations():
            self.read(reading, tensor.detach(), None, False)
        if (magnitudes or values) and _device_summary.can_summarize(tensor.dtype):
            self.count(reading, tensor, magnitudes, values)
        if self._bytes > MOST_BYTES:
            self.drain()

    def count(
        self, reading: _core.Reading, tensor: Tensor, magnitudes: Bounds, values: Bounds
    ) -> None:
        with _internals.own_operations():
            pieces = tensor.detach().reshape(-1).split(_device_summary.PIECE)
            counts = torch.stack([_count(piece, magnitudes, values) for piece in pieces])
            self.defer(counts.sum(0), partial(self.monitor.take_counts, reading))

    def drain(self) -> None:
        self._drain(self.guard)

    def _take_values(self, reading: _core.Reading, values: _host.View) -> None:
        self.monitor.take_values(reading, values)


def _count(piece: Tensor, magnitudes: Bounds, values: Bounds) -> Tensor:
    """How many elements are at most each bound."""
    if piece.dtype != torch.float64:
        piece = piece.float()
        magnitudes, values = ([*map(_core.float_at_most, all_)] for all_ in (magnitudes, values))
    sizes = piece.abs() if magnitudes else piece
    flags = [(sizes, bound) for bound in magnitudes] + [(piece, bound) for bound in values]
    return torch.stack([(numbers <= bound).sum() for numbers, bound in flags])
