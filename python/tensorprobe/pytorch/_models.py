"""Knows the path of each module, parameter and buffer of the models under watch."""

from __future__ import annotations

from itertools import chain

from torch import Tensor, nn

from tensorprobe._core import Kind
from tensorprobe.pytorch._parameter_gradients import ParameterGradients
from tensorprobe.pytorch._session import Session, qualified_name


class Models:
    """All of it is kept here, by identity, and only for a step: nothing is put on the modules."""

    def __init__(self, session: Session, parameter_gradients: ParameterGradients) -> None:
        self._session = session
        self._parameter_gradients = parameter_gradients
        self._paths: dict[int, tuple[nn.Module, str]] = {}
        self._roots: set[int] = set()
        self._parameter_names: dict[int, str] = {}
        self._were_given = False

    def give(self, models: dict[str, nn.Module]) -> None:
        self._were_given = bool(models)
        for path, model in models.items():
            if id(model) not in self._paths:
                self._adopt(model, path)

    def path_of(self, module: nn.Module) -> str | None:
        """None for a module outside the models. If none were given, it may become one."""
        if id(module) not in self._paths:
            if self._were_given or self._session.thread.scope is not None:
                return None
            self._session.guarded(self._adopt, module, type(module).__name__ if self._roots else "")
        return self._paths.get(id(module), (module, None))[1]

    def is_root(self, module: nn.Module) -> bool:
        return id(module) in self._roots

    def name_of(self, parameter: Tensor) -> str | None:
        return self._parameter_names.get(id(parameter))

    def forget(self) -> None:
        self._paths.clear()
        self._roots.clear()
        self._parameter_names.clear()
        self._session.recorder.forget_names()

    def _adopt(self, model: nn.Module, root_path: str) -> None:
        recorder = self._session.recorder
        self._roots.add(id(model))
        for path, module in model.named_modules(prefix=root_path):
            if id(module) not in self._paths:
                self._paths[id(module)] = (module, path)
                if recorder.records_modules:
                    self._parameter_gradients.follow(module, path)
        buffers = dict(model.named_buffers(prefix=root_path))
        for name, tensor in chain(model.named_parameters(prefix=root_path), buffers.items()):
            self._parameter_names.setdefault(id(tensor), name)
            recorder.name_tensor(tensor, name)
        if buffers:
            kind = type(model)
            call = self._session.begin(Kind.BUFFERS, kind.__name__, qualified_name(kind), root_path)
            recorder.add_inputs(call, (), buffers)
            recorder.finish(call)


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
