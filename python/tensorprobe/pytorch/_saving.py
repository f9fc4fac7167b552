"""Records the values that a program passes to `save`, and their gradients."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torch import Tensor
from torch.utils.hooks import RemovableHandle

from tensorprobe._core import Call, Kind
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._session import Session

Place = list[tuple[int, str]]  # An index and a key for each level of nesting.
_DEEPEST = 30


class Saving:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._recorder = session.recorder
        self._handles: list[RemovableHandle] = []

    def save(self, variable: object, name: str, with_gradient: bool) -> None:
        recorder = self._recorder
        call = recorder.begin(Kind.SAVED, name)
        recorder.set_saved(call, variable, [])
        recorder.finish(call)
        trained = [
            (place, leaf)
            for place, leaf in _leaves(variable, [])
            if isinstance(leaf, Tensor) and leaf.requires_grad
        ]
        if not (with_gradient and trained and call.wants_gradient):
            return
        gradients = recorder.begin_gradient(call, 0, 1)
        recorder.set_saved(gradients, _blank(variable), [])
        recorder.draft(gradients)
        for place, tensor in trained:
            self._handles.append(tensor.register_hook(partial(self._on_gradient, gradients, place)))

    def forget(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    @_internals.not_compiled
    def _on_gradient(self, call: Call, place: Place, gradient: Tensor | None) -> None:
        if not _internals.is_tracing():
            self._session.guarded(self._recorder.set_saved, call, gradient, place)
            self._recorder.draft(call)


def why_unsavable(variable: object) -> str | None:
    for _, leaf in _leaves(variable, []):
        if not (leaf is None or isinstance(leaf, Tensor | int | float | str)):
            return (
                "it is nested too deeply"
                if _members(leaf)
                else f"{type(leaf).__name__} is not a tensor, a number or a string"
            )
    return None


def _members(value: object) -> list[tuple[object, object]] | None:
    if isinstance(value, dict):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, list | tuple) else None


def _leaves(value: object, place: Place) -> Iterator[tuple[Place, object]]:
    members = _members(value)
    if members is None or len(place) == _DEEPEST:
        yield place, value
        return
    for index, (key, member) in enumerate(members):
        yield from _leaves(member, [*place, (index, str(key))])


def _blank(value: object) -> object:
    """The same nesting, with None for each leaf."""
    if isinstance(value, dict):
        return {key: _blank(member) for key, member in value.items()}
    return [_blank(member) for member in value] if isinstance(value, list | tuple) else None
