"""Diverts the calls of a function by giving it other code.

Unlike a wrapper under its name, that reaches the references that a program already holds
(`self.activation = ops.gelu`), and leaves none of ours behind for the compiler to trip over.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

Handler = Callable[[tuple[Any, ...], dict[str, Any]], Any]


def copy_of(function: FunctionType) -> FunctionType:
    copy = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    copy.__module__, copy.__doc__ = function.__module__, function.__doc__
    vars(copy).update(vars(function))
    return copy


@functools.cache
def _template(free_count: int) -> CodeType:
    """A function only takes code that has as many free variables as its own."""
    names = ", ".join(f"_{index}" for index in range(free_count))
    source = (
        f"def outer({names}):\n"
        " def diverted(*args, **kwargs):\n"
        f"  {f'nonlocal {names}' if names else 'pass'}\n"
        "  handler = 'handler'\n"
        "  return handler(args, kwargs)\n"
    )
    code = compile(source, __file__, "exec")
    for _ in range(2):
        code = next(item for item in code.co_consts if isinstance(item, CodeType))
    return code


# The uppermost on each function. Thousands come and go with each step, so that allocates nothing.
_tops: dict[FunctionType, Diversion | None] = {}


class Diversion:
    """`handler_of` is given a function that does what the diverted one did."""

    __slots__ = (
        "_below",
        "_code",
        "_function",
        "_handler_of",
        "_original",
        "_stand_in",
        "_was_wrapper",
    )

    def __init__(self, function: FunctionType, handler_of: Callable[[Any], Handler]) -> None:
        self._function, self._handler_of = function, handler_of
        self._below: Diversion | None = None
        self._prepare()

    def _prepare(self) -> None:
        self._original = copy_of(self._function)
        self._code = self._function.__code__
        self._was_wrapper = hasattr(self._function, "__wrapped__")
        handler = self._handler_of(self._original)
        template = _template(len(self._code.co_freevars))
        constants = (handler if item == "handler" else item for item in template.co_consts)
        self._stand_in = template.replace(co_consts=tuple(constants), co_name=self._code.co_name)

    def put(self) -> None:
        function: Any = self._function
        if function.__code__ is not self._code:
            self._prepare()  # Somebody has changed it, as seed_all may.
        self._below, _tops[function] = _tops.get(function), self
        function.__code__ = self._stand_in
        if not self._was_wrapper:
            function.__wrapped__ = self._original  # For inspect, and so for MindSpore's parser.

    def lift(self) -> None:
        """The recorder, a monitor and a snapshot each come and go in their own time."""
        function: Any = self._function
        top = _tops.get(function)
        if top is not None and top is not self:
            top.lift()
            self.lift()
            top.put()
            return
        _tops[function], self._below = self._below, None
        if function.__code__ is self._stand_in:
            function.__code__ = self._code
        if not self._was_wrapper:
            function.__dict__.pop("__wrapped__", None)


class Replacement:
    """An attribute of a class or a module, for where there is no Python function to divert."""

    __slots__ = ("_name", "_owner", "_stand_in", "_stored")

    def __init__(self, owner: object, name: str, stand_in: object) -> None:
        self._owner, self._name, self._stand_in = owner, name, stand_in
        self._stored = vars(owner).get(name)

    def put(self) -> None:
        if vars(self._owner).get(self._name) is self._stored:
            setattr(self._owner, self._name, self._stand_in)

    def lift(self) -> None:
        if vars(self._owner).get(self._name) is not self._stand_in:
            return
        if self._stored is None:
            delattr(self._owner, self._name)
        else:
            setattr(self._owner, self._name, self._stored)


def method(handler: Handler, like: Any) -> Callable[..., Any]:
    def diverted(*args: Any, **kwargs: Any) -> Any:
        return handler(args, kwargs)

    return functools.update_wrapper(diverted, like)
