"""What a call of communication carries, and when it has come."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tensorprobe._patches import Patches
from tensorprobe.mindspore import _internals

# Where a function that returns no tensor puts its result. The first that it has counts.
_DESTINATIONS = "output_tensor output output_tensor_list tensor_list gather_list tensor".split()


class Outcome(NamedTuple):
    results: tuple[Any, ...]
    written: list[Any]
    handle: object  # None if there is nothing to wait for.


def arguments_of(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def sent(name: str, arguments: dict[str, Any]) -> list[Any]:
    """The tensors that a call reads."""
    if name.endswith("recv"):
        return []
    unread = _DESTINATIONS if name == "scatter" else _DESTINATIONS[:-1]
    return list(_tensors_in(value for key, value in arguments.items() if key not in unread))


def outcome_of(name: str, arguments: dict[str, Any], result: Any) -> Outcome:
    parts = result if isinstance(result, tuple | list) else (result,)
    results = tuple(_tensors_in(parts))
    written = []
    if not results and not name.lower().endswith("send"):
        destination = next((key for key in _DESTINATIONS if key in arguments), "")
        written = list(_tensors_in([arguments.get(destination)]))
    handle = next((part for part in parts if callable(getattr(part, "wait", None))), None)
    is_done = handle is _internals.FINISHED_HANDLE
    return Outcome(results, written, None if is_done else handle)


class Waits:
    """We never wait ourselves: the other side may come only after the program has gone on."""

    def __init__(self, after_any: Callable[[], None] = lambda: None) -> None:
        self._after_any = after_any
        self._pending: list[tuple[object, Callable[[], object]]] = []
        self._patches = Patches()
        self._watched: set[type] = set()

    def after(self, handle: object, then: Callable[[], object]) -> None:
        if handle is None:
            then()
        else:
            self._pending.append((handle, then))
            self._watch(type(handle))

    def forget(self) -> None:
        self._pending.clear()
        self._watched.clear()
        self._patches.restore()

    def _watch(self, kind: type[Any]) -> None:
        if kind in self._watched:
            return
        self._watched.add(kind)
        wait = kind.wait

        def wait_and_tell(handle: Any, *args: Any, **kwargs: Any) -> Any:
            result = wait(handle, *args, **kwargs)
            self._after_any()
            due = [then for own, then in self._pending if own is handle]
            self._pending = [one for one in self._pending if one[0] is not handle]
            for then in due:
                then()
            return result

        self._patches.set(kind, "wait", wait_and_tell)


def _tensors_in(items: Any) -> Iterator[Any]:
    for item in items:
        if isinstance(item, _internals.TENSOR_BASE):
            yield item
        elif isinstance(item, tuple | list):
            yield from _tensors_in(item)
