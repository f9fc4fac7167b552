"""Finds the steps of a program that does not mark them."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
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
    """A step begins with a call of a model.

    In a program with an optimizer it ends with the update, so it holds all micro-batches. In any
    other it ends when a model is called a second time, or if the program calls `backward`, when one
    is called after that.
    """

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
        self._after(torch.amp.GradScaler, "update", self._on_update)
        self._update_hook = register_optimizer_step_post_hook(self._on_update)
        capture.watch_outermost(self._on_model)

    def forget(self) -> None:
        self._called: set[int] = set()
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

        self._patches.set(owner, name, _internals.like(original, wrapper))

    def _on_backward(self, _tensors: object) -> None:
        self._has_gradients = self._trains = True

    @_internals.not_compiled
    def _on_update(self, *_arguments: object) -> None:
        self._is_over = bool(self._called)

    def _on_model(self, model: object) -> None:
        if _internals.backward_pass_id() != _internals.NO_BACKWARD_PASS or get_worker_info():
            return
        with self._lock:
            if isinstance(model, nn.Module) and not self._is_model(model):
                return
            is_training = self._trains and torch.is_grad_enabled()
            is_again = self._has_gradients if is_training else id(model) in self._called
            if self._is_over or (is_again and not self._optimizers):
                self._capture.step()
                self.forget()
            if not self._called:
                self._capture.start(Start())
            self._called.add(id(model))

    def _is_model(self, module: nn.Module) -> bool:
        """Else it is a loss, a metric or a transform."""
        return next(self._capture.models.owner_of(module).parameters(), None) is not None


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
