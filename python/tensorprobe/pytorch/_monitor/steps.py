"""Finds the moments before and after the optimizer's step."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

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


class Listener(Protocol):
    def before_update(self, optimizer: Any) -> None: ...
    def after_update(self, optimizer: Any) -> None: ...
    def end_step(self, is_skipped: bool) -> None: ...
    def meet(self, optimizer: Optimizer, is_first: bool) -> None:
        """An optimizer that is not followed is about to step."""


class Steps:
    """With several optimizers, a step lasts until each has stepped, or one steps again."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._optimizers: list[Any] = []
        self._met: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._stepping: set[int] = set()
        self._stepped: set[int] = set()
        self._is_skipped = False
        self._updates = 0
        self._removers: list[Callable[[], None]] = []
        self._patches = Patches()

    def follow(self, optimizers: list[Any]) -> None:
        if optimizers and not self._optimizers:
            self._follow_scalers()
        self._optimizers += optimizers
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
        # One that steps within another's step is a part of that.
        if _internals.is_tracing() or self._stepping or optimizer in self._met:
            return
        self._met.add(optimizer)
        if all(optimizer is not own for own in self._optimizers):
            self._listener.meet(optimizer, not self._optimizers)

    def remove(self) -> None:
        self._optimizers, self._stepping, self._stepped = [], set(), set()
        self._met.clear()
        self._patches.restore()
        while self._removers:
            self._removers.pop()()

    def _begin(self, optimizer: Any) -> None:
        if id(optimizer) in self._stepped:
            self._finish()
        if id(optimizer) not in self._stepping:
            self._stepping.add(id(optimizer))
            self._listener.before_update(optimizer)

    def _end(self, optimizer: Any, is_skipped: bool) -> None:
        self._updates += 1
        self._is_skipped |= is_skipped
        self._stepping.discard(id(optimizer))
        self._stepped.add(id(optimizer))
        self._listener.after_update(optimizer)
        if len(self._stepped) == len(self._optimizers):
            self._finish()

    def _finish(self) -> None:
        is_skipped, self._is_skipped, self._stepped = self._is_skipped, False, set()
        self._listener.end_step(is_skipped)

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
            if updates == self._updates and any(optimizer is own for own in self._optimizers):
                self._begin(optimizer)
                self._end(optimizer, True)
            return result

        self._patches.set(torch.amp.GradScaler, "step", step_or_skip)


def _is_true(flag: object) -> bool:
    return flag is not None and bool(flag)
