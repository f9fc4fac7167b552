"""Hooks that PyTorch has room for only once, shared by the recorder and by monitors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tensorprobe.pytorch import _internals

ModuleCall = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
ModuleLink = Callable[[ModuleCall, Any, tuple[Any, ...], dict[str, Any]], Any]
OperatorLink = Callable[[str, Callable[[], Any], dict[str, Any]], Any]


@_internals.not_compiled
def _call_module(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _internals.call_module(module, *args, **kwargs)


class _ModuleChain:
    """Each link is given the next. The innermost call runs the module itself."""

    def __init__(self) -> None:
        self._innermost: ModuleCall | None = None
        self._links: list[ModuleLink] = []

    def set_innermost(self, call: ModuleCall | None) -> None:
        self._innermost = call
        self._install()

    def add(self, link: ModuleLink) -> None:
        self._links.append(link)
        self._install()

    def remove(self, link: ModuleLink) -> None:
        self._links.remove(link)
        self._install()

    def _install(self) -> None:
        call = self._innermost or _call_module
        for link in self._links:
            call = partial(link, call)
        if call is _call_module:
            _internals.unwrap_module_calls()
        else:
            _internals.wrap_module_calls(call)


module_calls = _ModuleChain()


class OperatorChain:
    """Has each call of some operators go through `link(name, run, arguments)`, for each link."""

    def __init__(self, namespace: str, names: list[str]) -> None:
        self._namespace, self._names = namespace, names
        self._links: list[OperatorLink] = []
        self._library: object = None

    def add(self, link: OperatorLink) -> None:
        if not self._links:
            self._library = _internals.intercept(self._namespace, self._names, self._call)
        self._links.append(link)

    def remove(self, link: OperatorLink) -> None:
        self._links.remove(link)
        if not self._links:
            _internals.end_interception(self._library)

    def _call(self, name: str, run: Callable[[], Any], arguments: dict[str, Any]) -> Any:
        for link in self._links:
            run = partial(link, name, run, arguments)
        return run()
