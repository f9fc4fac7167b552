"""Describes to the C++ encoder what it does not know by itself."""

from __future__ import annotations

import enum
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

Stretch = tuple[int, int, int]  # So many consecutive indices, of so many, from this one on.
ShardAxes = tuple[tuple[Stretch, ...], ...]  # Each axis is a product of stretches.


class Unwrapped(NamedTuple):
    """Any tensor but a plain dense one on the host."""

    type: str
    device: str
    values: Any = None  # A dense tensor, with memory of its own.
    is_remote: bool = False  # The values are to be read on their device.
    address: int | None = None  # What identifies the tensor, if the values are only a copy.
    shard: ShardAxes | None = None
    distribution: dict[str, object] | None = None
    form: dict[str, object] | None = None
    shape: tuple[int, ...] = ()  # This and the next are for a tensor without values.
    unread: str = ""


def host_is_device() -> bool:
    """Tests set this, to run the code for accelerators on the CPU."""
    return os.environ.get("TENSORPROBE_HOST_IS_DEVICE") == "1"


def typed(name: str, value: object) -> dict[str, object]:
    return {"type": name, "value": value}


def describe_plain(
    value: Any, bound: Callable[[Any], int | None], from_numpy: Callable[[Any], Any]
) -> Any:
    """The stored form of a value of Python's or NumPy's, a tensor for an array, or None."""
    if isinstance(value, slice):
        return typed("slice", [bound(part) for part in (value.start, value.stop, value.step)])
    if value is Ellipsis:
        return typed("ellipsis", "...")
    if isinstance(value, enum.Enum):
        return typed(type(value).__name__, value.name)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic | numpy.ndarray) and value.dtype.kind in "biufc":
        if isinstance(value, numpy.ndarray):
            try:
                return from_numpy(value.copy())  # Frameworks refuse some strides and flags.
            except (TypeError, ValueError):
                return None
        if value.dtype.kind != "c":
            return typed(value.dtype.name, value.item())
        value = value.item()
    if isinstance(value, complex):
        return typed("complex", f"({value.real}{value.imag:+}j)")
    for kind in (int, float, str):
        if isinstance(value, kind):
            return typed(kind.__name__, value)
    return None
