"""Catches the gradients that the job's backward pass brings to a call's results."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._replay.invocation import HOST
from tensorprobe.pytorch._replay.layout import copy_of, is_plain


class Upstream:
    """`take` gets them, on the host, at the end of the first pass that brings any.

    Only the hooks hold this, so it goes with the graph.
    """

    def __init__(
        self, results: dict[str, Tensor], take: Callable[[dict[str, Tensor]], None]
    ) -> None:
        self._take: Callable[[dict[str, Tensor]], None] | None = take
        self._gradients: dict[str, Tensor] = {}
        self._handles: list[RemovableHandle] = []
        self._paths = list(results)
        for path, result in results.items():
            self._hook(result, path, lambda gradient: gradient)
            # When a view is changed in place, its own node is cut out of the graph.
            base = _internals.view_base(result)
            if base is not None and base.grad_fn is not None and base.dtype == result.dtype:
                self._hook(base, path, _viewer(base, result))

    def _hook(self, tensor: Tensor, path: str, view: Callable[[Tensor], Tensor]) -> None:
        self._handles.append(tensor.register_hook(functools.partial(self._arrive, path, view)))

    def _arrive(self, path: str, view: Callable[[Tensor], Tensor], gradient: Tensor | None) -> None:
        if gradient is None or path in self._gradients or _internals.wrapped_tensor(gradient):
            return
        if not self._gradients:
            _internals.after_backward_pass(self._finish)
        with _internals.own_operations():
            own = copy_of(gradient, HOST) if is_plain(gradient) else gradient.detach().to_dense()
            self._gradients[path] = view(own.to(HOST))

    def _finish(self) -> None:
        take, gradients = self._take, self._gradients
        self.release()
        if take is not None:
            take({path: gradients[path] for path in self._paths if path in gradients})

    def release(self) -> None:
        self._take, self._gradients = None, {}
        while self._handles:
            self._handles.pop().remove()


def _viewer(base: Tensor, view: Tensor) -> Callable[[Tensor], Tensor]:
    shape, strides = base.shape, base.stride()
    place = (view.shape, view.stride(), view.storage_offset() - base.storage_offset())

    def view_of_gradient(gradient: Tensor) -> Tensor:
        whole = torch.empty_strided(shape, strides, dtype=gradient.dtype).zero_()
        once = tuple(slice(1 if step == 0 else None) for step in strides)
        whole[once].copy_(gradient[once])
        return whole.as_strided(*place).contiguous()

    return view_of_gradient
