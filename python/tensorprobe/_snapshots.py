"""Puts weights, inputs and the states of generators into a snapshot, for any framework."""

from __future__ import annotations

import dataclasses
import enum
import inspect
import random
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from tensorprobe._core import SnapshotTaker
from tensorprobe._seeding import numpy_random

_DEEPEST_INPUT = 8
_MOST_INPUTS = 10_000
_SCALARS = (int, float, complex, str, bytes, type(None), enum.Enum, slice)

View = tuple[int, str, tuple[int, ...], tuple[int, ...]]  # Address, dtype, shape and strides.
# What a model's call runs inside. It is given the model, and the call's arguments.
Around = Callable[[Any, tuple[Any, ...], dict[str, Any]], AbstractContextManager[None]]


class Tensors(NamedTuple):
    """How a framework's values are read."""

    tensor_type: type
    scalar_types: tuple[type, ...]  # Such as a dtype's.
    named: Callable[[Any, str], Iterable[tuple[str, object]]]  # A model's "weights" or "buffers".
    on_host: Callable[[Any], tuple[object, View]]  # The first keeps the memory alive.


def host_generator_states() -> dict[str, object]:
    states: dict[str, object] = {}
    # A Mersenne Twister makes its 624 words at the first draw.
    words = random.getstate()[1]
    states["random"] = checksum(words, is_unused=words[-1] == 624)
    if numpy := numpy_random():
        state = numpy.get_state(legacy=False)["state"]
        if "key" in state and "pos" in state:
            # NumPy's is a word earlier, with a fixed first word, if it was never seeded.
            is_unused = state["pos"] == 624 or (state["pos"], state["key"][0]) == (623, 2**31)
            states["np.random"] = checksum([*state["key"].tolist(), state["pos"]], is_unused)
        else:
            states["np.random"] = checksum(state)
    return states


def checksum(state: object, is_unused: bool = False) -> str:
    return f"state {zlib.crc32(repr(state).encode()):08x}" + " (unused)" * bool(is_unused)


def take_weights(taker: SnapshotTaker, tensors: Tensors, models: list[Any]) -> None:
    for item in ("weights", "buffers"):
        taker.begin_step(item)
        for index, model in enumerate(models):
            for name, tensor in tensors.named(model, item):
                _take(taker, tensors, item, f"model{index}.{name}" if index else name, tensor)


def take_inputs(
    taker: SnapshotTaker, tensors: Tensors, args: tuple[object, ...], kwargs: dict[str, object]
) -> None:
    taker.begin_step("batches")
    roots = [(f"args.{at}", value) for at, value in enumerate(args)]
    roots += [(f"kwargs.{key}", value) for key, value in kwargs.items()]
    leaves = (leaf for name, value in roots for leaf in _leaves(tensors, name, value, ()))
    for count, (name, leaf) in enumerate(leaves):
        if count == _MOST_INPUTS:
            raise ValueError(f"there are more than {_MOST_INPUTS} of them")
        if isinstance(leaf, str):
            taker.add_text("batches", name, leaf)
        else:
            _take(taker, tensors, "batches", name, leaf)


def _take(taker: SnapshotTaker, tensors: Tensors, item: str, name: str, value: Any) -> None:
    try:
        if _is_array(value):
            kept = value.copy()
            steps = tuple(step // kept.itemsize for step in kept.strides)
            view = kept.ctypes.data, kept.dtype.name, kept.shape, steps
        elif isinstance(value, tensors.tensor_type):
            kept, view = tensors.on_host(value)
        else:
            raise TypeError(f"it holds a {type(value).__name__} where a tensor should be")
        taker.add_tensor(item, name, view)
    except (ValueError, TypeError, RuntimeError) as error:
        taker.add_unread(item, name, str(error))


def _is_array(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray | numpy.generic)


def _leaves(
    tensors: Tensors, name: str, value: Any, outer: tuple[int, ...]
) -> Iterator[tuple[str, object]]:
    """Each is a tensor, an array, text, or what could not be looked into."""
    scalars = _SCALARS + tensors.scalar_types
    if _is_array(value) and not (
        value.ndim and value.dtype.kind in "biufc" and value.dtype.isnative
    ):
        value = value.tolist()
    if isinstance(value, tensors.tensor_type) or _is_array(value) or len(outer) > _DEEPEST_INPUT:
        yield name, value
    elif isinstance(value, scalars) or _is_flat(value, list | tuple, scalars):
        yield name, value if isinstance(value, str) else repr(value)
    elif _is_flat(value, set | frozenset, scalars):
        yield name, str(sorted(map(repr, value)))
    elif inspect.isroutine(value) or isinstance(value, type):
        yield name, f"the function {getattr(value, '__name__', '')}"
    elif id(value) in outer or callable(value):
        yield name, f"a {type(value).__name__}"
    elif (members := _members(value)) is None:
        yield name, value
    else:
        for key, member in members:
            yield from _leaves(tensors, f"{name}.{key}", member, (*outer, id(value)))


def _is_flat(value: Any, containers: Any, scalars: tuple[type, ...]) -> bool:
    return isinstance(value, containers) and all(isinstance(one, scalars) for one in value)


def _members(value: Any) -> list[tuple[object, object]] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return list(vars(value).items()) if hasattr(value, "__dict__") else None
