"""Whether compiled code may use a Cell. Its inside cannot be watched, but its references can."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from mindspore import Tensor, nn, ops

from tensorprobe.mindspore import _internals

_MOST_OBJECTS = 50_000
_DEAD_ENDS = (Tensor, ops.Primitive, ModuleType, type, str, int, float, type(None))


def reaches(callee: object, target: object) -> bool:
    """`callee` is a function or a Cell."""
    seen, unvisited = {id(callee): callee}, deque([callee])
    while unvisited and len(seen) < _MOST_OBJECTS and id(target) not in seen:
        for one in _references(unvisited.popleft()):
            if id(one) not in seen and not isinstance(one, _DEAD_ENDS):
                seen[id(one)] = one
                unvisited.append(one)
    return id(target) in seen


def _references(value: Any) -> Iterable[object]:
    if isinstance(value, FunctionType):
        return _used_by(value)
    if isinstance(value, MethodType):
        return value.__self__, value.__func__
    if isinstance(value, functools.partial):
        return value.func, *value.args, *value.keywords.values()
    if isinstance(value, nn.Cell):
        own = [one for one in vars(value).values() if callable(one)]
        return [*_internals.children_of(value).values(), *own, type(value).construct]
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, list | tuple):
        return value
    return list(vars(value).values()) if hasattr(value, "__dict__") else ()


def _used_by(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is empty.
            yield cell.cell_contents
    if not str(function.__globals__.get("__name__")).startswith(("mindspore.", "tensorprobe.")):
        yield from map(function.__globals__.get, _names_in(function.__code__))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
