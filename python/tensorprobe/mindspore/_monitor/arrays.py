"""Figures are worked out in NumPy, on the host, so that the job runs no operator of ours."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any

import mindspore
import numpy as np

from tensorprobe import _core
from tensorprobe._capture.session import Guard
from tensorprobe._monitor.interfaces import Arrays
from tensorprobe.mindspore import _internals, _tensors

_IN_NUMPY = (mindspore.float16, mindspore.float32, mindspore.float64)


class NumPyArrays:
    xp: Any = np
    tensor_type: type = _internals.TENSOR_BASE
    on_host: Mapping[str, Any] = MappingProxyType({"dtype": np.float64})

    @contextlib.contextmanager
    def unseen(self) -> Iterator[None]:
        with _internals.own_operations(), np.errstate(all="ignore"):
            yield

    def of(self, tensor: Any) -> Any:
        values = _tensors.unwrap(tensor).values if isinstance(tensor, self.tensor_type) else None
        if values is None:
            return None
        if values.dtype not in _IN_NUMPY:
            values = values.astype(mindspore.float32)
        return _internals.TENSOR_BASE.asnumpy(values)

    def tensor_of(self, array: Any) -> Any:
        return mindspore.Tensor.from_numpy(np.asarray(array, order="C"))

    def widened(self, array: Any) -> Any:
        return array.astype(np.promote_types(array.dtype, np.float32), copy=False)

    def like(self, array: Any) -> Mapping[str, Any]:
        return {"dtype": array.dtype}


class HostQueue:
    """Nothing waits in it."""

    arrays: Arrays = NumPyArrays()

    def __init__(self, monitor: _core.Monitor) -> None:
        self.monitor, self.guard = monitor, Guard(monitor.note_gap, _core.Hidden)

    def defer(self, row: Any, take: Callable[[list[Any]], None]) -> None:
        take(np.reshape(row, -1).tolist())

    def drain(self) -> None:
        pass
