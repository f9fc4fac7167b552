"""Copies tensors with their strides, on which a kernel's choice of path may depend."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

_ALIGNMENT = 64
_SPARE_ELEMENTS = 1 << 24


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def is_plain(tensor: Tensor) -> bool:
    """Whether it is a dense tensor with values, and of no subclass."""
    is_dense = tensor.layout is torch.strided and not tensor.is_nested and not tensor.is_quantized
    return type(tensor) in (Tensor, torch.nn.Parameter) and is_dense and not tensor.is_meta


def axes_in_memory(tensor: Tensor) -> list[int]:
    """The outermost first."""
    strides = tensor.stride()
    return sorted(range(tensor.dim()), key=lambda axis: -strides[axis])


def laid_out(
    values: Tensor, strides: Sequence[int], device: torch.device, offset: int = 0
) -> Tensor:
    """A copy with these strides, unless they would take far more memory than the values."""
    extent = 1 + sum((size - 1) * step for size, step in zip(values.shape, strides, strict=True))
    fits = min(strides, default=0) >= 0 and extent <= 16 * values.numel() + _SPARE_ELEMENTS
    if values.numel() == 0 or not fits:
        return values.to(device, copy=True)
    memory = torch.empty(offset + extent, dtype=values.dtype, device=device)
    # A kernel that ignores the strides reads the gaps, and should do so alike each time.
    memory.view(torch.uint8).zero_()
    copy = memory.as_strided(values.shape, strides, offset)
    once = tuple(slice(1 if step == 0 else None) for step in strides)
    copy[once].copy_(values[once])
    return copy.detach()


def copy_of(tensor: Tensor, device: torch.device | None = None) -> Tensor:
    offset = int(tensor.storage_offset()) % _ALIGNMENT
    return laid_out(tensor.detach(), tensor.stride(), device or tensor.device, offset)


def writable(leaf: Tensor) -> Tensor:
    """What may be changed in place, as a leaf that wants a gradient may not."""
    if not leaf.requires_grad or 0 in leaf.stride():
        return leaf
    like = torch.empty_strided(leaf.shape, leaf.stride(), dtype=leaf.dtype, device=leaf.device)
    return like.copy_(leaf)
