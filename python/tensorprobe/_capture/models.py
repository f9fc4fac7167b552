"""Tells the recorder which modules are models."""

from __future__ import annotations

import sys
import weakref
from types import FrameType
from typing import Any

from tensorprobe._capture.session import Framework, Session


class Models:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._recorder = session.recorder
        self._were_given = False
        # By id, since a module may define equality.
        self._owners: dict[int, tuple[weakref.ref[Any], weakref.ref[Any]]] = {}

    def give(self, models: dict[str, Any]) -> None:
        self._were_given = bool(models)
        for path, model in models.items():
            self._recorder.adopt(model, path)

    def meet(self, module: Any) -> None:
        """An outermost module is being called. If no models were given, it is part of one."""
        recorder = self._recorder
        if not self._were_given and recorder.scope is None and not recorder.knows(module):
            model = self.owner_of(module)
            recorder.adopt(model, type(model).__name__ if recorder.has_models else "")

    def owner_of(self, module: Any) -> Any:
        """The module itself, or the one around it whose method is calling it, as `generate` is."""
        key, owners = id(module), self._owners
        owner = owners[key][1]() if key in owners else None
        if owner is None:
            owner = _calling_owner(module, self._session.framework)
            owners[key] = weakref.ref(module, lambda _: owners.pop(key, None)), weakref.ref(owner)
        return owner

    def single_out(self, module: Any, name: str) -> None:
        recorder = self._recorder
        if recorder.is_on and not (recorder.records_modules and recorder.knows(module)):
            self._session.guarded(recorder.single_out, module, name)

    def end_singling_out(self) -> None:
        self._recorder.end_singling_out()


def _calling_owner(module: Any, framework: Framework) -> Any:
    owner = module
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if code.co_argcount and code.co_varnames[0] == "self" and code.co_name != "__init__":
            caller = frame.f_locals.get("self")
            if framework.may_be_model(caller) and any(
                part is owner for part in framework.descendants(caller)
            ):
                owner = caller
        frame = frame.f_back
    return owner


def models_by_path(model: object, framework: Framework) -> dict[str, Any]:
    """The `model` argument of `start`. In a list, each model's path is its index."""
    if model is None:
        return {}
    if isinstance(model, framework.module_type):
        return {"": model}
    if isinstance(model, list | tuple) and all(
        isinstance(item, framework.module_type) for item in model
    ):
        return {str(index): item for index, item in enumerate(model)}
    raise TypeError(
        f"model must be a {framework.module_name} or a list of them, not {type(model).__name__}"
    )
