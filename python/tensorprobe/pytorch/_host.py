"""This process's place in its job, and tensors as memory on its host."""

from __future__ import annotations

import os

import torch.distributed as dist
from torch import Tensor

from tensorprobe.pytorch import _internals, _tensors


def place_in_job() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return int(rank) if rank.isdecimal() else 0, int(size) if size.isdecimal() else 1


def on_host(tensor: object) -> Tensor:
    """A dense host tensor with the same values. It waits for the device."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"it holds a {type(tensor).__name__} where a tensor should be")
    with _internals.torch_function_disabled():
        unwrapped = _tensors.unwrap(tensor)
        if unwrapped.values is None:
            raise ValueError(f"the tensor has no values ({unwrapped.unread})")
        with _internals.own_operations():
            return unwrapped.values.detach().cpu()


def view_of(tensor: Tensor) -> tuple[int, str, tuple[int, ...], tuple[int, ...]]:
    """The memory of a dense host tensor, which must outlive the use of the result."""
    with _internals.torch_function_disabled():
        return _internals.data_ptr(tensor), str(tensor.dtype), tuple(tensor.shape), tensor.stride()
