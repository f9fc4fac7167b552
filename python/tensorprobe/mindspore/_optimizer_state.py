"""Reads an optimizer's parameters, options and state, under the names that PyTorch gives them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from mindspore import Tensor, nn

from tensorprobe.mindspore import _host, _internals, _tensors
from tensorprobe.mindspore._shared_hooks import OPTIMIZER_TYPES

_STATE_NAMES = {
    **dict.fromkeys(("moment1", "moments1"), "exp_avg"),
    **dict.fromkeys(("moment2", "moments2"), "exp_avg_sq"),
    "vhat": "max_exp_avg_sq",
}
_OPTION_NAMES = {
    **{name: name for name in ("eps", "momentum", "dampening", "nesterov", "rho", "centered")},
    "epsilon": "eps",
    "use_amsgrad": "amsgrad",
}


class Member(NamedTuple):
    parameter: Any
    options: dict[str, Any]
    state: dict[str, Any]


def members_of(optimizer: Any) -> list[Member]:
    """In the order of the gradients that it is called with. Call it inside `Hidden`."""
    parameters, inner = tuple(optimizer.parameters), _innermost(optimizer)
    if isinstance(inner, nn.Optimizer):
        options = _classic_options(inner, optimizer if isinstance(optimizer, nn.LARS) else inner)
    else:
        options = _grouped_options(inner)
    states = dict(_states(inner, parameters))
    return [
        Member(parameter, own, {name: tensors[index] for name, tensors in states.items()})
        for index, (parameter, own) in enumerate(zip(parameters, options, strict=True))
    ]


def steps_taken(optimizer: Any) -> int | None:
    """None for an optimizer that does not count them."""
    optimizer = _innermost(optimizer)
    if isinstance(optimizer, nn.Optimizer):
        steps = int(_plain(optimizer.global_step))
        kind: type = type(optimizer)
        return steps if steps or _counts_steps(kind) else None
    counter = getattr(optimizer, "state_step", None)
    if not isinstance(counter, Tensor) or counter.size != 1:
        return None
    # Those of mint's AdamW and FusedAdamW start at -1.
    modules = [kind.__module__ for kind in type(optimizer).__mro__]
    return int(_plain(counter)) + any(".mint." in one and one.endswith("adamw") for one in modules)


def fingerprint_of(optimizer: Any) -> object:
    """Tensors do not count their changes. Most optimizers count their steps."""
    if (steps := steps_taken(optimizer)) is not None:
        return steps
    smallest = _tensors.on_host(min(optimizer.parameters, key=lambda one: one.size))
    return _internals.bytes_of(smallest)


def _innermost(optimizer: Any) -> Any:
    """LARS and its like leave the update to another."""
    inner = getattr(optimizer, "opt", None)
    if not isinstance(inner, OPTIMIZER_TYPES):
        return optimizer
    has_same = [*map(id, inner.parameters)] == [*map(id, optimizer.parameters)]
    return _innermost(inner) if has_same else optimizer


@functools.cache
def _counts_steps(kind: type) -> bool:
    """nn.Optimizer leaves that to each subclass, and the one in its documentation does not."""
    subclasses = kind.__mro__[: kind.__mro__.index(nn.Optimizer)]
    return any(one.__module__.startswith("mindspore.") for one in subclasses) or any(
        "global_step" in inspect.unwrap(method).__code__.co_names
        for one in subclasses
        for method in vars(one).values()
        if isinstance(method, FunctionType)
    )


def _states(optimizer: Any, parameters: tuple[Any, ...]) -> Iterator[tuple[str, tuple[Any, ...]]]:
    for name, held in vars(optimizer).items():
        if not isinstance(held, tuple) or len(held) != len(parameters):
            continue
        if all(
            isinstance(one, Tensor) and one is not parameter and one.shape == parameter.shape
            for one, parameter in zip(held, parameters, strict=True)
        ):
            is_momentum = name in ("accum", "moments") and hasattr(optimizer, "momentum")
            yield "momentum_buffer" if is_momentum else _STATE_NAMES.get(name, name), held


def _grouped_options(optimizer: Any) -> Iterator[dict[str, Any]]:
    for group in optimizer.param_groups:
        plain = {key: _plain(value) for key, value in group.items() if key != "params"}
        yield from [{key: value for key, value in plain.items() if value is not None}] * len(
            group["params"]
        )


def _classic_options(optimizer: Any, decayer: Any) -> Iterator[dict[str, Any]]:
    """`decayer` is the one that applies the weight decay."""
    common = {
        name: _plain(getattr(optimizer, key))
        for key, name in _OPTION_NAMES.items()
        if hasattr(optimizer, key)
    }
    if hasattr(optimizer, "beta1") and hasattr(optimizer, "beta2"):
        common["betas"] = _plain(optimizer.beta1), _plain(optimizer.beta2)
    if getattr(optimizer, "use_nesterov", False):
        common["nesterov"] = True
    if optimizer.loss_scale != 1:
        common["loss_scale"] = optimizer.loss_scale
    values: dict[int, Any] = {}

    def value_at(given: Any, index: int) -> Any:
        one = given[index] if isinstance(given, tuple | nn.CellList) else given
        if id(one) not in values:
            values[id(one)] = _scheduled(one, optimizer.global_step)
        return values[id(one)]

    # Unless they are in groups, parameters with beta or gamma in their names do not decay.
    for index, decays in enumerate(decayer.decay_flags):
        decay = value_at(decayer.weight_decay, index) if decays else 0.0
        own = {"lr": value_at(optimizer.learning_rate, index), **common, "weight_decay": decay}
        yield {key: value for key, value in own.items() if value is not None}


def _scheduled(value: Any, step: Any) -> Any:
    if not isinstance(value, nn.Cell):
        return _plain(value)
    # A schedule of the user's may have a state, which another call would change.
    if _host.is_graph_mode() or not type(value).__module__.startswith("mindspore."):
        return None
    with _internals.own_operations():
        return _plain(value(step))


def _plain(value: Any) -> Any:
    """None for what is no option. A float32 becomes the shortest number that rounds to it."""
    if isinstance(value, Tensor):
        if value.size != 1 or not _internals.has_values(value):
            return None
        number = _internals.TENSOR_BASE.asnumpy(value).reshape(())[()]
        return float(str(number)) if isinstance(number, np.floating) else number.item()
    if isinstance(value, tuple | list):
        items = tuple(map(_plain, value)) if len(value) == 2 else (None,)
        return None if None in items else items
    return value if isinstance(value, bool | int | float | str) else None
