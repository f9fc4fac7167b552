"""Takes what each kind of collective, send and receive carries."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType
from typing import Any

from mindspore import ops

from tensorprobe._capture.session import Guard
from tensorprobe._monitor.communication import Traffic
from tensorprobe.mindspore import _naming, _transfers
from tensorprobe.mindspore._compiler import Hook, compiler
from tensorprobe.mindspore._dialect import current_dialect
from tensorprobe.mindspore._diversion import Diversion, Handler, Replacement


class Communication:
    def __init__(self, traffic: Traffic, guard: Guard) -> None:
        self._traffic, self._guard = traffic, guard
        self._hooks: list[Hook] = []
        self._waits = _transfers.Waits()
        self._is_inside = False

    def install(self) -> None:
        self._hooks = self._hooks or [*self._on_functions(), *self._on_primitives()]
        compiler.put(self._hooks)

    def uninstall(self) -> None:
        compiler.lift(self._hooks)
        self._waits.forget()

    def end_step(self) -> None:
        self._waits.forget()

    def _on_functions(self) -> Iterator[Hook]:
        titles = {
            function: name
            for space in current_dialect().namespaces
            if space.owner and space.prefix.endswith("Distributed")
            for name, function in vars(space.owner).items()
            if isinstance(function, FunctionType) and _naming.communicates(name)
        }
        for function, title in titles.items():
            yield Diversion(function, partial(self._handler, title))

    def _on_primitives(self) -> Iterator[Hook]:
        for name, title in _naming.COLLECTIVES.items():
            kind = getattr(ops, name)
            yield Replacement(kind, "__call__", self._primitive_call(title, kind))

    def _primitive_call(self, title: str, kind: Any) -> Callable[..., Any]:
        inherited = kind.__call__

        def call(primitive: Any, /, *args: Any, **kwargs: Any) -> Any:
            run = partial(inherited, primitive, *args, **kwargs)
            return self._run(title, run, lambda: {"input": [*args, *kwargs.values()]})

        return call

    def _handler(self, title: str, function: Callable[..., Any]) -> Handler:
        return lambda args, kwargs: self._run(
            title,
            partial(function, *args, **kwargs),
            partial(_transfers.arguments_of, function, args, kwargs),
        )

    def _run(self, title: str, run: Callable[[], Any], bind: Callable[[], dict[str, Any]]) -> Any:
        if self._is_inside:
            return run()
        arguments = self._guard.guarded(self._begin, title, bind)
        self._is_inside = True
        try:
            result = run()
        finally:
            self._is_inside = False
        if arguments is not None:
            self._guard.guarded(self._end, title, arguments, result)
        return result

    def _begin(self, title: str, bind: Callable[[], dict[str, Any]]) -> dict[str, Any] | None:
        arguments = bind()
        return arguments if self._traffic.begin(title, _transfers.sent(title, arguments)) else None

    def _end(self, title: str, arguments: dict[str, Any], result: Any) -> None:
        outcome = _transfers.outcome_of(title, arguments, result)
        carried = _transfers.sent(title, arguments) if title.endswith("send") else []
        outputs = carried or [*outcome.results, *outcome.written]
        self._waits.after(
            outcome.handle, partial(self._guard.guarded, self._traffic.end, title, outputs)
        )
