"""Finds the arrays in a value, and describes them to the C++ session."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from tensorprobe._core import _Array


@dataclass(frozen=True)
class Part:
    array: Any
    whole: Sequence[int] | None = None
    start: Sequence[Any] = ()


def part_of(array: Any, whole: Sequence[int], start: Sequence[int]) -> object:
    """To be recorded as the block at `start` within an array of the shape `whole`."""
    return Part(array, tuple(whole), tuple(start))


def parts_in(value: object) -> Iterator[Part]:
    """A list of plain numbers is one array."""
    if isinstance(value, Part):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        members = list(value.values() if isinstance(value, Mapping) else value)
        if members and all(isinstance(member, int | float) for member in members):
            yield Part(np.asarray(members))
        else:
            for member in members:
                yield from parts_in(member)
    elif value is not None:
        yield Part(value)


def on_host(value: Any) -> np.ndarray[Any, Any]:
    """The same memory, unless the kernels cannot read it as it lies."""
    array = np.asarray(value)
    is_even = array.itemsize > 0 and all(step % array.itemsize == 0 for step in array.strides)
    if array.dtype.isnative and is_even and array.flags.aligned:
        return array
    return np.array(array, array.dtype.newbyteorder("="))


def describe(part: Part, array: np.ndarray[Any, Any]) -> _Array:
    """`array` is the part's on the host, and must outlive the result."""
    kind = "jax.Array" if type(part.array).__module__.startswith("jax") else "numpy.ndarray"
    strides = [step // max(array.itemsize, 1) for step in array.strides]
    place = None if part.whole is None else (part.whole, [*map(operator.index, part.start)])
    return kind, (array.ctypes.data, array.dtype.name, array.shape, strides), place
