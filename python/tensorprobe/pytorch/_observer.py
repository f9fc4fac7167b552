"""Runs a call or a module of the user's, and records what goes in and what comes out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from tensorprobe._core import Call
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._gradients import Gradients
from tensorprobe.pytorch._graph import Origins
from tensorprobe.pytorch._naming import Operator
from tensorprobe.pytorch._session import Session


class Entry(NamedTuple):
    """A call as it was on the way in."""

    call: Call
    operator: Operator | None  # None for a module or a custom Function.
    inputs: list[Tensor]
    versions: list[int]
    origins: Origins | None  # None if no gradient is to be followed.


class Observer:
    def __init__(self, session: Session, gradients: Gradients) -> None:
        self._session = session
        self._recorder = session.recorder
        self._gradients = gradients

    def enter(
        self,
        call: Call,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        operator: Operator | None = None,
    ) -> Entry:
        inputs = self._recorder.add_inputs(call, args, kwargs)
        versions = [_internals.version(tensor) for tensor in inputs]
        return Entry(call, operator, inputs, versions, Origins.of(inputs))

    def run(
        self,
        entry: Entry | None,
        func: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        if entry is None:
            return func(*args, **kwargs)
        thread = self._session.thread
        outer, thread.scope = thread.scope, entry.call
        try:
            result = func(*args, **kwargs)
        except BaseException as error:
            self._recorder.finish(entry.call, raised=type(error).__name__)
            raise
        finally:
            thread.scope = outer
        self._session.guarded(self._leave, entry, result)
        return result

    def _leave(self, entry: Entry, result: Any) -> None:
        written = _written(entry, result)
        if isinstance(result, tuple) and (type(result) is tuple or _is_named(result)):
            results = tuple(result)
        else:
            results = () if result is None and written else (result,)
        outputs = self._recorder.add_outputs(entry.call, results, written)
        if entry.operator and not entry.inputs and not outputs:
            return  # A switch or a query of the framework's, such as set_grad_enabled.
        self._recorder.finish(entry.call)
        if entry.origins is not None:
            exits = entry.origins.connect(outputs, written)
            self._gradients.follow(entry.call, exits, is_leaf_call=entry.operator is not None)


def _is_named(result: tuple[Any, ...]) -> bool:
    return hasattr(result, "_fields") or hasattr(result, "n_fields")


def _written(entry: Entry, result: Any) -> list[Tensor]:
    """The inputs that the call changed."""
    operator = entry.operator
    if operator and operator.is_collective:
        # Collectives leave version counters alone. An unfinished one returns a handle.
        return entry.inputs if result is None or isinstance(result, int) else []
    written = [
        tensor
        for tensor, version in zip(entry.inputs, entry.versions, strict=True)
        if _internals.version(tensor) != version
    ]
    if operator and operator.writes_first and not written:
        return entry.inputs[:1]
    return written
