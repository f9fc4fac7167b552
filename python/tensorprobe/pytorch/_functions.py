"""Records custom autograd Functions, which no mode sees.

`apply` is often bound to a name at import, so patching it would miss calls. But each call makes a
node before it looks up `forward`, and that is the moment to wrap the latter.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.autograd.function import BackwardCFunction

from tensorprobe._core import Call, Kind
from tensorprobe._patches import Patches
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._calls import CallMode
from tensorprobe.pytorch._gradients import Gradients, Grads
from tensorprobe.pytorch._internals import Node
from tensorprobe.pytorch._observer import Entry, Observer
from tensorprobe.pytorch._session import Session, qualified_name


class _NewNode(threading.local):
    node: Node = None


class CustomFunctions:
    def __init__(
        self, session: Session, observer: Observer, gradients: Gradients, mode: CallMode
    ) -> None:
        self._session = session
        self._observer = observer
        self._gradients = gradients
        self._mode = mode
        self._new = _NewNode()

    def install(self, patches: Patches) -> None:
        wrapped: set[type] = set()

        @_internals.not_compiled
        def on_new_node(node: Node) -> None:
            # Without the mode we are inside an operator, which has its own record.
            if _internals.is_tracing() or self._mode not in _internals.mode_stack():
                return
            if not self._session.is_on or self._session.is_quiet():
                return
            function = _internals.function_of(node)
            if function not in wrapped:
                wrapped.add(function)
                patches.set(function, "forward", staticmethod(self._wrap(function.forward)))
            self._new.node = node

        patches.set(BackwardCFunction, "__init__", on_new_node)

    def _wrap(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(forward)
        @_internals.not_compiled
        def recorded_forward(*args: Any, **kwargs: Any) -> Any:
            if _internals.is_tracing() or self._new.node is None:
                return forward(*args, **kwargs)
            node, self._new.node = self._new.node, None
            inputs = args[1:] if args and args[0] is node else args
            entry = self._session.guarded(self._enter, node, inputs, kwargs)
            return self._observer.run(entry, forward, args, kwargs)

        return recorded_forward

    def _enter(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Entry:
        function = _internals.function_of(node)
        subject = f"Function.{function.__name__}"
        call = self._session.begin(Kind.CALL, subject, f"{qualified_name(function)}.apply")
        entry = self._observer.enter(call, args, kwargs)
        if node.next_functions:
            # The node has an edge for each argument that is itself a tensor.
            slots = {id(tensor): slot for slot, tensor in enumerate(entry.inputs)}
            tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
            is_flat = len(tensors) == len(entry.inputs)
            order = [at if is_flat else slots[id(tensor)] for at, tensor in enumerate(tensors)]
            _Backward(self._session, self._gradients, call, order, len(entry.inputs)).attach(node)
        return entry._replace(origins=None)


class _Backward:
    """Records a Function's backward, and is the scope of the calls that it makes."""

    def __init__(
        self, session: Session, gradients: Gradients, call: Call, slots: list[int], count: int
    ) -> None:
        self._session, self._gradients = session, gradients
        self._call, self._slots, self._count = call, slots, count
        self._open: tuple[Call, Call | None] | None = None  # The record and the scope around it.

    def attach(self, node: Node) -> None:
        number = _internals.node_number(node)
        node.register_prehook(functools.partial(self._hook, functools.partial(self._begin, number)))
        node.register_hook(functools.partial(self._hook, self._end))

    @_internals.not_compiled
    def _hook(self, take: Callable[[Grads], None], grads: Grads, _received: Grads = ()) -> None:
        if not _internals.is_tracing():
            self._session.guarded(take, grads)

    def _begin(self, node_number: int, grads: Grads) -> None:
        self._gradients.reach(node_number)
        recorder, thread = self._session.recorder, self._session.thread
        record = recorder.begin_gradient(self._call, len(grads), self._count)
        for slot, gradient in enumerate(grads):
            if gradient is not None:
                recorder.set_gradient(record, False, slot, gradient)
        self._open, thread.scope = (record, thread.scope), record

    def _end(self, grads: Grads) -> None:
        if self._open is None:
            return
        (record, self._session.thread.scope), self._open = self._open, None
        for slot, gradient in zip(self._slots, grads, strict=False):
            if gradient is not None:
                self._session.recorder.set_gradient(record, True, slot, gradient)
        self._session.recorder.finish(record)
