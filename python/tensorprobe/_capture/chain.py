"""A hook that a framework has room for only once, shared by the recorder and by monitors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

ModuleCall = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
ModuleLink = Callable[[ModuleCall, Any, tuple[Any, ...], dict[str, Any]], Any]


class ModuleChain:
    """Each link is given the next. The innermost call runs the module itself.

    `install` is given what is to stand in for `plain`, or None once nothing is.
    """

    def __init__(self, plain: ModuleCall, install: Callable[[ModuleCall | None], None]) -> None:
        self._plain, self._install = plain, install
        self._innermost: ModuleCall | None = None
        self._links: list[ModuleLink] = []

    def set_innermost(self, call: ModuleCall | None) -> None:
        self._innermost = call
        self._update()

    def add(self, link: ModuleLink) -> None:
        self._links.append(link)
        self._update()

    def remove(self, link: ModuleLink) -> None:
        self._links.remove(link)
        self._update()

    def _update(self) -> None:
        call = self._innermost or self._plain
        for link in self._links:
            call = partial(link, call)
        self._install(None if call is self._plain else call)
