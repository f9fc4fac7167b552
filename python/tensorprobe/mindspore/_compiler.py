"""Keeps our hooks out of MindSpore's compilers, and tells of each call of compiled code.

A compiler reads the source of the functions and the hooks that it meets, and would put ours into
the user's graph. So all of them are lifted before it runs, and put back when that call returns.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol

from mindspore import nn

from tensorprobe._core import Hidden, is_hidden
from tensorprobe._patches import Patches
from tensorprobe.mindspore import _compiled_nodes, _internals


class Hook(Protocol):
    def put(self) -> None: ...
    def lift(self) -> None: ...


class CompiledCall(NamedTuple):
    callee: object  # A function, or the Cell that it is a method of.
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


# It is told of a call that begins, and returns what is to be given its result and its exception.
Listener = Callable[[CompiledCall], Callable[[Any, BaseException | None], None] | None]
# It is given what is to be compiled, and the function that does so.
Wrapper = Callable[[object, Callable[[], Any]], Any]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.open: list[list[Callable[[Any, BaseException | None], None]]] = []


class _Compiler:
    def __init__(self) -> None:
        self._held: dict[int, Sequence[Hook]] = {}
        self._listeners: list[Listener] = []
        self._wrapper: Wrapper | None = None
        self._patches = Patches()
        self._is_patched = self._is_lifted = False
        self._thread = _Thread()

    def put(self, hooks: Sequence[Hook]) -> None:
        """Have these in place, but for while a compiler runs. The same list must go to `lift`."""
        if id(hooks) not in self._held:
            self._held[id(hooks)] = hooks
            for hook in () if self._is_lifted else hooks:
                hook.put()
            self._update()

    def lift(self, hooks: Sequence[Hook]) -> None:
        if self._held.pop(id(hooks), None) is not None:
            for hook in () if self._is_lifted else reversed(hooks):
                hook.lift()
            self._update()

    def listen(self, listener: Listener, is_wanted: bool) -> None:
        self._listeners = [one for one in self._listeners if one != listener]
        self._listeners += [listener] * is_wanted
        self._update()

    def wrap(self, wrapper: Wrapper | None) -> None:
        self._wrapper = wrapper
        self._update()

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For one who changes the functions that hooks may lie on."""
        self._step_aside()
        try:
            yield
        finally:
            self._step_back()

    def _update(self) -> None:
        is_needed = bool(self._held or self._listeners or self._wrapper)
        if is_needed and not self._is_patched:
            self._patch()
        elif not is_needed:
            self._patches.restore()
        self._is_patched = is_needed

    def _step_aside(self) -> None:
        if not self._is_lifted:
            self._is_lifted = True
            for hooks in reversed(self._held.values()):
                for hook in reversed(hooks):
                    hook.lift()

    def _step_back(self) -> None:
        if self._is_lifted and not self._thread.open:
            self._is_lifted = False
            for hooks in self._held.values():
                for hook in hooks:
                    hook.put()

    def _begin(self, call: CompiledCall) -> None:
        listeners = () if self._thread.open or is_hidden() else self._listeners
        ends = [end for listener in listeners if (end := listener(call))]
        self._thread.open.append(ends)

    def _end(self, result: object, error: BaseException | None) -> None:
        ends = self._thread.open.pop() if self._thread.open else []
        self._step_back()
        if _internals.is_grad_enabled() and not is_hidden():
            _compiled_nodes.note(result)
        for end in reversed(ends):
            end(result, error)

    def _patch(self) -> None:
        for owner, name in _internals.COMPILERS:
            self._patches.set(owner, name, self._compiling(getattr(owner, name)))
        for (owner, name), describe in (
            (_internals.JIT_CALL, _jit_call),
            (_internals.GRAPH_CALL, _graph_call),
        ):
            self._patches.set(owner, name, self._running(getattr(owner, name), describe))
        if _internals.BYTECODE_CONTEXT:
            self._patch_bytecode(_internals.BYTECODE_CONTEXT)
        if _internals.TRACER:
            self._patch_tracer(_internals.TRACER)

    def _compiling(self, compile_graph: Callable[..., Any]) -> Callable[..., Any]:
        def compile_alone(*args: Any, **kwargs: Any) -> Any:
            with self.aside():
                run = partial(compile_graph, *args, **kwargs)
                return self._wrapper(args[1], run) if self._wrapper and args[1:] else run()

        return compile_alone

    def _running(
        self, run: Callable[..., Any], describe: Callable[..., CompiledCall]
    ) -> Callable[..., Any]:
        def run_and_tell(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            self._begin(describe(owner, args, kwargs))
            try:
                with Hidden():
                    result = run(owner, *args, **kwargs)
            except BaseException as error:
                self._end(None, error)
                raise
            self._end(result, None)
            return result

        return run_and_tell

    # The next two capture a function by running it. Its wrapper was made before recording began, so
    # it is caught through what it calls, and its arguments are found in its frame.

    def _patch_bytecode(self, context: Any) -> None:
        enter, leave = context.__enter__, context.__exit__

        def enter_alone(this: Any) -> Any:
            arguments = _internals.bytecode_arguments(sys._getframe(1))
            self._begin(_python_call(_internals.captured_function(this), *arguments))
            self._step_aside()
            return enter(this)

        def leave_and_tell(this: Any, kind: Any, error: Any, traceback: Any) -> Any:
            try:
                return leave(this, kind, error, traceback)
            finally:
                self._end(_internals.bytecode_result(this), error)

        self._patches.set(context, "__enter__", enter_alone)
        self._patches.set(context, "__exit__", leave_and_tell)

    def _patch_tracer(self, tracer: Any) -> None:
        begin, end = (getattr(tracer, name) for name in _internals.TRACER_HOOKS)

        def begin_alone(name: str, *args: Any, **kwargs: Any) -> Any:
            self._begin(_python_call(*_internals.traced_call(sys._getframe(1), begin, args), {}))
            self._step_aside()
            return begin(name, *args, **kwargs)

        def end_and_tell(*args: Any, **kwargs: Any) -> Any:
            try:
                result = end(*args, **kwargs)
            except BaseException as error:
                self._end(None, error)
                raise
            self._end(result, None)
            return result

        for name, hook in zip(_internals.TRACER_HOOKS, (begin_alone, end_and_tell), strict=True):
            self._patches.set(tracer, name, hook)


def _python_call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> CompiledCall:
    if args and isinstance(args[0], nn.Cell) and hasattr(type(args[0]), function.__name__):
        return CompiledCall(args[0], function, args[1:], kwargs)
    return CompiledCall(function, function, args, kwargs)


def _jit_call(executor: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> CompiledCall:
    return _python_call(_internals.captured_function(executor), args, kwargs)


def _graph_call(cell: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> CompiledCall:
    return CompiledCall(cell, type(cell).construct, args, kwargs)


compiler = _Compiler()
