"""This process's place in its job, its numerical switches, and tensors as memory on its host."""

from __future__ import annotations

import os
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tensorprobe.pytorch import _internals, _tensors

View = tuple[int, str, tuple[int, ...], tuple[int, ...]]  # Address, dtype, shape and strides.


def place_in_job() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return int(rank) if rank.isdecimal() else 0, int(size) if size.isdecimal() else 1


def accelerator_type() -> str | None:
    """Such as "cuda". The machine need not have one."""
    try:
        accelerator = torch.accelerator.current_accelerator()
    except RuntimeError:  # PyTorch 2.6 raises where later versions give None.
        return None
    return accelerator.type if accelerator else None


def on_host(tensor: object) -> Tensor:
    """A dense host tensor with the same values. It waits for the device."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"it holds a {type(tensor).__name__} where a tensor should be")
    with _internals.torch_function_disabled():
        unwrapped = _tensors.unwrap(tensor)
        if unwrapped.values is None:
            raise ValueError(f"the tensor has no values ({unwrapped.unread})")
        with _internals.own_operations():
            values: Tensor = unwrapped.values.detach().cpu()
    return values


def view_of(tensor: Tensor) -> View:
    """The memory of a dense host tensor, which must outlive the use of the result."""
    with _internals.torch_function_disabled():
        return _internals.data_ptr(tensor), str(tensor.dtype), tuple(tensor.shape), tensor.stride()


def numerical_settings() -> dict[str, object]:
    backends: Any = torch.backends
    if hasattr(backends, "fp32_precision"):
        # Once these have been set, reading the older switches raises.
        matmul, convolution = backends.cuda.matmul, backends.cudnn.conv
        tf32 = [switch.fp32_precision == "tf32" for switch in (matmul, convolution)]
    else:
        tf32 = [backends.cuda.matmul.allow_tf32, backends.cudnn.allow_tf32]
    return {
        "cuda_tf32_matmul": tf32[0],
        "cuda_tf32_convolution": tf32[1],
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "default_dtype": str(torch.get_default_dtype()),
    }
