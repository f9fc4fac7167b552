"""The recorder's tensors on devices."""

from __future__ import annotations

import time
from collections.abc import Sequence

import torch
from torch import Tensor

from tensorprobe._capture.session import Session
from tensorprobe._core import Reading
from tensorprobe.pytorch import _host, _internals, _tensors
from tensorprobe.pytorch._device_batches import MOST_BYTES, DeviceBatches
from tensorprobe.pytorch._device_summary import Shard

MOST_SECONDS = 0.5
MOST_WAITING = 2**15  # Records and tensors.

Cuts = Sequence[tuple[int, int, int]]  # Axis, start and length.


class DeviceQueue(DeviceBatches):
    session: Session

    def submit(
        self,
        reading: Reading,
        tensor: Tensor,
        cuts: Cuts,
        shard: Shard | None,
        wants_bytes: bool,
    ) -> None:
        with _internals.own_operations():
            tensor = _narrowed(tensor, cuts)
        self.read(reading, tensor, shard, wants_bytes)

    def copy(self, tensor: Tensor, cuts: Cuts) -> Tensor | None:
        """A copy on the device, for a live check. None if there is no room for it."""
        try:
            with _internals.own_operations():
                copy = _narrowed(tensor, cuts).clone()
        except torch.OutOfMemoryError:
            return None
        with self._lock:
            self._bytes += copy.nbytes
        return copy

    @staticmethod
    def fetch(tensor: Tensor, cuts: Cuts) -> tuple[Tensor, object] | None:
        """A tensor that a live check has held, and its memory on the host. None if it was freed."""
        with _internals.torch_function_disabled(), _internals.own_operations():
            if tensor.untyped_storage().nbytes() == 0:
                return None
            values = _narrowed(tensor, cuts).cpu()
        return values, _host.view_of(values)

    def drain_if_due(self) -> None:
        recorder = self.session.recorder
        is_late = not recorder.async_dump and time.monotonic() - self._since > MOST_SECONDS
        is_full = self._bytes > MOST_BYTES or recorder.waiting > MOST_WAITING
        if (is_late or is_full) and not any(map(_tensors.is_capturing, [*self._streams.values()])):
            self.drain()

    def drain(self) -> None:
        with self._lock:
            if self._drain(self.session):
                self.session.recorder.advance()

    def _take_values(self, reading: Reading, values: _host.View) -> None:
        self.session.recorder.take_values(reading, values)


def _narrowed(tensor: Tensor, cuts: Cuts) -> Tensor:
    tensor = tensor.detach()
    for cut in cuts:
        tensor = tensor.narrow(*cut)
    return tensor
