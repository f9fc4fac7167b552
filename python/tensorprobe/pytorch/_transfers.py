"""Follows communication from its launch until its results have come.

All of it passes through the dispatcher's c10d operators, DDP's and FSDP's own too. We never wait on
the host for what the program has not waited for.
"""

from __future__ import annotations

import abc
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch.distributed as dist
from torch import Tensor

from tensorprobe._capture.session import Guard
from tensorprobe._patches import Patches
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._shared_hooks import OperatorChain

# Each c10d operator's name in records, and whether it only writes its first argument.
_OPERATORS = {
    "allreduce_": ("all_reduce", False),
    "allreduce_coalesced_": ("all_reduce_coalesced", False),
    "broadcast_": ("broadcast", False),
    "reduce_": ("reduce", False),
    "send": ("send", False),
    "recv_": ("recv", True),
    "recv_any_source_": ("recv", True),
    "allgather_": ("all_gather", True),
    "_allgather_base_": ("all_gather_into_tensor", True),
    "allgather_coalesced_": ("all_gather_coalesced", True),
    "allgather_into_tensor_coalesced_": ("all_gather_into_tensor_coalesced", True),
    "reduce_scatter_": ("reduce_scatter", True),
    "_reduce_scatter_base_": ("reduce_scatter_tensor", True),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter_tensor_coalesced", True),
    "gather_": ("gather", True),
    "gather_into_tensor_": ("gather_single", True),
    "scatter_": ("scatter", True),
    "alltoall_": ("all_to_all", True),
    "alltoall_base_": ("all_to_all_single", True),
}
_MOST_PENDING = 4096
_OPERATOR_CALLS = OperatorChain("c10d", list(_OPERATORS))
_WAITS = OperatorChain("_c10d_functional", ["wait_tensor", "wait_tensors"])


@dataclass(eq=False)
class Pending:
    entry: Any  # What the subclass keeps of it.
    written: list[Tensor] = field(default_factory=list)
    works: list[Any] = field(default_factory=list)  # Those that nobody has waited for.
    is_unattended: bool = False  # C++ or a future will wait for it, which we do not see.
    is_read: bool = False  # Its results have been taken.


class _Launch(threading.local):
    pending: Pending | None = None  # The call of the user's that is under way.


class Transfers(abc.ABC):
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._launch = _Launch()
        self._pending: list[Pending] = []
        self._patches: Patches | None = None
        self._is_completed: Callable[[Any], bool] = bool

    @abc.abstractmethod
    def _is_on(self) -> bool: ...

    @abc.abstractmethod
    def _begin(self, name: str, arguments: dict[str, Any]) -> Pending | None:
        """An operator is about to run."""

    @abc.abstractmethod
    def _read(self, pending: Pending) -> None:
        """The results are there, but may change before it is settled."""

    @abc.abstractmethod
    def _settle(self, pending: Pending, result: int | None) -> None:
        """It is over."""

    @abc.abstractmethod
    def _call_before_module(self, callback: Callable[[], None] | None) -> None: ...

    def install(self) -> None:
        """It stays across recorded steps: a kernel should not go while it may be running."""
        if self._patches is not None or not dist.is_available() or not dist.is_initialized():
            return
        wait, is_completed, get_future = (
            dist.Work.wait,
            dist.Work.is_completed,
            dist.Work.get_future,
        )

        def wait_and_settle(work: Any, *args: Any, **kwargs: Any) -> Any:
            result = wait(work, *args, **kwargs)
            self._note_waited(work)
            return result

        def poll_and_settle(work: Any) -> bool:
            if has_completed := is_completed(work):
                self._note_waited(work)
            return has_completed

        def get_future_after_ours(work: Any) -> Any:
            future = get_future(work)
            for pending in self._holding(work):
                future = future.then(self._reader_for(pending))
            return future

        def is_done(work: Any) -> bool:
            # Gloo completes the future, which is what DDP waits for, a moment before the work.
            try:
                return bool(is_completed(work) or get_future(work).done())
            except RuntimeError:
                return False  # Point-to-point work has no future.

        _OPERATOR_CALLS.add(self._on_operator)
        _WAITS.add(self._on_wait_tensor)
        self._is_completed, self._patches = is_done, Patches()
        self._patches.set(dist.Work, "wait", wait_and_settle)
        self._patches.set(dist.Work, "is_completed", poll_and_settle)
        self._patches.set(dist.Work, "get_future", get_future_after_ours)

    def uninstall(self) -> None:
        if self._patches is not None:
            self._patches.restore()
            self._patches = None
            _OPERATOR_CALLS.remove(self._on_operator)
            _WAITS.remove(self._on_wait_tensor)

    def _before_module(self) -> None:
        """By now DDP has waited for the buffers that it broadcasts."""
        if _internals.backward_pass_id() == _internals.NO_BACKWARD_PASS:
            self._call_before_module(None)
            self._settle_unattended()

    def _settle_unattended(self) -> None:
        self._settle_where(lambda pending: pending.is_unattended and self._has_come(pending))

    def settle_completed(self) -> None:
        self._settle_where(lambda pending: all(map(self._is_completed, pending.works)))

    def forget(self) -> None:
        """Those that are still under way stay without results."""
        self._pending.clear()

    def _on_operator(self, name: str, run: Callable[[], Any], arguments: dict[str, Any]) -> Any:
        if not self._is_on() or _internals.is_tracing():
            return run()
        is_own = self._launch.pending is None
        pending = self._guard.guarded(self._begin, name, arguments)
        result = run()
        if pending is not None:
            self._guard.guarded(self._launched, pending, result, is_own)
        return result

    def _launched(self, pending: Pending, result: Any, is_own: bool) -> None:
        if (work := _internals.work_of(result)) is not None:
            pending.works.append(work)
        if is_own:
            self._keep(pending, None)
            if not _internals.is_launched_from_python():
                self._leave_unattended(pending)

    def _keep(self, pending: Pending, result: int | None) -> None:
        if not pending.works:
            self._settle(pending, result)
            return
        self._pending.append(pending)
        del self._pending[:-_MOST_PENDING]

    def _leave_unattended(self, pending: Pending) -> None:
        pending.is_unattended = True
        self._call_before_module(self._before_module)
        if _internals.backward_pass_id() != _internals.NO_BACKWARD_PASS:
            # DDP waits in a callback at the end of the pass. One that a callback adds comes last.
            last = partial(_internals.after_backward_pass, self._settle_unattended)
            _internals.after_backward_pass(last)

    def _has_come(self, pending: Pending) -> bool:
        if any(tensor.is_cpu for tensor in pending.written):
            return all(map(self._is_completed, pending.works))
        # On a device this only orders our stream after the collective's, as the program has done.
        return all(work.wait() for work in list(pending.works))

    def _reader_for(self, pending: Pending) -> Callable[[Any], Any]:
        """The first link of a future's chain: the later ones may change the results."""
        # A gradient hook's record waits for the end of the pass, so that the order is repeatable.
        is_deferred = _internals.backward_pass_id() != _internals.NO_BACKWARD_PASS
        if is_deferred:
            self._leave_unattended(pending)

        def read(future: Any) -> Any:
            value = future.value()
            if not is_deferred:
                self._settle_where(lambda other: other is pending)
            elif pending.entry is not None and pending in self._pending:
                pending.is_read = True
                self._guard.guarded(self._read, pending)
            return value

        return read

    def _holding(self, work: Any) -> list[Pending]:
        candidates = [*self._pending, self._launch.pending]
        return [one for one in candidates if one and any(own is work for own in one.works)]

    def _note_waited(self, work: Any) -> None:
        for pending in self._holding(work):
            pending.works = [own for own in pending.works if own is not work]
        self._settle_where(lambda pending: not pending.works)

    def _on_wait_tensor(self, _name: str, run: Callable[[], Any], arguments: dict[str, Any]) -> Any:
        result = run()
        for tensor in _tensors(list(arguments.values())):
            self._settle_where(partial(_writes_to, tensor))
        return result

    def _settle_where(self, is_done: Callable[[Pending], bool]) -> None:
        for pending in list(self._pending):
            if self._guard.guarded(is_done, pending) and pending in self._pending:
                self._pending.remove(pending)
                self._settle(pending, None)


def _writes_to(tensor: Tensor, pending: Pending) -> bool:
    return any(_internals.shares_storage(tensor, written) for written in pending.written)


def _tensors(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _tensors(item)


def operands(name: str, arguments: dict[str, Any]) -> tuple[str, list[Tensor], list[Tensor]]:
    """An operator's title, the tensors that it reads, and those that it writes."""
    title, only_writes = _OPERATORS[name]
    first, *rest = (value for value in arguments.values() if isinstance(value, Tensor | list))
    written = list(_tensors(first))
    return title, list(_tensors(rest)) if only_writes else written, written
