"""Keeps `ctx.input_grad_buffers` from raising because of our hook on the Function's node.

Each of its entries may be None at any time, so a backward that asks for it has a way without.
"""

from __future__ import annotations

import functools
from typing import Any

from torch.autograd.function import FunctionCtx

from tensorprobe._warn_once import WarnOnce

_warn = WarnOnce()


@functools.cache
def allow_hooks() -> None:
    """It stays, as our hooks stay on their nodes."""
    original = getattr(FunctionCtx, "input_grad_buffers", None)
    if original is None:
        return

    def buffers_or_none(context: Any) -> Any:
        try:
            return original.__get__(context)
        except RuntimeError as error:
            if "hook" not in str(error):
                raise
        _warn(
            f"{context.name()} gets no input_grad_buffers while it is watched, "
            "so its gradients may differ in their last bits"
        )
        return (None,) * len(context.needs_input_grad)

    FunctionCtx.input_grad_buffers = property(buffers_or_none)  # type: ignore[attr-defined]
