"""Records communication: who takes part, and the results once they have come."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

from mindspore import communication

from tensorprobe._capture.session import Session
from tensorprobe._core import Entry, Operator
from tensorprobe.mindspore import _internals, _transfers

_PEERS = ("dst", "src", "root_rank", "dest_rank", "src_rank")


class Collectives:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._recorder = session.recorder
        self._waits = _transfers.Waits(self._recorder.note_unknown_write)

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
        self._waits.forget()

    def _begin(
        self, entry: Entry, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        inner = function.function
        if isinstance(inner, MethodType):
            arguments = _internals.constructor_arguments(inner.__self__)
        else:
            arguments = _transfers.arguments_of(inner, args, kwargs)
        entry.call.set_collective(_details(arguments, is_primitive=isinstance(inner, MethodType)))
        self._recorder.draft(entry.call)  # This may be where the job hangs.
        return arguments

    def _end(self, entry: Entry, arguments: dict[str, Any], result: Any) -> None:
        results, written, handle = _transfers.outcome_of(entry.call.operator, arguments, result)
        leave = partial(self._session.guarded, self._recorder.leave, entry, results, written)
        self._waits.after(handle, leave)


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
