"""Knows the path of each module, parameter and buffer of the models under watch."""

from __future__ import annotations

import sys
import weakref
from types import FrameType

from torch import Tensor, nn

from tensorprobe._core import Kind
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._parameter_gradients import ParameterGradients
from tensorprobe.pytorch._session import Session, qualified_name


class Models:
    """All of it is kept here, by identity, and only for a step: nothing is put on the modules."""

    def __init__(self, session: Session, parameter_gradients: ParameterGradients) -> None:
        self._session = session
        self._recorder = session.recorder
        self._parameter_gradients = parameter_gradients
        self._known: dict[int, tuple[str, bool]] = {}  # The path, and whether it is a root.
        self._parameter_names: dict[int, str] = {}
        self._were_given = False
        self._singled_out: list[nn.Module] = []
        self._owners: dict[int, tuple[weakref.ref[nn.Module], weakref.ref[nn.Module]]] = {}

    def give(self, models: dict[str, nn.Module]) -> None:
        self._were_given = bool(models)
        for path, model in models.items():
            if id(model) not in self._known:
                self._adopt(model, path)

    def meet(self, module: nn.Module) -> None:
        """An outermost module is being called. If no models were given, it is part of one."""
        if self._were_given or id(module) in self._known or self._recorder.scope is not None:
            return
        if not any(module is other for other in self._singled_out):
            model = self.owner_of(module)
            self._adopt(model, type(model).__name__ if self._known else "")

    def owner_of(self, module: nn.Module) -> nn.Module:
        """The module itself, or the one around it whose method is calling it, as `generate` is."""
        own, owner = (ref() for ref in self._owners.get(id(module), (lambda: None,) * 2))
        if own is not module or owner is None:
            owner = _calling_owner(module)
            key, owners = id(module), self._owners
            owners[key] = weakref.ref(module, lambda _: owners.pop(key, None)), weakref.ref(owner)
        return owner

    def name_of(self, parameter: Tensor) -> str | None:
        return self._parameter_names.get(id(parameter))

    def single_out(self, module: nn.Module, name: str) -> None:
        recorder = self._recorder
        if not recorder.is_on or (recorder.records_modules and id(module) in self._known):
            return
        self._singled_out.append(module)
        recorder.calls_paused = True
        self._add(module, name, is_root=False, is_forced=True)
        self._session.guarded(self._parameter_gradients.follow, module, name, is_forced=True)

    def end_singling_out(self) -> None:
        self._recorder.calls_paused = False
        while self._singled_out:
            module = self._singled_out.pop()
            if id(module) in self._known:
                self._add(module, *self._known[id(module)])
            else:
                self._recorder.remove_module(module)

    def forget(self) -> None:
        self.end_singling_out()
        self._known.clear()
        self._parameter_names.clear()

    def _add(self, module: nn.Module, path: str, is_root: bool, is_forced: bool = False) -> None:
        kind = type(module)
        self._recorder.add_module(
            module, path, kind.__name__, qualified_name(kind), is_root, is_forced
        )

    def _adopt(self, model: nn.Module, root_path: str) -> None:
        recorder = self._recorder
        records_modules = recorder.records_modules
        buffers: dict[str, Tensor] = {}
        for path, module in model.named_modules(prefix=root_path):
            if id(module) in self._known:
                continue
            self._known[id(module)] = (path, module is model)
            self._add(module, path, module is model)
            prefix = f"{path}." if path else ""
            if parameters := _internals.own_parameters(module):
                for name, parameter in parameters.items():
                    self._name(parameter, prefix + name)
                if records_modules:
                    self._parameter_gradients.follow(module, path)
            for name, buffer in _internals.own_buffers(module).items():
                if self._name(buffer, prefix + name):
                    buffers[prefix + name] = buffer
        if buffers:
            kind = type(model)
            call = recorder.begin(Kind.BUFFERS, kind.__name__, qualified_name(kind), root_path)
            recorder.add_inputs(call, (), buffers)
            recorder.finish(call)

    def _name(self, tensor: Tensor, name: str) -> bool:
        """A tensor that two modules share keeps its first name."""
        is_new = id(tensor) not in self._parameter_names
        if is_new:
            self._parameter_names[id(tensor)] = name
            self._recorder.name_tensor(tensor, name)
        return is_new


def _calling_owner(module: nn.Module) -> nn.Module:
    owner = module
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if code.co_argcount and code.co_varnames[0] == "self" and code.co_name != "__init__":
            caller = frame.f_locals.get("self")
            if isinstance(caller, nn.Module) and any(part is owner for part in caller.modules()):
                owner = caller
        frame = frame.f_back
    return owner


def models_by_path(model: object) -> dict[str, nn.Module]:
    """The `model` argument of `start`. In a list, each model's path is its index."""
    if model is None:
        return {}
    if isinstance(model, nn.Module):
        return {"": model}
    if isinstance(model, list | tuple) and all(isinstance(item, nn.Module) for item in model):
        return {str(index): item for index, item in enumerate(model)}
    raise TypeError(
        f"model must be a torch.nn.Module or a list of them, not {type(model).__name__}"
    )
