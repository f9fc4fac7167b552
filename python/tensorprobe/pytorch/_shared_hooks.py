"""Hooks that PyTorch has room for only once, shared by the recorder and by monitors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tensorprobe._capture.chain import ModuleCall, ModuleChain
from tensorprobe.pytorch import _internals

OperatorLink = Callable[[str, Callable[[], Any], dict[str, Any]], Any]


@_internals.not_compiled
def _call_module(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _internals.call_module(module, *args, **kwargs)


def _install(call: ModuleCall | None) -> None:
    if call is None:
        _internals.unwrap_module_calls()
    else:
        _internals.wrap_module_calls(call)


module_calls = ModuleChain(_call_module, _install)


class OperatorChain:
    """Has each call of some operators go through `link(name, run, arguments)`, for each link."""

    def __init__(self, namespace: str, names: list[str]) -> None:
        self._namespace, self._names = namespace, names
        self._links: list[OperatorLink] = []
        self._end: Callable[[], None] = lambda: None

    def add(self, link: OperatorLink) -> None:
        if not self._links:
            self._end = _internals.intercept(self._namespace, self._names, self._call)
        self._links.append(link)

    def remove(self, link: OperatorLink) -> None:
        self._links.remove(link)
        if not self._links:
            self._end()

    def _call(self, name: str, run: Callable[[], Any], arguments: dict[str, Any]) -> Any:
        for link in self._links:
            run = partial(link, name, run, arguments)
        return run()
