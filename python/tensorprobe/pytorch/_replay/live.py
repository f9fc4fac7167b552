"""Makes an invocation of a call that the job is about to make."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Number
from typing import Any

import torch
from torch import Tensor

from tensorprobe._nesting import leaves, mapped
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._replay.invocation import Argument, Device, Invocation
from tensorprobe.pytorch._replay.layout import is_plain
from tensorprobe.pytorch._replay.nesting import tensors_in
from tensorprobe.pytorch._replay.operators import Operator
from tensorprobe.pytorch._values import with_dtype_spelled_out

# Anything else, such as a generator or a function, may have a state that a second run would change.
_STATELESS = (
    *(type(None), type(...), Number, str, slice, range),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)


def _can_copy(leaf: Any) -> bool:
    if isinstance(leaf, Tensor):
        return is_plain(leaf) and _internals.wrapped_tensor(leaf) is None
    return isinstance(with_dtype_spelled_out(leaf), _STATELESS)


def invocation_of(
    operator: Operator, args: Any, kwargs: dict[str, Any], keep: Callable[[Tensor], Tensor]
) -> Invocation | None:
    """With `keep` of each tensor. None if an argument cannot be copied."""
    if not all(map(_can_copy, leaves((args, kwargs)))):
        return None

    def kept(leaf: Any) -> Any:
        if isinstance(leaf, torch.device):
            return Device(is_host=leaf.type == "cpu")
        return Argument(keep(leaf), leaf.requires_grad) if isinstance(leaf, Tensor) else leaf

    call = Invocation(operator, *mapped((tuple(args), kwargs), kept))
    firsts: dict[int, int] = {}
    for at, tensor in enumerate(tensors_in((args, kwargs))):
        if (first := firsts.setdefault(id(tensor), at)) != at:
            call.twins[at] = first
    return call


def device_of(tensors: list[Tensor]) -> torch.device:
    """Where a call on these runs."""
    return next((one.device for one in tensors if one.device.type != "cpu"), torch.device("cpu"))
