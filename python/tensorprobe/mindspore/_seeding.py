"""Makes two runs draw the same random numbers."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import mindspore
from mindspore import mint, nn, ops

from tensorprobe import _core
from tensorprobe._patches import Patches
from tensorprobe._seeding import seed_process
from tensorprobe.mindspore._compiler import compiler

_patches = Patches()
_undo: list[tuple[Any, Any, Any, Any]] = []
# Those of the last seed_all that change what is drawn.
options: dict[str, object] = {"seed_all_rm_dropout": False}


def seed_all(seed: int = 1234, mode: bool = False, rm_dropout: bool = False) -> None:
    """Seed Python, NumPy and MindSpore. Call it before the model is constructed.

    `mode` goes to `mindspore.set_deterministic`. `rm_dropout` makes dropout drop nothing, since two
    devices, or two frameworks, draw different masks from one seed.
    """
    seed_process(seed, mode)
    if not _set_deterministic(bool(mode)):
        seed_process(seed, not mode)
    mindspore.set_seed(seed)
    mindspore.manual_seed(seed)
    options["seed_all_rm_dropout"] = bool(rm_dropout)
    with compiler.aside():
        _restore_dropout()
        if rm_dropout:
            _remove_dropout()


def _set_deterministic(is_on: bool) -> bool:
    """Whether it is so now. MindSpore lets a process choose only once."""
    if is_on != (mindspore.get_context("deterministic") == "ON"):
        try:
            mindspore.set_deterministic(is_on)
        except RuntimeError as error:
            state = "off" if is_on else "on"
            _core.warn(f"seed_all(mode={is_on}) leaves deterministic computing {state}: {error}")
            return False
    return True


# What stands in for dropout has a source that MindSpore's compiler can read.


def _keep_all(input: Any, *_args: Any, **_kwargs: Any) -> Any:
    return input


def _pass_on(_self: Any, input: Any) -> Any:
    return input


def _remove_dropout() -> None:
    for space in (nn, mint.nn):
        for name, kind in vars(space).items():
            if name.startswith("Dropout") and isinstance(kind, type):
                _patches.set(kind, "construct", _pass_on)
    functions = {
        inspect.unwrap(function): None
        for space in (ops, mint.nn.functional)
        for name, function in vars(space).items()
        if name.startswith("dropout") and inspect.isfunction(function)
    }
    # With other code, they are also changed for those who have already imported them.
    for function in functions:
        _undo.append((function, function.__code__, function.__defaults__, function.__kwdefaults__))
        function.__code__ = _keep_all.__code__
        function.__defaults__ = function.__kwdefaults__ = None
    for kind in (ops.Dropout, ops.Dropout2D, ops.Dropout3D):
        _patches.set(kind, "__init__", _keeping_all(kind.__init__))


def _keeping_all(construct: Callable[..., None]) -> Callable[..., None]:
    def construct_harmless(self: Any, *args: Any, **kwargs: Any) -> None:
        kwargs.pop("keep_prob", None)
        construct(self, 1.0, *args[1:], **kwargs)

    return construct_harmless


def _restore_dropout() -> None:
    _patches.restore()
    while _undo:
        function, *parts = _undo.pop()
        function.__code__, function.__defaults__, function.__kwdefaults__ = parts
