"""`tensorprobe run` puts this folder on PYTHONPATH, so every Python of the job imports this first.

It waits for the program to import a framework, and then attaches the recorder. It must run on any
Python 3 that the job happens to start, with or without tensorprobe installed.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

_FOLDER = Path(__file__).resolve().parent
_ADAPTERS = {"torch": "pytorch", "mindspore": "mindspore"}
_unfinished: set[str] = set()


def _after_framework(package: str) -> None:
    adapter = _ADAPTERS[package]
    if f"tensorprobe.{adapter}" in sys.modules:
        _unfinished.add(adapter)  # It is the adapter that has imported its framework.
    else:
        _attach(adapter)


def _after_adapter(package: str) -> None:
    adapter = package.rpartition(".")[2]
    if adapter in _unfinished:
        _attach(adapter)


def _attach(adapter: str) -> None:
    tensor_type = getattr(sys.modules.get("torch"), "Tensor", object)
    if adapter == "pytorch" and any("mindspore" in str(kind) for kind in tensor_type.__mro__):
        return  # This torch is MSAdapter's, which MindSpore's adapter records.
    try:
        importlib.import_module("tensorprobe._run").attach(adapter, os.environ["TENSORPROBE_RUN"])
    except Exception as error:
        print(f"tensorprobe: {sys.executable} is not recorded: {error}", file=sys.stderr)


class _AfterImport:
    """A finder that leaves the finding to the others, and has the loader call us afterwards."""

    def __init__(self, package: str, then: Callable[[str], None]) -> None:
        self._package, self._then = package, then
        self._is_searching = False

    def find_spec(
        self, name: str, _path: Sequence[str] | None, _target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != self._package or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            self._follow(spec.loader)
        return spec

    def _follow(self, loader: Any) -> None:
        execute = loader.exec_module

        def execute_and_attach(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == self._package and self in sys.meta_path:
                sys.meta_path.remove(self)
                self._then(self._package)

        loader.exec_module = execute_and_attach


def _run_hidden_sitecustomize() -> None:
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != _FOLDER]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    if "TENSORPROBE_RUN" in os.environ:
        sys.meta_path[:0] = [
            *(_AfterImport(name, _after_framework) for name in _ADAPTERS),
            *(_AfterImport(f"tensorprobe.{name}", _after_adapter) for name in _ADAPTERS.values()),
        ]
    _run_hidden_sitecustomize()
