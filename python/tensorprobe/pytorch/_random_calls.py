"""Sees the calls of Python's, NumPy's and PyTorch's random functions, and changes none.

The functions are replaced. A mode would see fewer of them, and turn off attention's fast paths.
"""

from __future__ import annotations

import collections
import numbers
import os
import random
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import torch
import torch.nn.functional as F

from tensorprobe import _core
from tensorprobe._patches import Patches
from tensorprobe.pytorch import _host, _internals, _seeding

# It is given the function's name, its seed or probability, and the caller's frame.
_Listener = Callable[[str, str, FrameType], None]
# That detail, from a call's arguments. None if the call draws nothing.
_Detail = Callable[[tuple[Any, ...], dict[str, Any]], str | None]

_LIBRARIES = (
    f"{Path(torch.__file__).parent}{os.sep}",
    f"{Path(__file__).parent.parent}{os.sep}",
    random.__file__,
)

_patches = Patches()
_listeners: list[_Listener] = []
_inside = threading.local()


class RandomCallCount:
    """How often each function was called from each line of the program."""

    def __init__(self) -> None:
        self.is_in_forward = False
        self._counts: collections.Counter[tuple[str, str, str, int, str, bool]]
        self._counts = collections.Counter()
        _listen(self._count)

    def stop(self) -> None:
        _stop_listening(self._count)

    def sites(self) -> list[tuple[str, str, traceback.FrameSummary, int, bool]]:
        return [
            (function, detail, traceback.FrameSummary(file, line, caller), count, is_in_forward)
            for (function, detail, file, line, caller, is_in_forward), count in list(
                self._counts.items()
            )
        ]

    def _count(self, function: str, detail: str, frame: FrameType) -> None:
        while frame.f_back is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
            frame = frame.f_back
        place = (frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name)
        self._counts[(function, detail, *place, self.is_in_forward)] += 1


class _Log:
    """A forked process, such as a loader's worker, gets a file of its own."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        rank, ranks = _host.place_in_job()
        self._process = os.getpid()
        self._file = _core.RandomLog(folder, f"rank{rank}" if ranks > 1 else f"proc{self._process}")

    def __call__(self, function: str, _detail: str, frame: FrameType) -> None:
        if self._process != os.getpid():
            self._process = os.getpid()
            self._file = _core.RandomLog(self._folder, f"proc{self._process}")
        self._file.add(function, traceback.StackSummary.extract(traceback.walk_stack(frame)))


def random_save(output_path: str | os.PathLike[str] = "./output") -> None:
    """From now on, write each call of a random function, with its stack, to a CSV file there."""
    log = _Log(Path(output_path).absolute())
    _listeners[:] = [listener for listener in _listeners if not isinstance(listener, _Log)]
    _listen(log)


def _listen(listener: _Listener) -> None:
    _listeners.append(listener)
    _patches.restore()
    _internals.before_each_compilation(_give_way)
    for owner, prefix, names, detail in _functions():
        for name in names:
            wrapper = _watched(getattr(owner, name), f"{prefix}.{name}", detail)
            _seeding.replace(_patches, owner, name, wrapper)


def _stop_listening(listener: _Listener) -> None:
    if listener in _listeners:
        _listeners.remove(listener)
    if not _listeners:
        _patches.restore()


def _give_way() -> None:
    """Dynamo knows the random functions by their identity, and could not trace ours."""
    if _listeners:
        _core.warn("random calls are no longer recorded, since torch.compile has begun its work")
    for listener in list(_listeners):
        _stop_listening(listener)


def _functions() -> list[tuple[object, str, list[str], _Detail]]:
    functions: list[tuple[object, str, list[str], _Detail]] = [
        (torch, "torch", _seeding.TORCH_DRAWS, _no_detail),
        (torch, "torch", ["manual_seed", "seed"], _seed),
        (torch.random, "torch", ["manual_seed", "seed"], _seed),
        (torch.cuda, "torch.cuda", ["manual_seed", "manual_seed_all"], _seed),
        (torch.Tensor, "torch.Tensor", _seeding.TENSOR_DRAWS, _no_detail),
        (random, "random", _seeding.draws_of(random), _no_detail),
        (random, "random", ["seed"], _seed),
    ]
    for name, (keyword, position) in _seeding.DROPOUTS.items():
        functions.append((F, "torch.nn.functional", [name], _probability(name, keyword, position)))
    if numpy_random := _seeding.numpy_random():
        functions.append((numpy_random, "np.random", _seeding.draws_of(numpy_random), _no_detail))
        functions.append((numpy_random, "np.random", ["seed", "default_rng"], _seed))
    return functions


def _watched(function: Callable[..., Any], name: str, detail: _Detail) -> Callable[..., Any]:
    @_internals.not_compiled
    def watched(*args: Any, **kwargs: Any) -> Any:
        if _internals.is_tracing() or getattr(_inside, "is_set", False):
            return function(*args, **kwargs)
        _inside.is_set = True
        try:
            _tell(name, detail, args, kwargs, sys._getframe(1))
            return function(*args, **kwargs)
        finally:
            _inside.is_set = False

    return watched


def _tell(
    name: str, detail: _Detail, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType
) -> None:
    for listener in list(_listeners):
        try:
            if (text := detail(args, kwargs)) is not None:
                listener(name, text, frame)
        except Exception as error:
            _core.warn(f"random calls are no longer recorded: {error}")
            _stop_listening(listener)


def _no_detail(_args: tuple[Any, ...], _kwargs: dict[str, Any]) -> str:
    return ""


def _seed(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    seed = next(iter([*args, *kwargs.values()]), None)
    parts = seed if isinstance(seed, list | tuple) else [seed]
    if all(isinstance(part, numbers.Real) for part in parts):
        return "seed " + " ".join(map(str, parts))
    return "no seed" if seed is None else f"a {type(seed).__name__}"


def _probability(name: str, keyword: str, position: int) -> _Detail:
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
