"""Watches an eager run, or puts the errors of a sound kernel into each of its operators.

The errors are those of the judge of operators. But a module is run as it is, not in float64: in
another dtype or on another device it would draw other masks and take other branches.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tensorprobe import _core
from tensorprobe._core import Behaviour
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._host import view_of
from tensorprobe.pytorch._replay.devices import products_on
from tensorprobe.pytorch._replay.float64 import is_free_float, name_of, outputs_of, use_of, widest
from tensorprobe.pytorch._replay.invocation import HOST
from tensorprobe.pytorch._replay.layout import is_inexact, is_plain, laid_out
from tensorprobe.pytorch._replay.nesting import mapped, tensors_in
from tensorprobe.pytorch._replay.refusal import Unchecked

# An error of one rounding would mostly be rounded away, so it is made larger, and its effect smaller.
AMPLIFICATION = 4
_COLLECTIVES = ("c10d", "c10d_functional", "_c10d_functional", "_dtensor", "symm_mem")
# On the least change of their inputs, the results of the first jump, and the others' gradients.
_JUMPS = frozenset(
    """
    argmax argmin argsort bucketize ceil eq floor floor_divide fmod frac ge gt kthvalue le lt max
    median min multinomial ne remainder round searchsorted sgn sign sort threshold topk trunc
    """.split()
)
_KINKS = frozenset(
    """
    adaptive_max_pool2d_backward adaptive_max_pool3d_backward hardsigmoid_backward
    hardswish_backward hardtanh_backward leaky_relu_backward max_pool2d_with_indices_backward
    max_pool3d_with_indices_backward threshold_backward _prelu_kernel_backward elu_backward
    """.split()
)


def _floats_in(value: Any) -> list[Tensor]:
    return [tensor for tensor in tensors_in(value) if is_inexact(tensor) and is_plain(tensor)]


def _rounding_name(func: Any, args: Any, kwargs: dict[str, Any]) -> str | None:
    """The name by which the model of the noise should know it. None if it does not round."""
    name = name_of(func, args, kwargs)
    sources = _floats_in((args, kwargs))
    if name in ("_to_copy", "copy_") and sources:
        # A compiler may leave out a cast to a coarser dtype.
        dtype = args[0].dtype if name == "copy_" else kwargs.get("dtype") or args[0].dtype
        is_coarser = dtype.is_floating_point and (
            torch.finfo(dtype).eps > torch.finfo(sources[-1].dtype).eps
        )
        return "mul" if is_coarser else None
    if _core.behaviour_of(name, torch.Tag.pointwise in func.tags).value <= Behaviour.SELECTS.value:
        return None
    is_draw = torch.Tag.nondeterministic_seeded in func.tags and torch.Tag.pointwise not in func.tags
    is_filled = is_draw and name.endswith("_")
    return name if sources and not is_filled else None


def _signature(func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, ...]:
    return func, *(tensor.shape for tensor in _floats_in((args, kwargs)))


class Survey(_internals.DispatchMode):
    """Changes nothing, and learns what the noise needs. It stops a run before a collective."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.uses: dict[tuple[Any, ...], _core.OperatorUse] = {}
        self.dtypes: set[torch.dtype] = set()
        self.device_type = HOST.type
        self.makes_choices = False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.namespace in _COLLECTIVES:
            raise Unchecked("It communicates, and other ranks would not join a rerun.")
        if not isinstance(func, _internals.OPERATOR_TYPES):
            return self._run_opaque(func, args, kwargs)
        name = _rounding_name(func, args, kwargs)
        if _floats_in(args):
            own = func.overloadpacket.__name__.removesuffix("_")
            self.makes_choices = self.makes_choices or own in _JUMPS or own in _KINKS
        return func(*args, **kwargs) if name is None else self._run(func, name, args, kwargs)

    def _run_opaque(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """An operator that takes functions, such as `cond`, counts as one fused kernel."""
        result = func(*args, **kwargs)
        self._note(func, func.__name__, args, kwargs, _floats_in(result))
        return result

    def _run(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        self._note(func, name, args, kwargs, _floats_in(outputs_of(func, args, kwargs, result)))
        return result

    def _note(
        self, func: Any, name: str, args: Any, kwargs: dict[str, Any], outputs: list[Tensor]
    ) -> _core.OperatorUse:
        is_pointwise = torch.Tag.pointwise in getattr(func, "tags", ())
        use = use_of(name, is_pointwise, (args, kwargs), outputs)
        self.uses[_signature(func, args, kwargs)] = use
        self.dtypes.update(output.dtype for output in outputs)
        if outputs and not outputs[0].is_cpu:
            self.device_type = outputs[0].device.type
        return use

    def model_for(self, *dtypes: torch.dtype) -> _core.NoiseModel:
        return _core.NoiseModel(list(map(str, dtypes)), *products_on(self.device_type))

    def profile(self) -> _core.NoiseProfile:
        model = self.model_for(*self.dtypes)
        for use in self.uses.values():
            model.observe(use, False)
        return model.profile


class Noisy(Survey):
    """One sample. Each tensor gets the errors of its own dtype."""

    def __init__(self, survey: Survey, sample: int) -> None:
        super().__init__()
        self.uses, self.device_type = dict(survey.uses), survey.device_type
        self._seeds = itertools.count(sample << 32)
        self._model_for = functools.cache(survey.model_for)

    def _run(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        written = _internals.changed_arguments(func, args, kwargs)
        has_whole_inputs = all(map(_is_whole, _floats_in((args, kwargs))))
        known = self.uses.get(_signature(func, args, kwargs))
        first = None
        if known and not has_whole_inputs:
            if self._model_for(torch.float32).noise_of(known, False).of_first_input:
                first = _wide(args[0])
            args, kwargs = mapped((args, kwargs), lambda leaf: self._input(leaf, known, written))
        result = func(*args, **kwargs)
        outputs = _floats_in(outputs_of(func, args, kwargs, result))
        use = self._note(func, name, args, kwargs, outputs)
        for index, output in enumerate(outputs):
            if 0 not in output.stride() and not (has_whole_inputs and _is_whole(output)):
                output.copy_(self._output(output, use, index, first))
        return result

    def _input(self, leaf: Any, use: _core.OperatorUse, written: list[Tensor]) -> Any:
        if not is_free_float(leaf, written) or not is_plain(leaf):
            return leaf
        size = self._model_for(leaf.dtype).noise_of(use, False).inputs
        if AMPLIFICATION * size < torch.finfo(leaf.dtype).eps / 4 or _is_whole(leaf):
            return leaf
        values, seed = _wide(leaf), next(self._seeds)
        errors = _errors(values, lambda view: _core.add_input_noise(view, size, seed))
        return laid_out(_moved(values, errors, leaf.dtype), leaf.stride(), leaf.device)

    def _output(
        self, output: Tensor, use: _core.OperatorUse, index: int, first: Tensor | None
    ) -> Tensor:
        noise = self._model_for(output.dtype).noise_of(use, False)
        values, seed = _wide(output), next(self._seeds)
        errors = _errors(values, lambda view: noise.add_to_output(index, view, seed))
        if first is not None and first.shape == values.shape:
            size = noise.of_first_input
            errors += _errors(first, lambda view: _core.add_input_noise(view, size, seed))
        return _moved(values, errors, output.dtype)


def _is_whole(tensor: Tensor) -> bool:
    """Small whole numbers, such as positions, are exact. With noise they would be wrong indices."""
    if tensor.is_complex() or tensor.element_size() == 1:
        return False
    if tensor.numel() and not float(tensor[(-1,) * tensor.dim()]).is_integer():
        return False
    most = 2 / torch.finfo(tensor.dtype).eps
    return bool(((tensor == tensor.round()) & (tensor.abs() <= most)).all())


def _wide(tensor: Tensor) -> Tensor:
    """Contiguous doubles on the host."""
    wide = tensor.to(HOST).to(widest(tensor.dtype), copy=True).resolve_conj().resolve_neg()
    return torch.view_as_real(wide.contiguous()) if wide.is_complex() else wide.contiguous()


def _errors(values: Tensor, add_noise: Callable[[Any], None]) -> Tensor:
    noisy = values.clone()
    add_noise(view_of(noisy))
    return noisy.sub_(values).nan_to_num_(0, 0, 0)


def _moved(values: Tensor, errors: Tensor, dtype: torch.dtype) -> Tensor:
    """Values of the size of a mask stay."""
    low, high, _ = _core.mask_limits(str(dtype))
    largest = torch.finfo(dtype).max
    moved = values.add(errors, alpha=AMPLIFICATION).clamp_(-largest, largest)
    moved = moved.where((values > low) & (values < high), values)
    return (torch.view_as_complex(moved) if dtype.is_complex else moved).to(dtype)
