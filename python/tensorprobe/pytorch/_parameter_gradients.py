"""Records the gradients of each module's own parameters, once for every backward pass."""

from __future__ import annotations

from functools import partial

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from tensorprobe._core import Call, Kind
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._session import Session


class _Owner:
    def __init__(self, class_name: str, path: str, count: int, is_forced: bool) -> None:
        self.class_name, self.path, self.count = class_name, path, count
        self.is_forced = is_forced
        self.hooked: set[str] = set()  # Those whose gradient has come through their own hook.
        self.record: Call | None = None
        self.arrived: set[str] = set()


class ParameterGradients:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._recorder = session.recorder
        self._handles: list[RemovableHandle] = []
        self._open: list[_Owner] = []
        self._followed: set[tuple[int, str]] = set()

    def follow(self, module: nn.Module, path: str, is_forced: bool = False) -> None:
        if (id(module), path) in self._followed:
            return
        self._followed.add((id(module), path))
        trained = {
            name: parameter
            for name, parameter in _internals.own_parameters(module).items()
            if parameter.requires_grad and not nn.parameter.is_lazy(parameter)
        }
        owner = _Owner(type(module).__name__, path, len(trained), is_forced)
        for name, parameter in trained.items():
            self._handles.append(parameter.register_hook(partial(self._on_gradient, owner, name)))
            if type(parameter) is not nn.Parameter:
                # FSDP2 differentiates a stand-in, and calls only this hook, with the reduced shard.
                hook = partial(self._on_accumulated, owner, name)
                self._handles.append(parameter.register_post_accumulate_grad_hook(hook))

    def flush(self) -> None:
        for owner in list(self._open):
            self._close(owner)

    def forget(self) -> None:
        self._open.clear()
        self._followed.clear()
        while self._handles:
            self._handles.pop().remove()

    @_internals.not_compiled
    def _on_gradient(self, owner: _Owner, name: str, gradient: Tensor | None) -> None:
        if gradient is not None and not _internals.is_tracing():
            owner.hooked.add(name)
            self._session.guarded(self._add, owner, name, gradient)

    @_internals.not_compiled
    def _on_accumulated(self, owner: _Owner, name: str, parameter: Tensor) -> None:
        if name not in owner.hooked and not _internals.is_tracing():
            self._session.guarded(lambda: self._add(owner, name, parameter.grad))

    def _add(self, owner: _Owner, name: str, gradient: Tensor | None) -> None:
        if name in owner.arrived:
            self._close(owner)
        if owner.record is None:
            owner.record = self._recorder.begin(
                Kind.PARAMETER_GRADIENTS, owner.class_name, "", owner.path, owner.is_forced
            )
            self._open.append(owner)
            # Some of the module's parameters may get no gradient in this pass.
            if owner.count > 1 and _internals.backward_pass_id() != _internals.NO_BACKWARD_PASS:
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
