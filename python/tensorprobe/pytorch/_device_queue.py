"""The recorder's tensors on devices."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tensorprobe._capture.session import Session
from tensorprobe._core import Reading
from tensorprobe._patches import Patches
from tensorprobe.pytorch import _host, _internals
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
        box: Sequence[int],
    ) -> None:
        """`box` is the tensor's shape within a shard that has more axes, or else empty."""
        with _internals.own_operations():
            tensor = tensor.view(box) if box and not wants_bytes else _narrowed(tensor, cuts)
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
        self._since = self._since or time.monotonic()
        is_late = not recorder.async_dump and time.monotonic() - self._since > MOST_SECONDS
        is_full = self._bytes > MOST_BYTES or recorder.waiting > MOST_WAITING
        if (is_late or is_full) and not self.is_capturing():
            self.drain()

    def drain(self) -> None:
        self._drain(self.session)

    def watch_graphs(self, patches: Patches) -> None:
        graph = torch.cuda.CUDAGraph
        begin, replay = graph.capture_begin, graph.replay

        @_internals.not_compiled
        def drain_and_begin(*args: Any, **kwargs: Any) -> Any:
            """The step may end inside the capture, where nothing can be fetched or checked."""
            if not self.session.guarded(self.is_capturing):
                self.drain()
            return begin(*args, **kwargs)

        @_internals.not_compiled
        def note_and_replay(*args: Any, **kwargs: Any) -> Any:
            """A replay writes tensors, and moves no version counter."""
            self.session.recorder.note_unknown_write()
            return replay(*args, **kwargs)

        patches.set(graph, "capture_begin", drain_and_begin)
        patches.set(graph, "replay", note_and_replay)

    def _advance(self) -> None:
        self.session.recorder.advance()

    def _take_values(self, reading: Reading, values: _host.View) -> None:
        self.session.recorder.take_values(reading, values)


def _narrowed(tensor: Tensor, cuts: Cuts) -> Tensor:
    tensor = tensor.detach()
    for cut in cuts:
        tensor = tensor.narrow(*cut)
    return tensor
