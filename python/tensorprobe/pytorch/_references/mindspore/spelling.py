"""MindSpore's ways to write an argument, in PyTorch's."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Any]
Table = dict[str, Function]

_KEYWORDS = {
    "axis": "dim",
    "input_x": "input",
    "keep_dims": "keepdim",
    "keepdims": "keepdim",
    "x": "input",
    "y": "other",
}


def respelled(function: Function) -> Function:
    """The same function, which takes MindSpore's keywords too."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **{_KEYWORDS.get(key, key): value for key, value in kwargs.items()})

    return call


def alike(space: object, names: str, adapt: Callable[[Function], Function] = respelled, /) -> Table:
    """Operators that PyTorch has too. "dense=linear" says that its name for dense is linear."""
    return {ours: adapt(getattr(space, theirs)) for ours, theirs in _pairs(names)}


def chosen(table: Table, names: str) -> Table:
    """Some of a table's entries, perhaps under other names."""
    return {ours: table[theirs] for ours, theirs in _pairs(names)}


def _pairs(names: str) -> list[tuple[str, str]]:
    return [(word.partition("=")[0], word.rpartition("=")[2]) for word in names.split()]


def with_long_indices(function: Function) -> Function:
    """MindSpore's indices are mostly int32, and PyTorch wants int64."""

    def long(value: Any) -> Any:
        return value.long() if isinstance(value, Tensor) and value.dtype == torch.int32 else value

    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*map(long, args), **{key: long(value) for key, value in kwargs.items()})

    return respelled(call)


def tensor(value: Any) -> Tensor:
    """MindSpore takes a number for nearly any operand."""
    if isinstance(value, Tensor):
        return value
    return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


def plain(value: Any) -> Any:
    """And a tensor for nearly any size or axis."""
    if isinstance(value, list | tuple):
        return tuple(map(plain, value))
    return value.tolist() if isinstance(value, Tensor) else value


def sizes(value: Any, count: int = 1) -> tuple[int, ...]:
    """One number stands for `count` of it."""
    value = plain(value)
    return (value,) * count if isinstance(value, int) else tuple(value)


def axes(input: Tensor, axis: Any) -> tuple[int, ...]:
    """None and () stand for all."""
    return (() if axis is None else sizes(axis)) or tuple(range(input.dim()))


def parameters_of(reference: Function) -> Mapping[str, inspect.Parameter]:
    """PyTorch's built-in functions do not tell theirs."""
    return {} if inspect.isbuiltin(reference) else inspect.signature(reference).parameters


def require(is_modelled: object, what: str) -> None:
    if not is_modelled:
        raise NotImplementedError(f"the reference does not model {what}")
