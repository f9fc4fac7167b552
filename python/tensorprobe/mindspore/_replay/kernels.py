"""The operators, dtypes and devices of this MindSpore, by name."""

from __future__ import annotations

import contextlib
import functools
import inspect
import io
import operator
from collections.abc import Callable
from typing import Any

import mindspore
import numpy as np

from tensorprobe._refusal import first_line
from tensorprobe.mindspore import _internals

_TARGETS = {"cpu": "CPU", "ascend": "Ascend", "npu": "Ascend", "gpu": "GPU", "cuda": "GPU"}


def device_target() -> str:
    return str(mindspore.get_context("device_target"))


def open_device(name: str | None, local_rank: int | None = None) -> tuple[str, str]:
    """The device, and a note if it is not the one that was asked for. Raises ValueError."""
    kind, _, number = (name or "").partition(":")
    target, note = _TARGETS.get(kind.lower(), kind), ""
    if kind.isdecimal() or not kind:
        target, number = device_target(), kind
        if target == "CPU" and number:
            number, note = "", "There is no accelerator, so the CPU stands in for it."
        elif target != "CPU" and not number and local_rank is not None:
            number = str(local_rank)
    try:
        mindspore.set_device(target, int(number) if number else None)
        # Without its queues, an operator's error is raised by its own call.
        _internals.run_operators_at_once()
        one = mindspore.Tensor(np.ones(1, np.float32))
        # With NumPy 2, the first operator that is given a number complains, and fails.
        with contextlib.redirect_stderr(io.StringIO()), contextlib.suppress(SystemError):
            one + 1
        (one + 1).asnumpy()
    except Exception as error:
        raise ValueError(f"the device '{name}' cannot be used: {first_line(error)}") from None
    return f"{target}:{number}" if number else target, note


def dtype_named(name: str) -> Any:
    """By PyTorch's name for it."""
    name = name.removeprefix("torch.")
    found = getattr(mindspore, "bool_" if name == "bool" else name, None)
    if not isinstance(found, mindspore.Type):
        raise NotImplementedError(f"MindSpore has no dtype {name}")
    return found


def kernel_named(qualified: str) -> Callable[..., Any] | None:
    """The name must be a trusted one. None if this MindSpore does not have it."""
    _, *places, name = qualified.split(".")
    owner = functools.reduce(lambda found, part: getattr(found, part, None), places, mindspore)
    found = getattr(owner, name, None)
    if found is None and owner is mindspore.ops:
        found = getattr(owner.auto_generate, name, None)
    if isinstance(found, type):
        return functools.partial(_constructed, found)
    return operator.attrgetter(name) if inspect.isdatadescriptor(found) else found


def _constructed(primitive: type, *args: Any, **kwargs: Any) -> Any:
    names = inspect.signature(primitive).parameters
    options = {key: kwargs.pop(key) for key in names if key in kwargs}
    return primitive(**options)(*args, **kwargs)
