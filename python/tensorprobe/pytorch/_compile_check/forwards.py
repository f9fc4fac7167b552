"""Replaces a module's `forward` in place, so that its hooks and its state's keys stay."""

from __future__ import annotations

import contextlib
import copy
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from tensorprobe.pytorch._replay.live import device_of
from tensorprobe.pytorch._replay.nesting import tensors_in

Run = Callable[[tuple[Any, ...], dict[str, Any]], Any]


class _Thread(threading.local):
    is_inside = False


_thread = _Thread()


@contextlib.contextmanager
def inside() -> Iterator[None]:
    """A module that is called in this block is a part of another, and runs as it was written."""
    was_inside, _thread.is_inside = _thread.is_inside, True
    try:
        yield
    finally:
        _thread.is_inside = was_inside


class Forward:
    """Stands in a module's `__dict__`. A copy or a pickle of the module gets the plain one."""

    def __init__(self, module: nn.Module, run: Run) -> None:
        self._module, self._run = module, run
        self.__wrapped__ = module.forward
        self._call = torch.compiler.disable(self._outermost)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(args, kwargs)

    def _outermost(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if _thread.is_inside:
            return self.__wrapped__(*args, **kwargs)
        with inside():
            return self._run(args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        function = getattr(self.__wrapped__, "__func__", None)
        if function is type(self._module).forward:
            return getattr, (self._module, "forward")  # Its `__dict__` is still empty then.
        return functools.partial, (self.__wrapped__,)


def plainly(module: nn.Module) -> Run:
    forward = module.forward
    return lambda args, kwargs: forward(*args, **kwargs)


def _cast_back(value: Any, narrow: torch.dtype, wide: torch.dtype) -> Any:
    if isinstance(value, Tensor):
        return value.to(wide) if value.dtype == narrow else value
    if isinstance(value, dict):
        value = copy.copy(value)
        for key in list(value):
            value[key] = _cast_back(value[key], narrow, wide)
    elif isinstance(value, list | tuple):
        items = [_cast_back(item, narrow, wide) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def with_cast(module: nn.Module, dtype: torch.dtype | None, run: Run) -> Run:
    """Under autocast. The rest of the model, if it is not, gets the dtype that it expects."""

    def cast(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tensors = [*module.parameters(), *tensors_in((args, kwargs))]
        kind = device_of(tensors).type
        with torch.autocast(kind, dtype):
            result = run(args, kwargs)
        wide = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), None)
        if dtype is None or wide is None or torch.is_autocast_enabled(kind):
            return result
        return _cast_back(result, dtype, wide)

    return run if dtype is None else cast
