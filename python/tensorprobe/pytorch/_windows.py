"""The arithmetic on gradients that bindings/capture/gradients.cpp cannot do itself."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from tensorprobe.pytorch import _internals


class Window(NamedTuple):
    """Where a view lies in its base. After a change in place, gradients flow through the base."""

    base_strides: tuple[int, ...]
    shape: torch.Size
    strides: tuple[int, ...]
    offset: int

    def cut(self, gradient: Tensor) -> Tensor:
        if gradient.stride() != self.base_strides:
            gradient = gradient.new_empty_strided(gradient.shape, self.base_strides).copy_(gradient)
        return gradient.as_strided(
            self.shape, self.strides, gradient.storage_offset() + self.offset
        )


def window_of(view: Tensor, may_be_part: bool) -> Window | None:
    """None unless the view can be described as a window on its base."""
    base = _internals.view_base(view)
    if type(base) is not Tensor or base.grad_fn is None or base.dtype != view.dtype:
        return None
    if base.layout is not torch.strided or base.is_nested or view.is_nested:
        return None
    if not may_be_part and base.numel() != view.numel():
        return None
    offset = view.storage_offset() - base.storage_offset()
    return Window(base.stride(), view.shape, view.stride(), int(offset))


def shaped(gradient: Tensor, how: Window | torch.dtype) -> Tensor:
    with _internals.own_operations():
        return how.cut(gradient) if isinstance(how, Window) else gradient.to(how)


def added(total: Tensor | None, gradient: Tensor) -> Tensor:
    with _internals.own_operations():
        if total is None:
            return gradient.clone()
        return gradient + total if total.is_sparse else total + gradient
