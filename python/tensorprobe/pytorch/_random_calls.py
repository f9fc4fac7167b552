"""PyTorch's random functions, for those who listen to random calls.

The functions are replaced. A mode would see fewer of them, and turn off attention's fast paths.
"""

from __future__ import annotations

from pathlib import Path

import torch
import torch.nn.functional as F

from tensorprobe import _core
from tensorprobe._patches import Patches
from tensorprobe._paths import StrPath
from tensorprobe._random_calls import (
    Functions,
    RandomFunctions,
    Watcher,
    dropout_detail,
    no_detail,
    seed_detail,
)
from tensorprobe.pytorch import _host, _internals, _seeding

_patches = Patches()


class _TorchFunctions(RandomFunctions):
    def _functions(self) -> list[Functions]:
        functions: list[Functions] = [
            (torch, "torch", _seeding.TORCH_DRAWS, no_detail),
            (torch, "torch", ["manual_seed", "seed"], seed_detail),
            (torch.random, "torch", ["manual_seed", "seed"], seed_detail),
            (torch.cuda, "torch.cuda", ["manual_seed", "manual_seed_all"], seed_detail),
            (torch.Tensor, "torch.Tensor", _seeding.TENSOR_DRAWS, no_detail),
        ]
        for name, place in _seeding.DROPOUTS.items():
            functions.append((F, "torch.nn.functional", [name], dropout_detail(name, *place)))
        return functions

    def _replace(self, owner: object, name: str, watcher: Watcher) -> None:
        watched = watcher(getattr(owner, name))
        _seeding.replace(_patches, owner, name, _internals.not_compiled(watched))

    @_internals.not_compiled
    def _is_tracing(self) -> bool:
        return _internals.is_tracing()

    def _install(self) -> None:
        _internals.before_each_compilation(_give_way)
        super()._install()

    def _uninstall(self) -> None:
        _patches.restore()


random_functions = _TorchFunctions(torch.__file__)


def random_save(output_path: StrPath = "./output") -> None:
    """From now on, write each call of a random function, with its stack, to a CSV file there."""
    random_functions.save(Path(output_path).absolute(), *_host.place_in_job())


def _give_way() -> None:
    """Dynamo knows the random functions by their identity, and could not trace ours."""
    listeners = list(random_functions._listeners)
    if listeners:
        _core.warn("random calls are no longer recorded, since torch.compile has begun its work")
    for listener in listeners:
        random_functions.stop_listening(listener)
