"""Watches an eager run, or puts the errors of check/module_noise.h into each of its operators."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tensorprobe import _core
from tensorprobe._core import Behaviour
from tensorprobe._nesting import mapped
from tensorprobe._refusal import Unchecked
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._host import view_of
from tensorprobe.pytorch._replay.devices import products_on
from tensorprobe.pytorch._replay.float64 import is_free_float, name_of, outputs_of, use_of, widest
from tensorprobe.pytorch._replay.judgement import dense
from tensorprobe.pytorch._replay.layout import is_inexact, is_plain, laid_out
from tensorprobe.pytorch._replay.nesting import tensors_in

_COLLECTIVES = ("c10d", "c10d_functional", "_c10d_functional", "_dtensor", "symm_mem")


def _floats_in(value: Any) -> list[Tensor]:
    return [tensor for tensor in tensors_in(value) if is_inexact(tensor) and is_plain(tensor)]


def _rounding_name(func: Any, args: Any, kwargs: dict[str, Any]) -> str | None:
    """The name by which the model of the noise should know it. None if it does not round."""
    name, sources = name_of(func, args, kwargs), _floats_in((args, kwargs))
    if not sources:
        return None
    if name in ("_to_copy", "copy_"):  # A compiler may leave out a cast to a coarser dtype.
        dtype = args[0].dtype if name == "copy_" else kwargs.get("dtype") or args[0].dtype
        own = torch.finfo(sources[-1].dtype).eps
        return "mul" if dtype.is_floating_point and torch.finfo(dtype).eps > own else None
    is_exact = _core.behaviour_of(name, False) in (Behaviour.EXACT, Behaviour.SELECTS)
    is_filled = torch.Tag.nondeterministic_seeded in func.tags and name.endswith("_")
    return None if is_exact or is_filled else name


def _signature(func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, ...]:
    return func, *(tensor.shape for tensor in _floats_in((args, kwargs)))


class Survey(_internals.DispatchMode):
    """Changes nothing, and learns what the noise needs. It stops a run before a collective."""

    supports_higher_order_operators = True

    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.device = device
        self.noise = _core.ModuleNoise(*products_on(device.type))
        self.uses: dict[tuple[Any, ...], _core.OperatorUse] = {}

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.namespace in _COLLECTIVES:
            raise Unchecked("It communicates, and other ranks would not join a rerun.")
        if not isinstance(func, _internals.OPERATOR_TYPES):
            # One that takes functions, such as `cond`, counts as one fused kernel.
            return self._run(func, func.__name__, args, kwargs)
        if _floats_in(args):
            self.noise.meet(func.overloadpacket.__name__)
        name = _rounding_name(func, args, kwargs)
        return func(*args, **kwargs) if name is None else self._run(func, name, args, kwargs)

    def _run(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        result, outputs, use = _call(func, name, args, kwargs)
        self.uses[_signature(func, args, kwargs)] = use
        if outputs:
            self.noise.observe(use, str(outputs[0].dtype))
        return result


def _call(
    func: Any, name: str, args: Any, kwargs: dict[str, Any]
) -> tuple[Any, list[Tensor], _core.OperatorUse]:
    result = func(*args, **kwargs)
    has_schema = isinstance(func, _internals.OPERATOR_TYPES)
    outputs = _floats_in(outputs_of(func, args, kwargs, result) if has_schema else result)
    is_pointwise = has_schema and torch.Tag.pointwise in func.tags
    return result, outputs, use_of(name, is_pointwise, (args, kwargs), outputs)


class Noisy(Survey):
    """One sample. Each tensor gets the errors of its own dtype."""

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey.device)
        self.noise, self.uses = survey.noise, survey.uses

    def _run(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        has_schema = isinstance(func, _internals.OPERATOR_TYPES)
        written = _internals.changed_arguments(func, args, kwargs) if has_schema else []
        has_whole_inputs = all(map(_is_whole, _floats_in((args, kwargs))))
        cancels = _core.behaviour_of(name, False) == Behaviour.CANCELLING
        first = _wide(args[0] if cancels else torch.empty(0))
        if known := self.uses.get(_signature(func, args, kwargs)):
            args, kwargs = mapped((args, kwargs), lambda leaf: self._input(leaf, known, written))
            if (
                "batch_norm" in name
            ):  # Its kernel rounds the momentum, and then subtracts it from 1.
                args = [self._scalar(leaf, known, args[0].dtype) for leaf in args]
        result, outputs, use = _call(func, name, args, kwargs)
        for index, output in enumerate(outputs):
            if 0 not in output.stride() and not (has_whole_inputs and _is_whole(output)):
                values, dtype = _wide(output), str(output.dtype)
                self.noise.disturb_output(use, index, dtype, view_of(values), view_of(first))
                output.copy_(_narrow(values, output.dtype))
        return result

    def _scalar(self, leaf: Any, use: _core.OperatorUse, dtype: torch.dtype) -> Any:
        if type(leaf) is not float:
            return leaf
        value = torch.tensor(leaf, dtype=torch.float64, device="cpu")
        self.noise.disturb_input(use, str(dtype), view_of(value))
        return value.item()

    def _input(self, leaf: Any, use: _core.OperatorUse, written: list[Tensor]) -> Any:
        if not is_free_float(leaf, written) or not is_plain(leaf):
            return leaf
        if not self.noise.disturbs_input(use, str(leaf.dtype)) or _is_whole(leaf):
            return leaf
        values = _wide(leaf)
        self.noise.disturb_input(use, str(leaf.dtype), view_of(values))
        return laid_out(_narrow(values, leaf.dtype), leaf.stride(), leaf.device)


def _is_whole(tensor: Tensor) -> bool:
    values = dense(tensor)
    return _core.holds_whole_numbers(view_of(values))


def _wide(tensor: Tensor) -> Tensor:
    """A copy, as contiguous doubles on the host."""
    wide = dense(tensor).to(widest(tensor.dtype), copy=True)
    return torch.view_as_real(wide) if wide.is_complex() else wide


def _narrow(values: Tensor, dtype: torch.dtype) -> Tensor:
    return (torch.view_as_complex(values) if dtype.is_complex else values).to(dtype)
