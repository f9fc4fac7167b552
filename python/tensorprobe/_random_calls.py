"""Sees the calls of Python's, NumPy's and a framework's random functions, and changes none."""

from __future__ import annotations

import collections
import inspect
import numbers
import os
import random
import sys
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

from tensorprobe import _core
from tensorprobe._seeding import numpy_random

# It is given the function's name, its seed or probability, and the caller's frame.
_Listener = Callable[[str, str, FrameType], None]
# That detail, from a call's arguments. None if the call draws nothing.
Detail = Callable[[tuple[Any, ...], dict[str, Any]], str | None]
# It is given a function, and returns what stands in for it.
Watcher = Callable[[Callable[..., Any]], Callable[..., Any]]
# Their owner, what it is called, and their names.
Functions = tuple[object, str, list[str], Detail]

_NOT_DRAWS = ("seed", "getstate", "setstate", "get_state", "set_state")
_inside = threading.local()


class RandomFunctions(ABC):
    """They are replaced while anything listens."""

    def __init__(self, framework_file: str) -> None:
        folders = (Path(framework_file).parent, Path(__file__).parent)
        self.libraries = (*(f"{folder}{os.sep}" for folder in folders), random.__file__)
        self._listeners: list[_Listener] = []

    @abstractmethod
    def _functions(self) -> list[Functions]:
        """The framework's own."""

    @abstractmethod
    def _replace(self, owner: object, name: str, watcher: Watcher) -> None: ...

    @abstractmethod
    def _is_tracing(self) -> bool: ...

    def save(self, folder: Path, rank: int, ranks: int) -> None:
        log = _Log(folder, rank, ranks)
        self._listeners[:] = [one for one in self._listeners if not isinstance(one, _Log)]
        self.listen(log)

    def listen(self, listener: _Listener) -> None:
        self._listeners.append(listener)
        self._uninstall()
        self._install()

    def stop_listening(self, listener: _Listener) -> None:
        if listener in self._listeners:
            self._listeners.remove(listener)
        if not self._listeners:
            self._uninstall()

    def _install(self) -> None:
        for owner, prefix, names, detail in self._functions() + _host_functions():
            for name in names:
                self._replace(owner, name, partial(self._watched, f"{prefix}.{name}", detail))

    @abstractmethod
    def _uninstall(self) -> None: ...

    def _watched(
        self, name: str, detail: Detail, function: Callable[..., Any]
    ) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            if self._is_tracing() or getattr(_inside, "is_set", False):
                return function(*args, **kwargs)
            _inside.is_set = True
            try:
                self._tell(name, detail, args, kwargs, sys._getframe(1))
                return function(*args, **kwargs)
            finally:
                _inside.is_set = False

        return watched

    def _tell(
        self,
        name: str,
        detail: Detail,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        frame: FrameType,
    ) -> None:
        for listener in list(self._listeners):
            try:
                if (text := detail(args, kwargs)) is not None:
                    listener(name, text, frame)
            except Exception as error:
                _core.warn(f"random calls are no longer recorded: {error}")
                self.stop_listening(listener)


class RandomCallCount:
    """How often each function was called from each line of the program."""

    def __init__(self, functions: RandomFunctions) -> None:
        self._functions = functions
        self.is_in_forward = False
        self._counts: collections.Counter[tuple[str, str, str, int, str, bool]]
        self._counts = collections.Counter()
        functions.listen(self._count)

    def stop(self) -> None:
        self._functions.stop_listening(self._count)

    def sites(self) -> list[tuple[str, str, traceback.FrameSummary, int, bool]]:
        return [
            (function, detail, traceback.FrameSummary(file, line, caller), count, is_in_forward)
            for (function, detail, file, line, caller, is_in_forward), count in list(
                self._counts.items()
            )
        ]

    def _count(self, function: str, detail: str, frame: FrameType) -> None:
        libraries = self._functions.libraries
        while frame.f_back is not None and frame.f_code.co_filename.startswith(libraries):
            frame = frame.f_back
        place = (frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name)
        self._counts[(function, detail, *place, self.is_in_forward)] += 1


class _Log:
    """A forked process, such as a loader's worker, gets a file of its own."""

    def __init__(self, folder: Path, rank: int, ranks: int) -> None:
        self._folder = folder
        self._process = os.getpid()
        self._file = _core.RandomLog(folder, f"rank{rank}" if ranks > 1 else f"proc{self._process}")

    def __call__(self, function: str, _detail: str, frame: FrameType) -> None:
        if self._process != os.getpid():
            self._process = os.getpid()
            self._file = _core.RandomLog(self._folder, f"proc{self._process}")
        self._file.add(function, traceback.StackSummary.extract(traceback.walk_stack(frame)))


def draws_of(module: Any) -> list[str]:
    """The module's functions that are methods of its one hidden generator."""
    generator = inspect.unwrap(module.random).__self__
    return [
        name
        for name, value in vars(module).items()
        if getattr(inspect.unwrap(value), "__self__", None) is generator and name not in _NOT_DRAWS
    ]


def _host_functions() -> list[Functions]:
    functions: list[Functions] = [
        (random, "random", draws_of(random), no_detail),
        (random, "random", ["seed"], seed_detail),
    ]
    if numpy := numpy_random():
        functions.append((numpy, "np.random", draws_of(numpy), no_detail))
        functions.append((numpy, "np.random", ["seed", "default_rng"], seed_detail))
    return functions


def no_detail(_args: tuple[Any, ...], _kwargs: dict[str, Any]) -> str:
    return ""


def seed_detail(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    seed = next(iter([*args, *kwargs.values()]), None)
    parts = seed if isinstance(seed, list | tuple) else [seed]
    if all(isinstance(part, numbers.Real) for part in parts):
        return "seed " + " ".join(map(str, parts))
    return "no seed" if seed is None else f"a {type(seed).__name__}"


def dropout_detail(name: str, keyword: str = "p", position: int = 1) -> Detail:
    is_attention = keyword != "p"

    def detail(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
        usual = 0.0 if is_attention else 0.5
        probability = args[position] if len(args) > position else kwargs.get(keyword, usual)
        is_training = is_attention or (
            args[2] if len(args) > 2 else kwargs.get("training", "alpha" not in name)
        )
        if not isinstance(probability, numbers.Real):
            return ""
        return f"p={float(probability)}" if is_training and probability != 0 else None

    return detail
