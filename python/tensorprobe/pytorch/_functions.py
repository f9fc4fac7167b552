"""Records custom autograd Functions, which no mode sees.

`apply` is often bound to a name at import, so patching it would miss calls. But each call makes a
node before it looks up `forward`, and that is the moment to wrap the latter.
"""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.autograd.function import BackwardCFunction

from tensorprobe._capture.session import Session, qualified_name
from tensorprobe._core import Call, Entry, Operator
from tensorprobe._patches import Patches
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._calls import CallMode
from tensorprobe.pytorch._compiled import CompiledRegions
from tensorprobe.pytorch._internals import Node

Grads = Sequence[Tensor | None]


class _NewNode(threading.local):
    node: Node = None


class CustomFunctions:
    def __init__(self, session: Session, mode: CallMode, regions: CompiledRegions) -> None:
        self._session = session
        self._recorder = session.recorder
        self._mode = mode
        self._regions = regions
        self._new = _NewNode()
        self._wrapped: set[type] = set()
        self._wrappings = Patches()
        self._patches = Patches()
        self._is_installed = False

    def unwrap(self) -> None:
        self._wrappings.restore()
        self._wrapped.clear()

    def uninstall(self) -> None:
        self._patches.restore()
        self._is_installed = False

    def install(self) -> None:
        """It stays across recorded steps: each change of the base class visits all its heirs."""
        if self._is_installed:
            return
        self._is_installed = True

        @_internals.not_compiled
        def on_new_node(node: Node) -> None:
            if _internals.is_tracing():
                return
            # Without the mode we are inside an operator, which has its own record.
            is_inside = self._mode.is_wanted and self._mode not in _internals.mode_stack()
            if self._regions.is_inside or (not is_inside and self._recorder.is_watching):
                self._session.guarded(self._expect, node)

        self._patches.set(BackwardCFunction, "__init__", on_new_node)

    def _expect(self, node: Node) -> None:
        """In older versions the node takes no hooks until `forward` runs."""
        function = _internals.function_of(node)
        if function not in self._wrapped:
            self._wrapped.add(function)
            self._wrappings.set(function, "forward", self._wrapped_forward(function))
        self._new.node = node

    def _wrapped_forward(self, function: Any) -> object:
        """A class method must stay one, or a subclass's call would be given this class."""
        forward = inspect.getattr_static(function, "forward")
        if isinstance(forward, classmethod):
            return classmethod(self._wrap(forward.__func__, 1))
        return staticmethod(self._wrap(function.forward, 0))

    def _wrap(self, forward: Callable[..., Any], first: int) -> Callable[..., Any]:
        """`first` is the position of the context, or of the first input if it takes none."""
        recorder = self._recorder

        @functools.wraps(forward)
        @_internals.not_compiled
        def recorded_forward(*args: Any, **kwargs: Any) -> Any:
            if _internals.is_tracing() or self._new.node is None:
                return forward(*args, **kwargs)
            node, self._new.node = self._new.node, None
            if self._regions.is_inside:
                self._session.guarded(self._regions.claim, node)
                return forward(*args, **kwargs)
            inputs = args[first + (len(args) > first and args[first] is node) :]
            entry = self._session.guarded(self._enter, node, inputs, kwargs)
            if entry is None:
                result = forward(*args, **kwargs)
            else:
                result = recorder.run(entry, forward, args, kwargs)
            recorder.note_unknown_write()  # This is where custom kernels run.
            if entry is not None:
                recorder.leave(entry, result)
            return result

        return recorded_forward

    def _enter(self, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Entry | None:
        entry = None
        if self._recorder.records_calls:
            function = _internals.function_of(node)
            name = f"{qualified_name(function)}.apply"
            operator = Operator(f"Function.{function.__name__}", name, has_insides=True)
            entry = self._recorder.enter(operator, args, kwargs, follows_gradients=False)
        if node.next_functions:
            _Backward(self._session, entry, (*args, *kwargs.values())).attach(node)
        return entry


class _Backward:
    """Records a Function's backward, and is the scope of the calls that it makes."""

    def __init__(self, session: Session, entry: Entry | None, arguments: tuple[Any, ...]) -> None:
        self._session, self._recorder = session, session.recorder
        self._call = entry.call if entry else None
        self._open: tuple[Call, Call | None] | None = None  # The record and the scope around it.
        # The node has an edge for each argument that is itself a tensor.
        inputs = entry.inputs if entry else []
        tensors = [value for value in arguments if isinstance(value, Tensor)] if inputs else []
        slots = {id(tensor): slot for slot, tensor in enumerate(inputs)}
        is_flat = len(tensors) == len(inputs)
        self._slots = [at if is_flat else slots[id(tensor)] for at, tensor in enumerate(tensors)]
        self._count = len(inputs)

    def attach(self, node: Node) -> None:
        number = _internals.node_number(node)
        node.register_prehook(functools.partial(self._hook, functools.partial(self._begin, number)))
        node.register_hook(functools.partial(self._hook, self._end))

    @_internals.not_compiled
    def _hook(self, take: Callable[[Grads], None], grads: Grads, _received: Grads = ()) -> None:
        if not _internals.is_tracing():
            self._session.guarded(take, grads)

    def _begin(self, node_number: int, grads: Grads) -> None:
        if self._call is None:
            return
        recorder = self._recorder
        recorder.reach_node(node_number)
        record = recorder.begin_gradient(self._call, len(grads), self._count)
        for slot, gradient in enumerate(grads):
            if gradient is not None:
                recorder.set_gradient(record, False, slot, gradient)
        self._open = (record, recorder.scope)
        recorder.set_scope(record)

    def _end(self, grads: Grads) -> None:
        recorder = self._recorder
        recorder.note_unknown_write()
        if self._open is None:
            return
        (record, scope), self._open = self._open, None
        recorder.set_scope(scope)
        for slot, gradient in zip(self._slots, grads, strict=False):
            if gradient is not None:
                recorder.set_gradient(record, True, slot, gradient)
        recorder.finish(record)
