"""Holds what has been worked out on devices, and fetches it in batches."""

from __future__ import annotations

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tensorprobe._core import Reading
from tensorprobe.pytorch import _device_summary, _host, _internals, _tensors
from tensorprobe.pytorch._device_summary import Shard
from tensorprobe.pytorch._session import Session

MOST_SECONDS = 0.5
MOST_WAITING = 2**15  # Records and tensors.
MOST_BYTES = 2**28

Cuts = Sequence[tuple[int, int, int]]  # Axis, start and length.


class _Job(NamedTuple):
    reading: Reading
    rows: list[Tensor]  # Either these,
    copy: Tensor | None  # or the values themselves.


class DeviceQueue:
    session: Session
    # While this is set, no operator of ours runs on a device: tensors are copied to the host.
    copies_at_once = False

    def __init__(self) -> None:
        self.abandon()

    def abandon(self) -> None:
        self._lock = threading.RLock()
        self._clear()

    def _clear(self) -> None:
        self._jobs: list[_Job] = []
        self._streams: dict[Any, torch.device] = {}
        self._bytes = 0
        self._since = 0.0

    def submit(
        self,
        reading: Reading,
        tensor: Tensor,
        cuts: Cuts,
        shard: Shard | None,
        wants_bytes: bool,
    ) -> None:
        """Start reading a tensor, in the stream of the operator that it belongs to."""
        with _internals.own_operations():
            tensor = _narrowed(tensor, cuts)
            stream = None if tensor.is_cpu else _current_stream(tensor.device)
            if self.copies_at_once:
                job = _Job(reading, [], tensor.to("cpu", copy=True))
            elif not wants_bytes and _device_summary.can_summarize(tensor.dtype):
                job = _Job(reading, _device_summary.summarize(tensor, shard, stream), None)
            else:
                # One that is over the limit is fetched before anything can change it.
                job = _Job(reading, [], tensor if tensor.nbytes > MOST_BYTES else tensor.clone())
        with self._lock:
            self._since = self._since if self._jobs else time.monotonic()
            self._jobs.append(job)
            self._streams[stream] = tensor.device
            self._bytes += 0 if job.copy is None else job.copy.nbytes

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
            jobs, streams = self._jobs, self._streams
            if not jobs:
                return
            self._clear()
            self.session.guarded(self._fetch, jobs, list(streams))
            for job in jobs:
                self.session.recorder.give_up(job.reading)  # It does nothing to one that came.
            self.session.recorder.advance()

    def _fetch(self, jobs: list[_Job], streams: list[Any]) -> None:
        recorder = self.session.recorder
        for stream in streams:
            if stream is not None:
                stream.synchronize()
        groups: dict[object, list[Tensor]] = defaultdict(list)
        for job in jobs:
            for row in job.rows:
                groups[row.device, row.dtype].append(row)
        with _internals.own_operations():
            numbers = {key: iter(torch.cat(rows).tolist()) for key, rows in groups.items()}
            for job in jobs:
                if job.copy is not None:
                    values = job.copy.cpu()
                    recorder.take_values(job.reading, _host.view_of(values))
                    continue
                rows = [
                    list(itertools.islice(numbers[row.device, row.dtype], len(row)))
                    for row in job.rows
                ]
                recorder.take_pieces(job.reading, _device_summary.piece_numbers(rows))


def _narrowed(tensor: Tensor, cuts: Cuts) -> Tensor:
    tensor = tensor.detach()
    for cut in cuts:
        tensor = tensor.narrow(*cut)
    return tensor


def _current_stream(device: torch.device) -> Any:
    """None on a device that has only one."""
    current_stream = getattr(getattr(torch, device.type, None), "current_stream", None)
    return current_stream(device) if current_stream else None
