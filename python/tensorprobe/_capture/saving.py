"""Records the values that a program passes to `save`, and their gradients."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from tensorprobe._capture.session import Session
from tensorprobe._core import Call, Kind

Place = list[tuple[int, str]]  # An index and a key for each level of nesting.
_DEEPEST = 30


class Saving:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._recorder = session.recorder
        self._framework = session.framework
        self._removers: list[Callable[[], None]] = []
        self._framework.not_compiled(Saving._on_gradient)

    def save(self, variable: object, name: str, with_gradient: bool) -> None:
        recorder = self._recorder
        call = recorder.begin(Kind.SAVED, name)
        recorder.set_saved(call, variable, [])
        recorder.finish(call)
        trained = [
            (place, leaf)
            for place, leaf in _leaves(variable, [])
            if isinstance(leaf, self._framework.tensor_type) and self._framework.has_gradient(leaf)
        ]
        if not (with_gradient and trained and call.wants_gradient):
            return
        gradients = recorder.begin_gradient(call, 0, 1)
        recorder.set_saved(gradients, _blank(variable), [])
        recorder.draft(gradients)
        for place, tensor in trained:
            hook = partial(self._on_gradient, gradients, place)
            self._removers.append(self._framework.on_gradient(tensor, hook))

    def forget(self) -> None:
        while self._removers:
            self._removers.pop()()

    def _on_gradient(self, call: Call, place: Place, gradient: object) -> None:
        if not self._framework.is_tracing():
            self._session.guarded(self._recorder.set_saved, call, gradient, place)
            self._recorder.draft(call)

    def why_unsavable(self, variable: object) -> str | None:
        for _, leaf in _leaves(variable, []):
            if not (
                leaf is None or isinstance(leaf, (self._framework.tensor_type, int, float, str))
            ):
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
