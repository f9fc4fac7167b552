"""Operators that show Python the values inside a graph. MindSpore compiles the code of this file.

TensorDump and DumpGradient have no kernel for the CPU, but an operator may be a Python function.
No value passes through one: each only hangs on the graph by a dependency.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import mindspore
import numpy as np
from mindspore import Tensor, nn, ops

TENSOR, SEQUENCE, MAPPING, PLAIN = range(4)
_PLAIN_TYPES = (bool, int, float, str)


class Listener(Protocol):
    """It is called on the graph's threads. A token stands for one call of a Cell."""

    def open(self, site: int) -> int: ...
    def value(self, token: int, index: int, array: Any) -> None: ...
    def gradient(self, token: int, index: int, array: Any) -> None: ...
    def parameter_gradient(self, site: int, array: Any) -> None: ...


listener: Listener
sites: list[tuple[Any, ...]] = []  # What the compiler knew at each place that it has tapped.


def _open(site: Any, _value: Any) -> Any:
    return np.array([listener.open(int(site[0]))], np.int64)


def _value(token: Any, index: Any, value: Any) -> Any:
    listener.value(int(token[0]), int(index[0]), value)
    return token


def _gradient(token: Any, index: Any, value: Any) -> Any:
    listener.gradient(int(token[0]), int(index[0]), value)
    return token


def _parameter_gradient(site: Any, value: Any) -> Any:
    listener.parameter_gradient(int(site[0]), value)
    return site


def _operator(function: Callable[..., Any]) -> Any:
    return ops.Custom(function, (1,), mindspore.int64, "pyfunc")


_open_op, _value_op, _gradient_op = map(_operator, (_open, _value, _gradient))
_parameter_gradient_op = _operator(_parameter_gradient)


@ops.constexpr(reuse_result=False)
def _site(*facts: Any) -> Any:
    sites.append(facts)
    return Tensor([len(sites) - 1], mindspore.int64)


@ops.constexpr
def _number(index: int) -> Any:
    return Tensor([index], mindspore.int64)


def _readable(tensor: Any) -> Any:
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


class _Watch(nn.Cell):  # type: ignore[misc]
    def construct(self, value: Any, token: Any, index: Any) -> Any:
        return ops.depend(value, token)

    def bprop(self, value: Any, token: Any, index: Any, out: Any, gradient: Any) -> Any:
        seen = _gradient_op(token, index, _readable(gradient))
        return ops.depend(gradient, seen), ops.zeros_like(token), ops.zeros_like(index)


_watch = _Watch()


def _watched(value: Any, token: Any, first: int) -> Any:
    if isinstance(value, Tensor):
        return _watch(value, token, _number(first))
    if not isinstance(value, (tuple, list)):
        return value
    items: Any = ()
    for item in value:
        items += (_watched(item, token, first),)
        first += len(_tensors(item))
    return list(items) if isinstance(value, list) else items


def cell_hook(key: int, parameters: tuple[Any, ...]) -> Callable[..., Any]:
    def show(cell: Any, inputs: Any, output: Any) -> Any:
        results = _tensors(output)
        if not results:
            return output
        token = _open_op(_site(key, _form(inputs), _form(output)), _readable(results[0]))
        for index, value in enumerate(results + _tensors(inputs) + parameters):
            token = _value_op(token, _number(index), _readable(value))
        return _watched(output, ops.stop_gradient(token), 0)

    return show


def parameter_hook(key: int) -> Callable[[Any], Any]:
    def show(gradient: Any) -> Any:
        return ops.depend(gradient, _parameter_gradient_op(_number(key), _readable(gradient)))

    return show
