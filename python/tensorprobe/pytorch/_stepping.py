"""Finds the steps of a PyTorch program that does not mark them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook
from torch.utils.data import get_worker_info

from tensorprobe._capture.base import RecordingCapture
from tensorprobe._capture.steps import ModelSteps
from tensorprobe._debugger import Start
from tensorprobe._patches import Patches
from tensorprobe.pytorch import _internals


class ModuleSteps(ModelSteps):
    def __init__(self, capture: RecordingCapture) -> None:
        super().__init__(capture, nn.Module)
        self._patches = Patches()
        self._after(Optimizer, "__init__", lambda optimizer: self._optimizers.add(optimizer))
        self._after(*_internals.ENGINE_ENTRY, self._on_backward)
        self._after(torch.amp.GradScaler, "update", self._on_scaler_update)
        self._update_hook = register_optimizer_step_post_hook(self._after_optimizer)

    def uninstall(self) -> None:
        self._patches.restore()
        self._update_hook.remove()
        super().uninstall()

    def _after(self, owner: object, name: str, then: Callable[[Any], object]) -> None:
        original = getattr(owner, name)

        @_internals.not_compiled
        def wrapper(first: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(first, *args, **kwargs)
            if not _internals.is_tracing():
                then(first)
            return result

        self._patches.set(owner, name, _internals.like(owner, name, wrapper))

    @_internals.not_compiled
    def _after_optimizer(self, optimizer: Optimizer, *_arguments: object) -> None:
        if not _internals.is_tracing():
            self._on_update(optimizer)

    def _is_aside(self) -> bool:
        is_backward = _internals.backward_pass_id() != _internals.NO_BACKWARD_PASS
        return is_backward or get_worker_info() is not None

    def _is_grad_enabled(self) -> bool:
        return torch.is_grad_enabled()

    def _parameters_of(self, model: nn.Module) -> Iterable[object]:
        return model.parameters()

    def _updated_by(self, optimizer: Optimizer) -> Iterable[object]:
        return (parameter for group in optimizer.param_groups for parameter in group["params"])

    def _read_versions(self) -> int:
        groups = (group for optimizer in self._optimizers for group in optimizer.param_groups)
        with _internals.torch_function_disabled():
            return sum(
                _internals.version(last) for group in groups for last in group["params"][-1:]
            )


class LoaderSteps:
    """For `enable_dataloader`: a step lasts from one batch of a DataLoader to the next."""

    _has_begun: bool

    def __init__(self, capture: RecordingCapture) -> None:
        self._patches = Patches()
        self.forget()
        place = _internals.loader_fetch()
        fetch = getattr(*place)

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

        self._patches.set(*place, fetch_and_step)

    def forget(self) -> None:
        self._has_begun = False

    def uninstall(self) -> None:
        self._patches.restore()
