"""Holds what has been worked out on devices, and fetches it in batches."""

from __future__ import annotations

import abc
import itertools
import math
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tensorprobe._capture.session import Guard
from tensorprobe._core import Reading
from tensorprobe.pytorch import _device_kernel, _device_summary, _host, _internals, _tensors
from tensorprobe.pytorch._device_summary import Shard

MOST_BYTES = 2**28
# Half of NCCL's timeout, so that the step is written before its watchdog ends the process.
_DEFAULT_TIMEOUT = "300"

Rows = list[list[Any]]


class _Job(NamedTuple):
    reading: Reading | None
    rows: list[Tensor]  # Either these, and who takes their numbers,
    take: Callable[[Rows], None] | None
    copy: Tensor | None = None  # or the values themselves.


class DeviceBatches(abc.ABC):
    # While this is set, no operator of ours runs on a device: tensors are copied to the host.
    copies_at_once = False

    def __init__(self) -> None:
        # The C++ gives this the tensors that the CUDA kernel takes, and `read` the rest.
        self.cuda = _device_kernel.cuda_queue()
        self._timeout = _read_timeout()
        self.abandon()

    @abc.abstractmethod
    def _take_values(self, reading: Reading, values: _host.View) -> None: ...

    def _advance(self) -> None:  # noqa: B027
        """Some readings have been completed."""

    def abandon(self) -> None:
        if self.cuda is not None:
            self.cuda.abandon()
        self._lock = threading.RLock()
        self._clear()

    def _clear(self) -> None:
        self._jobs: list[_Job] = []
        self._devices: set[torch.device] = set()
        # By stream, after its latest job. The stream itself may be gone by the time of the drain.
        self._events: dict[Any, Any] = {}
        self._bytes = 0
        self._since = 0.0

    def read(
        self, reading: Reading, tensor: Tensor, shard: Shard | None, wants_bytes: bool
    ) -> None:
        """Start reading a tensor, in the stream of the operator that it belongs to."""
        with _internals.own_operations():
            if self.copies_at_once:
                job = _Job(reading, [], None, tensor.to("cpu", copy=True))
            elif not wants_bytes and _device_summary.can_summarize(tensor.dtype):
                rows = _device_summary.summarize(tensor, shard, _current_stream(tensor.device))
                job = _Job(
                    reading,
                    rows,
                    lambda found: reading.take_pieces(_device_summary.piece_numbers(found)),
                )
            else:
                # One that is over the limit is fetched before anything can change it.
                copy = tensor if tensor.nbytes > MOST_BYTES else tensor.clone()
                job = _Job(reading, [], None, copy)
        self._add(job, tensor.device)

    def defer(self, row: Tensor, take: Callable[[list[Any]], None]) -> None:
        """Have `take` called with the numbers of a small tensor, once they have been fetched."""
        self._add(_Job(None, [row.reshape(-1)], lambda rows: take(rows[0])), row.device)

    def _add(self, job: _Job, device: torch.device) -> None:
        with self._lock:
            self._since = self._since or time.monotonic()
            self._jobs.append(job)
            self._devices.add(device)
            _mark_current_stream(device, self._events)
            self._bytes += 0 if job.copy is None else job.copy.nbytes

    def is_capturing(self) -> bool:
        """Whether to wait for a device now would ruin a graph."""
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            return True
        return any(map(_tensors.is_capturing, [*self._devices]))

    def _drain(self, guard: Guard) -> None:
        with self._lock:
            jobs, devices, events = self._jobs, self._devices, self._events
            if not jobs:
                self._clear()
            elif not guard.guarded(self.is_capturing):
                self._clear()
                guard.guarded(self._fetch, jobs, devices, events)
                for job in jobs:
                    if job.reading is not None:
                        job.reading.give_up()  # It does nothing to one that came.
            if self.cuda is not None:
                started = self.cuda.started
                # A few at a time, so that the host has little left to do when the GPU has done.
                while guard.guarded(self.cuda.wait_for, started, self._timeout):
                    self._advance()
            self._advance()

    def _wait_for(self, event: Any) -> None:
        deadline = time.monotonic() + self._timeout
        while not event.query():
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"a stream of the device has been stuck for {self._timeout:g} seconds"
                )
            time.sleep(1e-4)

    def _fetch(self, jobs: list[_Job], devices: set[torch.device], events: dict[Any, Any]) -> None:
        for device in devices:
            _mark_current_stream(device, events)  # The copies to the host will wait for that one.
        for event in events.values():
            self._wait_for(event)
        groups: dict[object, list[Tensor]] = defaultdict(list)
        for job in jobs:
            for row in job.rows:
                groups[row.device, row.dtype].append(row)
        with _internals.own_operations():
            numbers = {key: iter(torch.cat(rows).tolist()) for key, rows in groups.items()}
            for job in jobs:
                rows = [
                    list(itertools.islice(numbers[row.device, row.dtype], len(row)))
                    for row in job.rows
                ]
                if job.take is not None:
                    job.take(rows)
                elif job.reading is not None and job.copy is not None:
                    values = job.copy.cpu()
                    self._take_values(job.reading, _host.view_of(values))


def _read_timeout() -> float:
    text = os.environ.get("TENSORPROBE_DEVICE_TIMEOUT") or _DEFAULT_TIMEOUT
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise ValueError(f"TENSORPROBE_DEVICE_TIMEOUT must be seconds, above 0, not {text!r}")
    return seconds


def _mark_current_stream(device: torch.device, events: dict[Any, Any]) -> None:
    if (stream := _current_stream(device)) is not None:
        events[stream] = stream.record_event(events.get(stream))


def _current_stream(device: torch.device) -> Any:
    """None on the host, and on a device that has only one."""
    current_stream = getattr(getattr(torch, device.type, None), "current_stream", None)
    return current_stream(device) if current_stream and device.type != "cpu" else None
