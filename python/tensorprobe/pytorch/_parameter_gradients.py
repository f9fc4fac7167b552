"""Records the gradients of each module's own parameters, once for every backward pass."""

from __future__ import annotations

from functools import partial

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from tensorprobe._core import Call, Kind
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._session import Session


class _Owner:
    def __init__(self, class_name: str, path: str, count: int) -> None:
        self.class_name, self.path, self.count = class_name, path, count
        self.record: Call | None = None
        self.arrived: set[str] = set()


class ParameterGradients:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._recorder = session.recorder
        self._handles: list[RemovableHandle] = []
        self._open: list[_Owner] = []

    def follow(self, module: nn.Module, path: str) -> None:
        trained = {
            name: parameter
            for name, parameter in _internals.own_parameters(module).items()
            if parameter.requires_grad and not nn.parameter.is_lazy(parameter)
        }
        owner = _Owner(type(module).__name__, path, len(trained))
        for name, parameter in trained.items():
            self._handles.append(parameter.register_hook(partial(self._on_gradient, owner, name)))

    def flush(self) -> None:
        for owner in list(self._open):
            self._close(owner)

    def forget(self) -> None:
        self._open.clear()
        while self._handles:
            self._handles.pop().remove()

    @_internals.not_compiled
    def _on_gradient(self, owner: _Owner, name: str, gradient: Tensor | None) -> None:
        if gradient is not None and not _internals.is_tracing():
            self._session.guarded(self._add, owner, name, gradient)

    def _add(self, owner: _Owner, name: str, gradient: Tensor) -> None:
        if name in owner.arrived:
            self._close(owner)
        if owner.record is None:
            owner.record = self._recorder.begin(
                Kind.PARAMETER_GRADIENTS, owner.class_name, "", owner.path, None, "", False, True
            )
            self._open.append(owner)
            # Some of the module's parameters may get no gradient in this pass.
            _internals.after_backward_pass(partial(self._close, owner))
        owner.arrived.add(name)
        self._recorder.add_parameter_gradient(owner.record, name, gradient)
        if len(owner.arrived) == owner.count:
            self._close(owner)

    def _close(self, owner: _Owner) -> None:
        if owner.record is not None and owner in self._open:
            self._recorder.finish(owner.record)
            self._open.remove(owner)
        owner.record = None
        owner.arrived.clear()
