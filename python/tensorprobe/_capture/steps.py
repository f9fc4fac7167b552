"""Finds the steps of a program that does not mark them."""

from __future__ import annotations

import sys
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable
from types import FrameType
from typing import Any, ClassVar

from tensorprobe import _core
from tensorprobe._capture.base import RecordingCapture
from tensorprobe._debugger import Start

_FRAMEWORKS = ("torch.", "mindspore.", "tensorprobe.")


class ModelSteps(ABC):
    """A step begins with a call of a model. docs/recording.md says when it is over.

    An adapter calls the `_on_` methods, and adds each new optimizer to `_optimizers`.
    """

    # A rank has one recording, so of a program's frameworks only the first to run a model gets it.
    _chosen: ClassVar[ModelSteps | None] = None

    def __init__(self, capture: RecordingCapture, module_type: type) -> None:
        self._capture = capture
        self._module_type = module_type
        self._lock = threading.RLock()
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._trains = self._has_lost = False
        self.forget()
        capture.watch_outermost(self._on_model)

    @abstractmethod
    def _is_aside(self) -> bool:
        """Whether this is a backward pass, or a process that only loads data."""

    @abstractmethod
    def _is_grad_enabled(self) -> bool: ...

    @abstractmethod
    def _parameters_of(self, model: Any) -> Iterable[object]: ...

    @abstractmethod
    def _updated_by(self, optimizer: Any) -> Iterable[object]: ...

    @abstractmethod
    def _read_versions(self) -> int:
        """A number that changes when an optimizer steps."""

    def _may_be_compiled(self, model: object) -> bool:
        return model is None

    def forget(self) -> None:
        self._versions = 0
        self._called: list[object] = []
        self._trained: dict[int, object] = {}
        self._updaters: list[object] = []
        self._has_gradients = self._is_over = False

    def uninstall(self) -> None:
        if ModelSteps._chosen is self:
            ModelSteps._chosen = None
        self._capture.watch_outermost(None)

    def _on_backward(self, _first: object) -> None:
        self._has_gradients = self._trains = True

    def _on_update(self, optimizer: object) -> None:
        if self._called:
            is_repeat = any(optimizer is other for other in self._updaters)
            self._updaters.append(optimizer)
            self._is_over |= is_repeat or not self._awaits_update()

    def _on_scaler_update(self, _scaler: object) -> None:
        """On an overflow the optimizer is skipped, and the runs must still count alike."""
        self._is_over = bool(self._called)

    def _awaits_update(self) -> bool:
        """Whether a model of this step has another optimizer, as a GAN's generator has."""
        others = [
            one for one in self._optimizers if all(one is not done for done in self._updaters)
        ]
        if not others:
            return False
        updated, awaited = (
            {id(parameter) for one in optimizers for parameter in self._updated_by(one)}
            for optimizers in (self._updaters, others)
        )
        owned = ({*map(id, self._parameters_of(model))} for model in self._trained.values())
        return any(own & awaited and not own & updated for own in owned)

    def _claim(self) -> bool:
        chosen = ModelSteps._chosen = ModelSteps._chosen or self
        if chosen is not self and not self._has_lost:
            self._has_lost = True
            first = chosen._module_type.__module__.partition(".")[0]
            _core.warn(
                f"this program runs models of two frameworks, and only those of the first, {first},"
                " are recorded; to record both, give each a PrecisionDebugger with a dump_path of "
                "its own, without tensorprobe run"
            )
        return chosen is self

    def _on_model(self, callee: object, is_alone: bool) -> None:
        """`is_alone` is false while another thread is inside a model."""
        if self._is_aside():
            return
        with self._lock:
            is_module = isinstance(callee, self._module_type)
            model = self._capture.models.owner_of(callee) if is_module else None
            if model is not None and next(iter(self._parameters_of(model)), None) is None:
                return  # A loss, a metric or a transform.
            if not self._claim():
                return
            # A part of a model, or a compiled helper, may well be called twice in one pass.
            key = id(callee) if model is callee else (id(callee), _call_site())
            is_again = key in (self._called if model is callee else self._called[:1])
            if self._trains and self._is_grad_enabled():
                is_again = self._has_gradients
            # No hook sees an optimizer that steps inside compiled code.
            if (
                self._may_be_compiled(model)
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
            if model is not None and self._is_grad_enabled():
                self._trained[id(model)] = model


def _call_site() -> object:
    """The place in the program that led here."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith(_FRAMEWORKS):
        frame = frame.f_back
    return frame and (frame.f_code, frame.f_lasti)
