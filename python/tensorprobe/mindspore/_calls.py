"""Sees the calls of functions, Tensor methods and Primitives. Only the outermost is recorded."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType, MethodDescriptorType, MethodType
from typing import Any

from tensorprobe._capture.session import Session, qualified_name
from tensorprobe._core import Concealed, Operator, is_hidden
from tensorprobe.mindspore import _internals, _naming
from tensorprobe.mindspore._compiler import Hook, compiler
from tensorprobe.mindspore._dialect import Dialect, Namespace
from tensorprobe.mindspore._diversion import Diversion, Handler, Replacement, copy_of, method

_MOST_PRIMITIVES = 2**14  # A program may construct one for each call.


class Calls:
    """The hooks are made at their first use, and are those of the functions that exist then."""

    def __init__(self, session: Session, dialect: Dialect) -> None:
        self._session, self._dialect = session, dialect
        self._recorder = session.recorder
        self._hooks: dict[bool, list[Hook]] = {}
        self._primitives: dict[int, tuple[Operator, Concealed]] = {}

    def turn_on(self) -> None:
        # Without records of calls, we still must know when a tensor may have changed.
        takes_all = self._recorder.level != "L0"
        if takes_all not in self._hooks:
            self._hooks[takes_all] = [
                *self._on_functions(takes_all),
                *self._on_methods(takes_all),
                *self._on_primitives(takes_all),
            ]
        compiler.put(self._hooks[takes_all])

    def turn_off(self) -> None:
        for hooks in self._hooks.values():
            compiler.lift(hooks)

    def _handler(self, operator: Operator, function: Callable[..., Any]) -> Handler:
        return partial(self._recorder.call_operator, operator, Concealed(function))

    def _on_functions(self, takes_all: bool) -> Iterator[Hook]:
        diverted: set[FunctionType] = set()
        inner = [
            Namespace("Functional", module.__name__, module)
            for module in _internals.inner_operator_modules()
        ]
        for space in (*self._dialect.namespaces, *inner):
            for name, function in _functions_of(space.owner):
                operator = _naming.function_operator(space.prefix, space.name, name)
                is_needed = takes_all or _naming.may_write(name) or "Distributed" in space.prefix
                if operator is None or not is_needed:
                    continue
                if function not in diverted:
                    diverted.add(function)
                    yield Diversion(function, partial(self._handler, operator))
                elif space not in inner and takes_all and not _is_collective(function):
                    # Under each further name, a twin of the function says which one was used.
                    twin = copy_of(function)
                    yield Diversion(twin, partial(self._handler, operator))
                    yield Replacement(space.owner, name, twin)

    def _on_methods(self, takes_all: bool) -> Iterator[Hook]:
        kind = self._dialect.tensor_class
        namespace = "mindspore.Tensor" if self._dialect.name == "mindspore" else "torch.Tensor"
        diverted: set[FunctionType] = set()
        for name in dir(kind):
            stored = inspect.getattr_static(kind, name, None)
            operator = _naming.function_operator("Tensor", namespace, name)
            if operator is None or not (takes_all or _naming.may_write(name)):
                continue
            if isinstance(stored, FunctionType):
                # One that is also a function of a namespace is diverted as that.
                is_shared = stored in diverted or not stored.__qualname__.startswith("Tensor.")
                diverted.add(stored)
                if not is_shared:
                    yield Diversion(stored, partial(self._handler, operator))
                    continue
            elif not isinstance(stored, MethodDescriptorType) or stored.__objclass__ is object:
                continue
            yield Replacement(kind, name, method(self._handler(operator, stored), stored))

    def _on_primitives(self, takes_all: bool) -> Iterator[Hook]:
        functions = {
            function: None
            for kind in _internals.primitive_classes()
            if isinstance(function := vars(kind).get("__call__"), FunctionType)
            and (takes_all or _naming.primitive_writes(kind) or kind.__name__ == "Primitive")
        }
        for function in functions:
            yield Diversion(function, lambda original: partial(self._on_primitive, original))
        if takes_all:
            apply = vars(_internals.CUSTOM_FUNCTION)["apply"].__func__
            yield Diversion(apply, lambda original: partial(self._on_custom_function, original))

    def _on_primitive(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        primitive = args[0]
        if not is_hidden() and self._recorder.wants_calls:
            known = self._primitives.get(id(primitive)) or self._session.guarded(
                self._meet, primitive, function
            )
            if known:
                return self._recorder.call_operator(*known, args[1:], kwargs)
        try:
            return function(*args, **kwargs)
        finally:
            if _internals.has_side_effect(primitive) or "Inplace" in type(primitive).__name__:
                self._recorder.note_unknown_write()

    def _meet(self, primitive: Any, function: Callable[..., Any]) -> tuple[Operator, Concealed]:
        if len(self._primitives) >= _MOST_PRIMITIVES:
            self._primitives.clear()
        known = _naming.primitive_operator(primitive), Concealed(MethodType(function, primitive))
        self._primitives[id(primitive)] = known
        return known

    def _on_custom_function(
        self, apply: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        kind = args[0]
        operator = Operator(f"Function.{kind.__name__}", qualified_name(kind), has_insides=True)
        return self._recorder.call_operator(operator, MethodType(apply, kind), args[1:], kwargs)


def _functions_of(module: Any) -> list[tuple[str, FunctionType]]:
    """A function's own name comes before its other names."""
    members = vars(module).items() if module else ()
    found = [
        (name, value)
        for name, value in members
        if isinstance(value, FunctionType) and not _is_machinery(name, value)
    ]
    return sorted(found, key=lambda item: item[0] != item[1].__name__)


def _is_machinery(name: str, function: FunctionType) -> bool:
    """A module of operators also holds what it has imported to define them."""
    homes = ("mindspore.graph.", "mindspore.common.", "mindspore._", "mindspore.ops._utils")
    return name == function.__name__ and (function.__module__ or "").startswith(homes)


def _is_collective(function: FunctionType) -> bool:
    return function.__module__.endswith("comm_func")
