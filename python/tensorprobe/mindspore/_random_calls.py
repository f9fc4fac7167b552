"""MindSpore's random functions, for those who listen to random calls."""

from __future__ import annotations

import functools
from pathlib import Path
from types import FunctionType
from typing import Any

import mindspore
from mindspore import mint, nn, ops

from tensorprobe._capture.chain import ModuleCall
from tensorprobe._paths import StrPath
from tensorprobe._random_calls import (
    Functions,
    RandomFunctions,
    Watcher,
    dropout_detail,
    no_detail,
    seed_detail,
)
from tensorprobe.mindspore import _host, _seeding
from tensorprobe.mindspore._compiler import Hook, compiler
from tensorprobe.mindspore._diversion import Diversion, Handler, Replacement
from tensorprobe.mindspore._shared_hooks import cell_calls

_DRAWS = """bernoulli bernoulli_ cauchy choice_with_mask exponential_ gamma gumbel_softmax laplace
    log_normal multinomial multinomial_with_replacement normal normal_ poisson rand rand_like
    randint randint_like randn randn_like random_ random_categorical random_gamma random_poisson
    randperm rrelu shuffle standard_laplace standard_normal uniform uniform_""".split()
_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d")
_DROPOUT_LAYERS = tuple(kind for name, kind in vars(nn).items() if name.startswith("Dropout"))


class _MindSporeFunctions(RandomFunctions):
    def __init__(self) -> None:
        super().__init__(mindspore.__file__)
        self._hooks: list[Hook] = []

    def _functions(self) -> list[Functions]:
        functions: list[Functions] = [
            (mindspore, "mindspore", ["set_seed", "manual_seed", "seed"], seed_detail),
        ]
        for owner, name in ((ops, "ops"), (mint, "mint"), (mindspore.Tensor, "Tensor")):
            functions.append((owner, f"mindspore.{name}", _present(owner, _DRAWS), no_detail))
        for owner, name in ((ops, "ops"), (mint.nn.functional, "mint.nn.functional")):
            functions.append((owner, f"mindspore.{name}", _present(owner, _DROPOUTS), _of_function))
        return functions

    def _replace(self, owner: object, name: str, watcher: Watcher) -> None:
        function = getattr(owner, name)
        if isinstance(function, FunctionType):
            self._hooks.append(Diversion(function, functools.partial(_handler, watcher)))
        else:
            self._hooks.append(
                Replacement(owner, name, functools.wraps(function)(watcher(function)))
            )

    def _is_tracing(self) -> bool:
        return False  # The hooks are lifted while a compiler runs.

    def _install(self) -> None:
        super()._install()
        compiler.put(self._hooks)
        cell_calls(nn.Cell).add(self._on_cell)

    def _uninstall(self) -> None:
        if self._hooks:
            cell_calls(nn.Cell).remove(self._on_cell)
        compiler.lift(self._hooks)
        self._hooks = []

    def _on_cell(
        self, call: ModuleCall, cell: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if isinstance(cell, _DROPOUT_LAYERS):
            name = type(cell).__name__.removesuffix("Ext")
            call = self._watched(f"mindspore.nn.{name}", _of_layer, call)
        return call(cell, args, kwargs)


def _handler(watcher: Watcher, function: Any) -> Handler:
    watched = watcher(function)
    return lambda args, kwargs: watched(*args, **kwargs)


def _present(owner: object, names: Any) -> list[str]:
    return [name for name in names if hasattr(owner, name)]


def _of_function(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    is_removed = _seeding.options["seed_all_rm_dropout"]
    return None if is_removed else dropout_detail("dropout")(args, kwargs)


def _of_layer(args: tuple[Any, ...], _kwargs: dict[str, Any]) -> str | None:
    layer = args[0]
    share = round(1 - layer.keep_prob, 12) if layer.p is None else layer.p
    return _of_function((None, share, layer.training), {})


random_functions = _MindSporeFunctions()


def random_save(output_path: StrPath = "./output") -> None:
    """From now on, write each call of a random function, with its stack, to a CSV file there."""
    random_functions.save(Path(output_path).absolute(), *_host.place_in_job())
