"""Records communication: who takes part, and the results once they have come."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any, NamedTuple

from mindspore import communication
from mindspore.communication import comm_func

from tensorprobe._capture.session import Session
from tensorprobe._core import Entry, Operator
from tensorprobe._patches import Patches
from tensorprobe.mindspore import _internals

# Where a function that returns no tensor puts its result. The first that it has counts.
_DESTINATIONS = "output_tensor output output_tensor_list tensor_list gather_list tensor".split()
_PEERS = ("dst", "src", "root_rank", "dest_rank", "src_rank")


class _Pending(NamedTuple):
    handle: object
    entry: Entry
    results: tuple[Any, ...]
    written: list[Any]


class Collectives:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._recorder = session.recorder
        self._pending: list[_Pending] = []
        self._patches = Patches()
        self._watched: set[type] = set()

    def run(
        self,
        operator: Operator,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any] | None,
    ) -> Any:
        recorder = self._recorder
        entry = recorder.enter(operator, args, kwargs)
        if entry is None:
            return function(*args, **(kwargs or {}))
        arguments = self._session.guarded(self._begin, entry, function, args, kwargs or {})
        try:
            result = recorder.run(entry, function, args, kwargs)
        finally:
            recorder.note_unknown_write()
        self._session.guarded(self._end, entry, arguments or {}, result)
        return result

    def forget(self) -> None:
        """Those that were never waited for keep their drafts, which have no outputs."""
        self._pending.clear()
        self._watched.clear()
        self._patches.restore()

    def _begin(
        self, entry: Entry, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        inner = function.function
        if isinstance(inner, MethodType):
            arguments = _internals.constructor_arguments(inner.__self__)
        else:
            bound = inspect.signature(inner).bind(*args, **kwargs)
            bound.apply_defaults()
            arguments = dict(bound.arguments)
        entry.call.set_collective(_details(arguments, is_primitive=isinstance(inner, MethodType)))
        self._recorder.draft(entry.call)  # This may be where the job hangs.
        return arguments

    def _end(self, entry: Entry, arguments: dict[str, Any], result: Any) -> None:
        parts = result if isinstance(result, tuple | list) else (result,)
        results = tuple(_tensors_in(parts))
        written = []
        if not results and not entry.call.operator.lower().endswith("send"):
            destination = next((key for key in _DESTINATIONS if key in arguments), "")
            written = list(_tensors_in([arguments.get(destination)]))
        handle = next((part for part in parts if callable(getattr(part, "wait", None))), None)
        pending = _Pending(handle, entry, results, written)
        if handle is None or handle is getattr(comm_func, "default_handle", None):
            self._settle(pending)
        else:
            self._pending.append(pending)
            self._watch(type(handle))

    def _watch(self, kind: type[Any]) -> None:
        """We never wait ourselves: the other side may come only after the program has gone on."""
        if kind in self._watched:
            return
        self._watched.add(kind)
        wait = kind.wait

        def wait_and_record(handle: Any, *args: Any, **kwargs: Any) -> Any:
            result = wait(handle, *args, **kwargs)
            self._recorder.note_unknown_write()
            for pending in [one for one in self._pending if one.handle is handle]:
                self._pending = [one for one in self._pending if one is not pending]
                self._session.guarded(self._settle, pending)
            return result

        self._patches.set(kind, "wait", wait_and_record)

    def _settle(self, pending: _Pending) -> None:
        self._recorder.leave(pending.entry, pending.results, pending.written)


def _tensors_in(items: Any) -> Iterator[Any]:
    for item in items:
        if isinstance(item, _internals.TENSOR_BASE):
            yield item
        elif isinstance(item, tuple | list):
            yield from _tensors_in(item)


def _details(arguments: dict[str, Any], is_primitive: bool) -> dict[str, object]:
    group = arguments.get("group")
    world = communication.GlobalComm.WORLD_COMM_GROUP
    name = group if isinstance(group, str) else getattr(group, "name", world)
    ranks = (
        list(range(communication.get_group_size()))
        if name == world or name.endswith("_world_group")
        else list(communication.get_process_group_ranks(name))
    )
    details: dict[str, object] = {"group": ranks}
    for key in _PEERS:
        if isinstance(peer := arguments.get(key), int):
            # A primitive counts within its group.
            details["peer"] = ranks[peer] if is_primitive else peer
    if isinstance(tag := arguments.get("tag", arguments.get("sr_tag")), int):
        details["tag"] = tag
    if isinstance(arguments.get("op"), str):
        details["reduction"] = "product" if arguments["op"] == "prod" else arguments["op"]
    return details
