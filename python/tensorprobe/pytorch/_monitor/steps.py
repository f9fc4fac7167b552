"""Finds the moments before and after the optimizer's step."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from tensorprobe._monitor.steps import Listener, Steps
from tensorprobe._patches import Patches
from tensorprobe.pytorch import _internals

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def stepping_optimizers(given: object) -> list[Any]:
    """Accelerate's and Lightning's wrappers may be called without stepping what they wrap."""
    found = []
    for optimizer in given if isinstance(given, list | tuple) else [given] * (given is not None):
        while isinstance(optimizer, Optimizer) and hasattr(optimizer, "optimizer"):
            optimizer = optimizer.optimizer
        if not callable(getattr(optimizer, "step", None)):
            raise TypeError(f"optimizer must have a step method, and {optimizer!r} has none")
        found.append(optimizer)
    return found


class TorchSteps(Steps):
    def __init__(self, listener: Listener) -> None:
        super().__init__(listener)
        self._removers: list[Callable[[], None]] = []
        self._patches = Patches()

    def follow(self, optimizers: list[Any]) -> None:
        if optimizers and not self._optimizers:
            self._follow_scalers()
        super().follow(optimizers)
        for optimizer in optimizers:
            if not isinstance(optimizer, Optimizer):
                self._wrap(optimizer)
                continue
            # Otherwise a compiled step would leave the hooks out of all runs but its first.
            before, after = map(torch.compiler.disable, (self._on_step, self._on_stepped))
            self._removers.append(optimizer.register_step_pre_hook(before).remove)
            self._removers.append(optimizer.register_step_post_hook(after).remove)

    def watch_others(self) -> None:
        self._removers.append(register_optimizer_step_pre_hook(self._on_any_step).remove)

    @_internals.not_compiled
    def _on_any_step(self, optimizer: Optimizer, _args: object, _kwargs: object) -> None:
        if not _internals.is_tracing():
            self._meet(optimizer)

    def remove(self) -> None:
        super().remove()
        self._patches.restore()
        while self._removers:
            self._removers.pop()()

    def _on_step(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Arguments | None:
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if not callable(closure):
            self._begin(optimizer)
            return None

        def closure_and_look(*own_args: Any, **own_kwargs: Any) -> Any:
            loss = closure(*own_args, **own_kwargs)  # The gradients exist only now.
            self._begin(optimizer)
            return loss

        if "closure" in kwargs:
            return args, {**kwargs, "closure": closure_and_look}
        return (args[0], closure_and_look, *args[2:]), kwargs

    def _on_stepped(self, optimizer: Optimizer, _args: object, _kwargs: object) -> None:
        # A subclass that calls its parent's step runs the hooks twice, one pair inside the other.
        if id(optimizer) in self._stepping:
            # A fused optimizer is stepped whatever the scaler has found.
            self._end(optimizer, _is_true(getattr(optimizer, "found_inf", False)))

    def _wrap(self, optimizer: Any) -> None:
        step = optimizer.step

        @functools.wraps(step)
        def step_and_look(*args: Any, **kwargs: Any) -> Any:
            self._begin(optimizer)
            result = step(*args, **kwargs)
            # Megatron returns whether it has stepped, and DeepSpeed keeps a flag.
            has_refused = isinstance(result, tuple) and bool(result) and result[0] is False
            self._end(optimizer, has_refused or getattr(optimizer, "overflow", False) is True)
            return result

        self._patches.set(optimizer, "step", step_and_look)

    def _follow_scalers(self) -> None:
        """On an overflow the optimizer is not called, and the step still counts."""
        step = torch.amp.GradScaler.step

        @functools.wraps(step)
        def step_or_skip(scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            updates = self._updates
            result = step(scaler, optimizer, *args, **kwargs)
            if updates == self._updates and self._follows(optimizer):
                self._begin(optimizer)
                self._end(optimizer, True)
            return result

        self._patches.set(torch.amp.GradScaler, "step", step_or_skip)


def _is_true(flag: object) -> bool:
    return flag is not None and bool(flag)
