"""Finds the steps of a program that does not mark them."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook
from torch.utils.data import get_worker_info

from tensorprobe._debugger import Start
from tensorprobe._patches import Patches
from tensorprobe.pytorch import _internals

if TYPE_CHECKING:
    from tensorprobe.pytorch._capture import TorchCapture


class ModelSteps:
    """A step begins with a call of a model. docs/recording.md says when it is over."""

    def __init__(self, capture: TorchCapture) -> None:
        self._capture = capture
        self._patches = Patches()
        self._lock = threading.RLock()
        self._optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._trains = False
        self.forget()

        self._after(Optimizer, "__init__", lambda optimizer: self._optimizers.add(optimizer))
        self._after(*_internals.ENGINE_ENTRY, self._on_backward)
        # On an overflow the optimizer is skipped, and the runs must still count alike.
        self._after(torch.amp.GradScaler, "update", self._on_scaler_update)
        self._update_hook = register_optimizer_step_post_hook(self._on_update)
        capture.watch_outermost(self._on_model)

    def forget(self) -> None:
        self._versions = 0
        self._called: list[object] = []
        self._trained: dict[int, nn.Module] = {}
        self._updaters: list[Optimizer] = []
        self._has_gradients = self._is_over = False

    def uninstall(self) -> None:
        self._patches.restore()
        self._update_hook.remove()
        self._capture.watch_outermost(None)

    def _after(self, owner: object, name: str, then: Callable[[Any], object]) -> None:
        original = getattr(owner, name)

        @_internals.not_compiled
        def wrapper(first: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(first, *args, **kwargs)
            if not _internals.is_tracing():
                then(first)
            return result

        self._patches.set(owner, name, _internals.like(owner, name, wrapper))

    def _on_backward(self, _tensors: object) -> None:
        self._has_gradients = self._trains = True

    @_internals.not_compiled
    def _on_update(self, optimizer: Optimizer, *_arguments: object) -> None:
        if self._called and not _internals.is_tracing():
            is_repeat = any(optimizer is other for other in self._updaters)
            self._updaters.append(optimizer)
            self._is_over |= is_repeat or not self._awaits_update()

    def _on_scaler_update(self, _scaler: object) -> None:
        self._is_over = bool(self._called)

    def _awaits_update(self) -> bool:
        """Whether a model of this step has another optimizer, as a GAN's generator has."""
        others = [
            one for one in self._optimizers if all(one is not done for done in self._updaters)
        ]
        if not others:
            return False
        updated, awaited = _parameters_of(self._updaters), _parameters_of(others)
        owned = ({id(own) for own in model.parameters()} for model in self._trained.values())
        return any(own & awaited and not own & updated for own in owned)

    def _read_versions(self) -> int:
        groups = (group for optimizer in self._optimizers for group in optimizer.param_groups)
        with _internals.torch_function_disabled():
            return sum(
                _internals.version(last) for group in groups for last in group["params"][-1:]
            )

    def _on_model(self, callee: object, is_alone: bool) -> None:
        """`is_alone` is false while another thread is inside a model."""
        if _internals.backward_pass_id() != _internals.NO_BACKWARD_PASS or get_worker_info():
            return
        with self._lock:
            model = self._capture.models.owner_of(callee) if isinstance(callee, nn.Module) else None
            if model is not None and next(model.parameters(), None) is None:
                return  # A loss, a metric or a transform.
            # A part of a model, or a compiled helper, may well be called twice in one pass.
            key = id(callee) if model is callee else (id(callee), _call_site())
            is_again = key in (self._called if model is callee else self._called[:1])
            if self._trains and torch.is_grad_enabled():
                is_again = self._has_gradients
            # No hook sees an optimizer that steps inside compiled code.
            if (
                model is None
                and key in self._called[:1]
                and self._versions != self._read_versions()
            ):
                self._is_over = True
            if is_alone and (self._is_over or (is_again and not self._optimizers)):
                self._capture.step()
                self.forget()
            if not self._called:
                self._versions = self._read_versions()
                self._capture.start(Start())
            if key not in self._called:
                self._called.append(key)
            if model is not None and torch.is_grad_enabled():
                self._trained[id(model)] = model


def _parameters_of(optimizers: list[Optimizer]) -> set[int]:
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    return {id(parameter) for group in groups for parameter in group["params"]}


def _call_site() -> object:
    """The place in the program that led here."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith(("torch.", "tensorprobe.")):
        frame = frame.f_back
    return frame and (frame.f_code, frame.f_lasti)


class LoaderSteps:
    """For `enable_dataloader`: a step lasts from one batch of a DataLoader to the next."""

    _has_begun: bool

    def __init__(self, capture: TorchCapture) -> None:
        self._patches = Patches()
        self.forget()
        fetch = getattr(*_internals.LOADER_FETCH)

        def fetch_and_step(iterator: Any) -> Any:
            if get_worker_info():
                return fetch(iterator)
            capture.stop()
            batch = fetch(iterator)
            if self._has_begun:
                capture.step()
            self._has_begun = True
            capture.start(Start())
            return batch

        self._patches.set(*_internals.LOADER_FETCH, fetch_and_step)

    def forget(self) -> None:
        self._has_begun = False

    def uninstall(self) -> None:
        self._patches.restore()
