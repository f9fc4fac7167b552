"""Tensors and arguments that the C++ does not read by itself."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from mindspore import Tensor

from tensorprobe._capture.values import Unwrapped, describe_plain, host_is_device, typed
from tensorprobe.mindspore import _internals

View = tuple[int, str, Sequence[int], Sequence[int]]  # Address, dtype, shape and strides.
Cuts = Sequence[tuple[int, int, int]]  # Axis, start and length.
TYPE_NAME = "mindspore.Tensor"


def unwrap(tensor: Any) -> Unwrapped:
    """A tensor on a device is copied to the host, which waits for it."""
    device = str(_internals.TENSOR_BASE.device.__get__(tensor)).lower()
    known = Unwrapped(TYPE_NAME, device, shape=tuple(_internals.shape_of(tensor)))
    if not _internals.has_values(tensor):
        return known._replace(unread="not initialised")
    if device.startswith("meta"):
        return known._replace(unread="meta")
    if device == "cpu" and not host_is_device():
        return known._replace(values=on_host(tensor))
    return known._replace(values=on_host(tensor), address=_internals.data_ptr(tensor))


def on_host(tensor: Any) -> Any:
    if _internals.TENSOR_BASE.device.__get__(tensor) == "CPU" and not host_is_device():
        return tensor if _has_address(tensor) else _with_address(tensor)
    with _internals.own_operations():
        return _internals.TENSOR_BASE.move_to(Tensor.contiguous(tensor), "CPU", True)


def _has_address(tensor: Any) -> bool:
    return _internals.data_ptr(tensor) != 0 or 0 in _internals.shape_of(tensor)


def _with_address(tensor: Any) -> Any:
    """In MindSpore 2.7 a tensor has none until an operator has used it."""
    with _internals.own_operations():
        return tensor.reshape(_internals.shape_of(tensor))


def view_of(tensor: Any) -> View:
    """The memory of a host tensor, which must outlive the use of the result."""
    if not _has_address(tensor):
        raise ValueError("the tensor has no memory")
    return (
        _internals.data_ptr(tensor),
        str(tensor.dtype),
        _internals.shape_of(tensor),
        _internals.stride(tensor),
    )


class HeldTensors:
    """For a live check. Nothing waits here for a device, since `unwrap` has done that."""

    @staticmethod
    def fetch(tensor: Any, cuts: Cuts) -> tuple[Any, View]:
        values = on_host(tensor)
        with _internals.own_operations():
            for cut in cuts:
                values = values.narrow(*cut)
        return values, view_of(values)


def describe(value: Any) -> Any:
    """The stored form of an argument, a tensor for a NumPy array, or None if it has neither."""
    if isinstance(value, _internals.DTYPE):
        return typed("mindspore.dtype", str(value))
    return describe_plain(value, _bound, Tensor.from_numpy)


def added(total: Any, gradient: Any) -> Any:
    if total is None:
        return gradient  # The engine adds in place only to what nobody else holds.
    with _internals.own_operations():
        return total + gradient


def _bound(part: Any) -> int | None:
    try:
        return operator.index(part)
    except (TypeError, RuntimeError):
        return None
