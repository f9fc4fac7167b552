"""Records communication: who takes part, and the results once they have come.

A call that the mode saw keeps the user's name and arguments, and learns the rest from its c10d
operator. Any other gets a record of its own.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorprobe._capture.session import Session
from tensorprobe._core import Operator
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._compiled import CompiledRegions
from tensorprobe.pytorch._transfers import Pending, Transfers, operands


class Collectives(Transfers):
    """A pending call's entry is None at a level that records no calls."""

    def __init__(self, session: Session, regions: CompiledRegions) -> None:
        super().__init__(session)
        self._session = session
        self._regions = regions
        self._recorder = session.recorder

    def run(
        self,
        operator: Operator,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any] | None,
    ) -> Any:
        """A call of the user's, which the mode has seen."""
        self._session.guarded(self.install)
        entry = self._recorder.enter(operator, args, kwargs, follows_gradients=False)
        if entry is None:
            return function(*args, **(kwargs or {}))
        pending = Pending(entry, entry.inputs)
        outer, self._launch.pending = self._launch.pending, pending
        try:
            result = self._recorder.run(entry, function, args, kwargs)
        finally:
            self._launch.pending = outer
        self._keep(pending, result if isinstance(result, int) else None)
        return result

    def _is_on(self) -> bool:
        return self._recorder.is_on

    def _call_before_module(self, callback: Callable[[], None] | None) -> None:
        self._recorder.before_module = callback

    def _begin(self, name: str, arguments: dict[str, Any]) -> Pending:
        details = _details(arguments)
        pending = self._launch.pending
        if pending is None:
            title, inputs, written = operands(name, arguments)
            pending = Pending(None, written)
            if self._recorder.wants_calls and not self._regions.is_inside:
                title = self._stand_in_for_mode(title, written)
                operator = Operator(
                    f"Distributed.{title}", f"torch.ops.c10d.{name}", is_collective=True
                )
                pending.entry = self._recorder.enter(operator, tuple(inputs), None, False)
        if pending.entry is not None:
            pending.entry.call.set_collective(details)
            self._recorder.draft(pending.entry.call)  # This may be where the job hangs.
        return pending

    def _stand_in_for_mode(self, title: str, written: list[Any]) -> str:
        """In older versions no mode sees torch.distributed's functions. Returns the call's name."""
        functions = _internals.launching_functions()
        if functions and not self._recorder.is_quiet and not title.endswith(("send", "reduce")):
            for tensor in written:
                self._recorder.forget_shard(tensor)
        return f"i{title}" if f"i{title}" in functions and title not in functions else title

    def _keep(self, pending: Pending, result: int | None) -> None:
        self._recorder.note_unknown_write()
        super()._keep(pending, result)

    def _read(self, pending: Pending) -> None:
        self._recorder.add_outputs(pending.entry.call, (), pending.written)

    def _settle(self, pending: Pending, result: int | None) -> None:
        self._recorder.note_unknown_write()
        if pending.entry is not None and pending.is_read:
            self._recorder.finish(pending.entry.call)
        elif pending.entry is not None:
            self._recorder.leave(pending.entry, result, pending.written)


def _details(arguments: dict[str, Any]) -> dict[str, object]:
    group = _internals.group_of(arguments["process_group"])
    ranks = _internals.ranks_of(group)
    details: dict[str, object] = {"group": ranks}
    for key in ("dst", "src", "root_rank"):
        if key in arguments:
            details["peer"] = ranks[arguments[key]]
    if "tag" in arguments:
        details["tag"] = arguments["tag"]
    if "reduce_op" in arguments and (name := _internals.reduction_of(arguments["reduce_op"])):
        details["reduction"] = name
    return details
