"""Operators that show Python the values inside a graph. MindSpore compiles the code of this file.

TensorDump and DumpGradient have no kernel for the CPU, but an operator may be a Python function.
No value passes through one: each only hangs on the graph by a dependency.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import mindspore
import numpy as np
from mindspore import Tensor, ops

TENSOR, SEQUENCE, MAPPING, PLAIN = range(4)
WATCHED_RESULTS = 8
_PLAIN_TYPES = (bool, int, float, str)


class Listener(Protocol):
    """It is called on the graph's threads. A token stands for one call of a Cell."""

    def open(self, site: int) -> int: ...
    def value(self, token: int, index: int, array: Any) -> None: ...
    def gradient(self, key: int, index: int, array: Any) -> None: ...


listeners: list[Listener] = []  # One, while a step is being recorded.
sites: list[tuple[Any, ...]] = []  # What the compiler knew at each place that it has tapped.


def _open(site: Any, _value: Any) -> Any:
    return np.array([listeners[0].open(int(site[0])) if listeners else -1], np.int64)


def _value(token: Any, index: Any, value: Any) -> Any:
    for listener in listeners:
        listener.value(int(token[0]), int(index[0]), value)
    return token


def _gradient(key: Any, index: Any, value: Any) -> Any:
    for listener in listeners:
        listener.gradient(int(key[0]), int(index[0]), value)
    return key


def _operator(function: Callable[..., Any]) -> Any:
    return ops.Custom(function, (1,), mindspore.int64, "pyfunc")


_open_op, _value_op, _gradient_op = _operator(_open), _operator(_value), _operator(_gradient)


@ops.constexpr(reuse_result=False)  # type: ignore[untyped-decorator]
def _site(*facts: Any) -> Any:
    sites.append(facts)
    return Tensor([len(sites) - 1], mindspore.int64)


@ops.constexpr  # type: ignore[untyped-decorator]
def _number(index: int) -> Any:
    return Tensor([index], mindspore.int64)


def readable(tensor: Any) -> Any:
    tensor = ops.stop_gradient(tensor)
    if tensor.dtype == mindspore.bfloat16:  # NumPy has none.
        return ops.cast(tensor, mindspore.float32)
    return tensor


def _form(value: Any) -> Any:
    if isinstance(value, Tensor):
        return (TENSOR, value.dtype)
    if isinstance(value, (tuple, list)):
        items: Any = ()
        for item in value:
            items += (_form(item),)
        return (SEQUENCE, items)
    if isinstance(value, dict):
        return (MAPPING, tuple(value.keys()), _form(tuple(value.values())))
    if isinstance(value, _PLAIN_TYPES) and ops.isconstant(value):
        return (PLAIN, value)
    return (PLAIN, None)


def _tensors(value: Any) -> Any:
    if isinstance(value, Tensor):
        return (value,)
    if isinstance(value, dict):
        return _tensors(tuple(value.values()))
    found: Any = ()
    if isinstance(value, (tuple, list)):
        for item in value:
            found += _tensors(item)
    return found


def _watched(value: Any, watches: Any, first: int) -> Any:
    if isinstance(value, Tensor):
        return watches[first](value) if first < len(watches) else value
    if isinstance(value, dict):
        items = _watched(tuple(value.values()), watches, first)
        return {key: items[index] for index, key in enumerate(value.keys())}
    if not isinstance(value, (tuple, list)):
        return value
    items = ()
    for item in value:
        items += (_watched(item, watches, first),)
        first += len(_tensors(item))
    return list(items) if isinstance(value, list) else items


def gradient_hook(key: int, index: int) -> Callable[[Any], Any]:
    def show(gradient: Any) -> Any:
        return ops.depend(gradient, _gradient_op(_number(key), _number(index), readable(gradient)))

    return show


def _showing(key: int, parameters: tuple[Any, ...]) -> Callable[..., Any]:
    """It leaves the gradients of the inputs alone: to have the Cell's own share of one, its addends
    would have to be summed in another order.
    """
    # A Cell with a `bprop` would do too, but under `jit` that spoils the other gradients.
    watches = tuple(ops.InsertGradientOf(gradient_hook(key, at)) for at in range(WATCHED_RESULTS))

    def show(args: Any, kwargs: Any, output: Any) -> Any:
        results = _tensors(output)
        if not results:
            return output
        site = _site(key, _form((args, kwargs)), _form(output))
        token = _open_op(site, readable(results[0]))
        for index, value in enumerate(results + _tensors((args, kwargs)) + parameters):
            token = _value_op(token, _number(index), readable(value))
        return _watched(ops.depend(output, token), watches, 0)

    return show


def forward_hook(key: int, parameters: tuple[Any, ...]) -> Callable[..., Any]:
    show = _showing(key, parameters)

    def hook(cell: Any, inputs: Any, output: Any) -> Any:
        return show(inputs, None, output)

    return hook


def tapped_construct(key: int, parameters: tuple[Any, ...], original: Any) -> Callable[..., Any]:
    show = _showing(key, parameters)

    def construct(self: Any, *args: Any, **kwargs: Any) -> Any:
        return show(args, kwargs, original(*args, **kwargs))

    return construct
