"""Gathers the gradients that hooks on autograd nodes see into backward records."""

from __future__ import annotations

import itertools
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from tensorprobe._core import Call
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._graph import Boundary, Tap
from tensorprobe.pytorch._internals import Node
from tensorprobe.pytorch._session import Session

Grads = Sequence[Tensor | None]


class _Followed:
    """A forward call whose gradients are awaited. It holds no node, or the graph would leak."""

    def __init__(self, call: Call, boundary: Boundary, order: int, is_leaf_call: bool) -> None:
        self.call = call
        self.order = order
        self.first_node = boundary.first_node
        self.counts = (boundary.output_count, boundary.input_count)
        # A module's record waits for the records of its contents, wherever their gradients go.
        self.exit_count = len(boundary.outgoing) if is_leaf_call else -1
        shares = Counter(tap.slot for taps in boundary.outgoing.values() for tap in taps)
        self.summed_slots = {slot for slot, count in shares.items() if count > 1}


class _Open:
    """A backward record that is being filled."""

    def __init__(self, record: Call) -> None:
        self.record = record
        self.thread = threading.get_ident()
        self.arrived: set[int] = set()
        self.sums: dict[int, Tensor] = {}
        self.exits_passed = 0


class Gradients:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._recorder = session.recorder
        self._order = itertools.count()
        self._first_of_step = 0
        self._passes: dict[int, dict[_Followed, _Open]] = {}

    def follow(self, call: Call, boundary: Boundary, is_leaf_call: bool) -> None:
        if not boundary.incoming:
            return
        followed = _Followed(call, boundary, next(self._order), is_leaf_call)
        for node, taps in boundary.incoming.items():
            node.register_prehook(self._hook(self._come_in, followed, node, taps))
        for node, taps in boundary.outgoing.items():
            node.register_hook(self._hook(self._go_out, followed, node, taps))

    def reach(self, node_number: int) -> None:
        """The engine has come to this node, so all calls that were made after it are done."""
        thread = threading.get_ident()
        waiting = self._passes.get(_internals.backward_pass_id(), {})
        done = [
            followed
            for followed, record in waiting.items()
            if followed.first_node > node_number and record.thread == thread
        ]
        self._close(waiting, done)

    def flush(self) -> None:
        """Write what a backward pass that raised has left open."""
        for pass_id in list(self._passes):
            self._end_pass(pass_id)

    def forget(self) -> None:
        """Turn a deaf ear to all that has been followed so far."""
        self._passes.clear()
        self._first_of_step = next(self._order)

    def _hook(
        self,
        take: Callable[[_Followed, list[Tap], Grads], None],
        followed: _Followed,
        node: Node,
        taps: list[Tap],
    ) -> Callable[..., None]:
        return partial(self._on_node, take, followed, _internals.node_number(node), taps)

    @_internals.not_compiled
    def _on_node(
        self,
        take: Callable[[_Followed, list[Tap], Grads], None],
        followed: _Followed,
        node_number: int,
        taps: list[Tap],
        grads: Grads,
        _received: Grads = (),
    ) -> None:
        if not _internals.is_tracing() and followed.order >= self._first_of_step:
            self._session.guarded(self.reach, node_number)
            self._session.guarded(take, followed, taps, grads)

    def _come_in(self, followed: _Followed, taps: list[Tap], grads: Grads) -> None:
        waiting = self._waiting()
        for tap in taps:
            gradient = grads[tap.position]
            if gradient is None:
                continue
            if followed not in waiting:
                record = self._recorder.begin_gradient(followed.call, *followed.counts)
                waiting[followed] = _Open(record)
            state = waiting[followed]
            if tap.slot not in state.arrived:
                state.arrived.add(tap.slot)
                self._recorder.set_gradient(state.record, False, tap.slot, _shaped(gradient, tap))

    def _go_out(self, followed: _Followed, taps: list[Tap], grads: Grads) -> None:
        waiting = self._waiting()
        state = waiting.get(followed)
        if state is None:
            return
        for tap in taps:
            gradient = grads[tap.position]
            if gradient is None:
                continue
            gradient = _shaped(gradient, tap)
            if tap.slot in followed.summed_slots:
                state.sums[tap.slot] = _added(state.sums.get(tap.slot), gradient)
            else:
                self._recorder.set_gradient(state.record, True, tap.slot, gradient)
        state.exits_passed += 1
        if state.exits_passed == followed.exit_count:
            self._close(waiting, [followed])

    def _waiting(self) -> dict[_Followed, _Open]:
        pass_id = _internals.backward_pass_id()
        if pass_id not in self._passes:
            self._passes[pass_id] = {}
            _internals.after_backward_pass(partial(self._session.guarded, self._end_pass, pass_id))
        return self._passes[pass_id]

    def _end_pass(self, pass_id: int) -> None:
        waiting = self._passes.pop(pass_id, {})
        self._close(waiting, list(waiting))

    def _close(self, waiting: dict[_Followed, _Open], done: list[_Followed]) -> None:
        for followed in sorted(done, key=lambda item: (-item.first_node, item.order)):
            state = waiting.pop(followed)
            for slot, total in state.sums.items():
                self._recorder.set_gradient(state.record, True, slot, total)
            self._recorder.finish(state.record)


def _shaped(gradient: Tensor, tap: Tap) -> Tensor:
    if tap.window is None and tap.dtype is None:
        return gradient
    with torch.no_grad(), _internals.unseen_by_modes():
        return tap.window.cut(gradient) if tap.window else gradient.to(tap.dtype)


def _added(total: Tensor | None, gradient: Tensor) -> Tensor:
    # Always a copy: the engine reuses a gradient's memory unless somebody else holds it.
    with torch.no_grad(), _internals.unseen_by_modes():
        if total is None:
            return gradient.clone()
        return gradient + total if total.is_sparse else total + gradient
