"""Runs a call in float64, plainly or with the errors of a sound kernel put into each operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tensorprobe import _core
from tensorprobe._core import Behaviour
from tensorprobe._nesting import leaves, mapped
from tensorprobe._refusal import LeftOut, Unchecked
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._host import view_of
from tensorprobe.pytorch._references.products import ATEN_PRODUCTS
from tensorprobe.pytorch._replay.choices import followed, with_signs_of
from tensorprobe.pytorch._replay.layout import is_inexact
from tensorprobe.pytorch._replay.nesting import tensors_in

_OVERWRITE = ("index_put", "index_put_", "_index_put_impl_", "put", "put_")


def widest(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def _lifted(leaf: Any) -> Any:
    if isinstance(leaf, torch.dtype):
        return widest(leaf)
    if isinstance(leaf, Tensor) and leaf.dtype != widest(leaf.dtype):
        return leaf.to(widest(leaf.dtype))
    return leaf


def is_random(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    if torch.Tag.nondeterministic_seeded not in func.tags:
        return False
    given = _internals.named_arguments(func, args, kwargs)
    switches = ("dropout_p", "dropout", "train", "training")
    return all(given[name] for name in switches if name in given)


def _run(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    name = func.overloadpacket.__name__
    if name in ("_softmax", "_log_softmax"):
        args = (*args[:2], False)  # half_to_float
    if name in ("linalg_eig", "_linalg_eigvals"):
        raise Unchecked("The order of its eigenvalues is not defined.")
    if name.startswith("_fused_"):  # These optimizers want their counters in float32.
        given = _internals.named_arguments(func, args, kwargs)
        for key in given.keys() & {"state_steps", "grad_scale", "found_inf"}:
            given[key] = mapped(given[key], lambda leaf: None if leaf is None else leaf.float())
        args, kwargs = tuple(given.values())[: len(args)], {key: given[key] for key in kwargs}
    function: Any = torch.zeros if name == "_efficientzerotensor" else ATEN_PRODUCTS.get(name, func)
    result = function(*args, **kwargs)
    if all(tensor.dtype == widest(tensor.dtype) for tensor in tensors_in(result)):
        return result
    # It has taken the default dtype: for want of a tensor, or from integers.
    if "dtype" in _internals.named_arguments(func, args, kwargs):
        return function(*args, **kwargs | {"dtype": widest(tensors_in(result)[0].dtype)})
    if torch.Tag.pointwise in func.tags:
        floats = mapped(args, lambda leaf: leaf.double() if isinstance(leaf, Tensor) else leaf)
        return function(*floats, **kwargs)
    return mapped(result, _lifted)


def name_of(func: Any, args: Any, kwargs: dict[str, Any]) -> str:
    """The name by which the model of the noise should know it."""
    name: str = func.overloadpacket.__name__
    if name in _OVERWRITE and not _internals.named_arguments(func, args, kwargs)["accumulate"]:
        return "index_copy"
    if name in ("div", "div_") and kwargs.get("rounding_mode"):
        return "floor_divide"
    if name in ("scatter", "scatter_"):
        return "scatter_reduce" if "reduce" in kwargs else "index_copy"
    return "alias" if func.is_view or torch.Tag.inplace_view in func.tags else name


def use_of(name: str, is_pointwise: bool, arguments: Any, result: Any) -> _core.OperatorUse:
    inputs = tensors_in(arguments)
    floats = [tensor for tensor in inputs if is_inexact(tensor)]
    collisions = 1
    if _core.behaviour_of(name, is_pointwise) == Behaviour.SCATTERS:
        indices = [tensor for tensor in inputs if not is_inexact(tensor) and tensor.numel()]
        counts = [int(index.long().unique(return_counts=True)[1].max()) for index in indices]
        windows = floats[0].numel() // max(tensors_in(result)[0].numel(), 1) + 4 if floats else 1
        collisions = min(counts, default=windows)
    return _core.OperatorUse(
        name,
        is_pointwise,
        [tensor.numel() for tensor in floats],
        [tensor.numel() for tensor in tensors_in(result) if is_inexact(tensor)],
        max((size for tensor in floats for size in tensor.shape), default=1),
        collisions,
    )


def _change(tensor: Tensor, how: Callable[[Any], None]) -> Tensor:
    """In place. `how` takes the view of contiguous doubles."""
    dense = tensor.resolve_conj().resolve_neg().contiguous()
    how(view_of(torch.view_as_real(dense) if dense.is_complex() else dense))
    return tensor if dense is tensor else tensor.copy_(dense)


class Float64(_internals.DispatchMode):
    """Every floating dtype becomes float64. It lists the operators that it meets.

    `found` are the outputs that the device gave.
    """

    def __init__(self, found: Sequence[Tensor] = ()) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.uses: list[tuple[_core.OperatorUse, bool]] = []
        self.is_forward = True
        self.found = list(found)
        self.changed: list[Tensor] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        args, kwargs = mapped((args, kwargs or {}), _lifted)
        assert kwargs is not None
        if is_random(func, args, kwargs):
            raise LeftOut("Its result is random.")
        self.changed += _internals.changed_arguments(func, args, kwargs)
        return self._dispatch(func, name_of(func, args, kwargs), args, kwargs)

    def _dispatch(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        result = with_signs_of(self.found, name, _run(func, args, kwargs))
        is_pointwise = torch.Tag.pointwise in func.tags
        behaviour = _core.behaviour_of(name, is_pointwise)
        if behaviour == Behaviour.SELECTS:
            chosen = followed(func, args, kwargs, result, self.found)
            return result if chosen is None else chosen
        if behaviour != Behaviour.EXACT:
            outputs = outputs_of(func, args, kwargs, result)
            self.uses.append((use_of(name, is_pointwise, (args, kwargs), outputs), self.is_forward))
        return result


def outputs_of(func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> list[Tensor]:
    return tensors_in(result) or _internals.written_arguments(func, args, kwargs)


class NoisyFloat64(Float64):
    """One sample. The odd ones round scalars, and order ties the other way than the one before."""

    def __init__(self, model: _core.NoiseModel, plain: Float64, sample: int) -> None:
        super().__init__(plain.found)
        self._model, self._sample = model, sample
        self._uses = iter(plain.uses)
        self._seeds = iter(range(sample << 32, (sample + 1) << 32))

    def _dispatch(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        is_pointwise = torch.Tag.pointwise in func.tags
        behaviour = _core.behaviour_of(name, is_pointwise)
        if behaviour == Behaviour.SELECTS:
            return self._select(func, args, kwargs)
        written = _internals.changed_arguments(func, args, kwargs)
        if is_pointwise and self._sample % 2 and any(map(is_inexact, tensors_in(args))):
            args, kwargs = mapped((args, kwargs), lambda leaf: self._rounded(leaf, written))
        use, is_forward = (
            (None, True) if behaviour == Behaviour.EXACT else next(self._uses, (None, True))
        )
        # The noise may have changed the path that the call takes.
        if use is None or use.name != name:
            return _run(func, args, kwargs)
        noise = self._model.noise_of(use, is_forward)

        def perturbed(leaf: Any) -> Any:
            if not is_free_float(leaf, written):
                return leaf
            seed = next(self._seeds)
            return _change(
                leaf.clone(), lambda view: _core.add_input_noise(view, noise.inputs, seed)
            )

        first = args[0].clone() if noise.of_first_input else None
        args, kwargs = mapped((args, kwargs), perturbed)
        result = with_signs_of(self.found, name, _run(func, args, kwargs))
        outputs = filter(is_inexact, outputs_of(func, args, kwargs, result))
        for index, output in zip(range(noise.output_count), outputs, strict=False):
            self._add_noise(output, noise, index, first)
        return result

    def _add_noise(
        self, output: Tensor, noise: _core.OperatorNoise, index: int, first: Tensor | None
    ) -> None:
        seed = next(self._seeds)
        _change(output, lambda view: noise.add_to_output(index, view, seed))
        if first is not None and first.shape == output.shape:
            size = noise.of_first_input
            moved = _change(first.clone(), lambda view: _core.add_input_noise(view, size, seed))
            output += (moved - first).nan_to_num(0, 0, 0)

    def _rounded(self, leaf: Any, written: list[Tensor]) -> Any:
        if type(leaf) is float or (type(leaf) is int and abs(leaf) > 256):
            return self._model.rounded(leaf)
        if is_free_float(leaf, written) and leaf.dim() == 0 and not leaf.is_complex():
            return leaf.new_tensor(self._model.rounded(leaf.item()))
        return leaf

    def _select(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Unless the device's indices are known, they come from a run without equal values."""
        result = _run(func, args, kwargs)
        if (known := followed(func, args, kwargs, result, self.found)) is not None:
            return known
        values, *others = args
        has_indices = not all(map(is_inexact, tensors_in(result))) and len(tensors_in(args)) == 1
        if kwargs.get("stable") or tensors_in(kwargs) or not has_indices:
            return result
        seed, reverses = divmod(self._sample, 2)
        distinct = values.to(torch.float64, copy=True)
        _change(distinct, lambda view: _core.break_ties(view, seed, bool(reverses)))
        chosen = iter(leaves(func(distinct, *others, **kwargs)))
        return mapped(result, lambda own: own if is_inexact(new := next(chosen)) else new)


def is_free_float(leaf: Any, written: list[Tensor]) -> bool:
    is_float = isinstance(leaf, Tensor) and is_inexact(leaf)
    return is_float and not any(leaf is tensor for tensor in written)
