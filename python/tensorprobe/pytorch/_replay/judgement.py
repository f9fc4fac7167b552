"""Holds a call's results against its float64 run, and draws noisy runs while any is in doubt."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tensorprobe import _core
from tensorprobe._nesting import mapped
from tensorprobe._refusal import Refusal, Side, Unchecked, first_line
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._host import view_of
from tensorprobe.pytorch._replay.float64 import Float64, NoisyFloat64, widest
from tensorprobe.pytorch._replay.invocation import HOST, Argument, Gradients, Invocation, Run
from tensorprobe.pytorch._replay.layout import copy_of, is_inexact
from tensorprobe.pytorch._replay.nesting import tensors_in

FORWARD, BACKWARD = "forward", "backward"
Results = dict[str, Gradients]  # By direction.
_JUMP = 1e-3  # Far more than a nudge moves a smooth gradient.


class Products(NamedTuple):
    """Where the device may have multiplied in TF32 or HF32."""

    matrices: bool
    convolutions: bool


@dataclasses.dataclass
class Judged:
    """One output, or the gradient of one input."""

    index: int
    result: Tensor
    expected: Tensor
    judge: _core.ResultJudge


def dense(tensor: Tensor) -> Tensor:
    tensor = tensor.detach().to(HOST)
    if tensor.layout is not torch.strided:
        tensor = tensor.to_dense()
    if not _internals.has_own_values(tensor):  # Autograd has zeros without memory.
        return torch.zeros(tensor.shape, dtype=tensor.dtype)
    return tensor.resolve_conj().resolve_neg().contiguous()


def depends_on_dtype(call: Invocation) -> bool:
    """Whether it means something else in float64. Such operators do not round."""
    name = call.operator.name.rstrip("_")
    given = [*call.args, *call.kwargs.values()]
    reinterprets = name == "view" and any(isinstance(value, torch.dtype) for value in given)
    return reinterprets or name in ("nan_to_num", "nextafter") or name.startswith("_amp_")


def _reference_of(call: Invocation) -> Callable[..., Any]:
    reference = call.operator.reference
    is_rms_norm = (
        call.operator.name == "rms_norm" and call.operator.source != "mindspore.ops.rms_norm"
    )
    if not is_rms_norm or call.arguments[0].values.dtype == torch.float64:
        return reference

    def rms_norm(
        input: Tensor, normalized_shape: Any, weight: Any = None, eps: float | None = None
    ) -> Any:
        eps = torch.finfo(torch.float32).eps if eps is None else eps
        return reference(input, normalized_shape, weight, eps)

    return rms_norm


def _in_float64(call: Invocation, mode: Float64, narrow: torch.dtype | None = None) -> Results:
    """With `narrow`, the inputs are first rounded to it, as autocast does."""
    if depends_on_dtype(call):
        run = Run(call, HOST, lambda argument: copy_of(argument.values))
        outputs = run.forward(call.operator.reference, None)
        return {FORWARD: list(outputs), BACKWARD: run.backward()}

    def place(argument: Argument) -> Tensor:
        values = argument.values
        if narrow and values.is_floating_point():
            values = values.to(narrow)
        return values.to(widest(values.dtype), memory_format=torch.contiguous_format, copy=True)

    run = Run(call, HOST, place)
    with mode:
        outputs = run.forward(_reference_of(call), None)
        mode.is_forward = False
        return {FORWARD: list(outputs), BACKWARD: run.backward()}


def expected_of(call: Invocation, outputs: Sequence[Tensor] = ()) -> tuple[Results, Float64]:
    mode = Float64(outputs)
    try:
        return _in_float64(call, mode), mode
    except Refusal:
        raise
    except Exception as error:
        raise Unchecked(f"It does not run in float64 on the CPU ({first_line(error)}).") from error


def written_unseen(call: Invocation) -> frozenset[int]:
    """Fused optimizers and batch norm change inputs without a word to autograd."""
    name = call.operator.name
    is_fused = name.startswith("_") and not name.startswith("__") and name.endswith("_")
    if not is_fused and not name.endswith(("batch_norm", "instance_norm")):
        return frozenset()
    run = Run(call, HOST, lambda own: own.values.to(widest(own.values.dtype), copy=True))
    mode = Float64()
    with contextlib.suppress(Exception), mode:  # The judgement will say why.
        run.forward(call.operator.reference, None)
    return frozenset(
        at
        for at, tensor in enumerate(run.inputs)
        if any(_internals.shares_storage(tensor, changed) for changed in mode.changed)
    )


def _noise_model(
    call: Invocation, found: Results, plain: Float64, products: Products
) -> tuple[_core.NoiseModel, dict[str, _core.NoiseProfile]]:
    tensors = [argument.values for argument in call.arguments]
    tensors += [tensor for side in found.values() for tensor in side if tensor is not None]
    # Among larger tensors, one without axes is a scalar, and does not set the dtype.
    shaped = [tensor for tensor in tensors if tensor.dim() and is_inexact(tensor)]
    dtypes = {tensor.dtype for tensor in shaped or tensors}
    dtypes |= {tensor.dtype for tensor in found.get(FORWARD, []) if tensor is not None}
    dtypes |= call.output_dtypes
    multiplies = any(use.name in ("mm", "addmm", "bmm", "convolution") for use, _ in plain.uses)
    if call.autocast and multiplies:
        dtypes.add(call.autocast)
    model = _core.NoiseModel([str(dtype) for dtype in dtypes], *products, call.is_mindspores)
    profiles = {}
    for direction in (FORWARD, BACKWARD):
        for use, is_forward in plain.uses:
            if is_forward == (direction == FORWARD):
                model.observe(use, is_forward)
        profiles[direction] = model.profile
    return model, profiles


def _pairs(call: Invocation, direction: str, found: Gradients, expected: Gradients) -> list[int]:
    """The places of the results that can be judged."""
    judged = call.operator.judged_outputs if direction == FORWARD else None
    pairs = zip(found, expected, strict=False)
    return [
        at
        for at, (result, reference) in enumerate(pairs)
        if (judged is None or at in judged)
        and result is not None
        and reference is not None
        # What a kernel returns for its own backward pass is empty on some devices.
        and (at == 0 or (result.numel() == 0) == (reference.numel() == 0))
    ]


def _nearest_subgradients(call: Invocation, found: Gradients, expected: Gradients) -> Gradients:
    """At a kink or a tie, any gradient between those on its two sides is right."""

    def beside(reverses: bool) -> Gradients:
        seeds = itertools.count()

        def nudged(leaf: Any) -> Any:
            if not isinstance(leaf, Argument) or not leaf.values.is_floating_point():
                return leaf
            values = leaf.values.to(torch.float64, memory_format=torch.contiguous_format, copy=True)
            _core.break_ties(view_of(values), next(seeds), reverses)
            return Argument(values, leaf.requires_grad)

        args, kwargs = mapped((call.args, call.kwargs), nudged)
        return _in_float64(dataclasses.replace(call, args=args, kwargs=kwargs), Float64())[BACKWARD]

    try:
        sides = beside(False), beside(True)
    except (RuntimeError, IndexError):
        return expected
    nearest = list(expected)
    for at, four in enumerate(zip(found, expected, *sides, strict=False)):
        tensors = [dense(one) for one in four if one is not None and one.is_floating_point()]
        if len(tensors) == 4 and len({one.shape for one in tensors}) == 1:
            low, high = torch.stack(tensors[1:]).aminmax(dim=0)
            jumps = (high - low > _JUMP * (high.abs() + low.abs())) & tensors[0].isfinite()
            nearest[at] = tensors[0].double().clamp(low, high).where(jumps, tensors[1])
    return nearest


def judge(
    call: Invocation, found: Results, products: Products, is_thorough: bool = False
) -> dict[str, list[Judged]]:
    """With `is_thorough`, the limits are fit for other results than these too."""
    expected, plain = expected_of(call, tensors_in(found.get(FORWARD)))
    model, profiles = _noise_model(call, found, plain, products)

    def judges_of(direction: str) -> list[Judged]:
        side = []
        for at in _pairs(call, direction, found[direction], expected[direction]):
            result, reference = (dense(one[direction][at]) for one in (found, expected))  # type: ignore[arg-type]
            own = _core.ResultJudge(at, view_of(result), view_of(reference), profiles[direction])
            side.append(Judged(at, result, reference, own))
        return side

    sides = {direction: judges_of(direction) for direction in found}
    if call.is_mindspores and any(one.judge.wants_samples for one in sides.get(BACKWARD, [])):
        expected[BACKWARD] = _nearest_subgradients(call, found[BACKWARD], expected[BACKWARD])
        sides[BACKWARD] = judges_of(BACKWARD)
    judged = [(direction, one) for direction, side in sides.items() for one in side]
    is_narrowed = call.autocast in {one.result.dtype for _, one in judged} | call.output_dtypes
    for sample in range(_core.ResultJudge.MOST_SAMPLES):
        doubtful = [(way, one) for way, one in judged if is_thorough or one.judge.wants_samples]
        if not doubtful:
            break
        narrow = call.autocast if is_narrowed and sample % 2 else None
        try:
            noisy = _in_float64(call, NoisyFloat64(model, plain, sample), narrow)
        except (RuntimeError, IndexError):
            continue  # Noise can take an argument out of its domain.
        for direction, one in doubtful:
            for tensor in noisy[direction][one.index : one.index + 1]:
                values = dense(tensor)  # type: ignore[arg-type]
                one.judge.add_sample(view_of(values))
    return sides


def side_of(judged: list[Judged], found: Gradients, evidence: str) -> Side:
    if not judged and tensors_in(found):
        return Unchecked("The float64 run has nothing to hold its results against.").side()
    if not judged:
        return {"result": "left_out", "message": "It gives no values."}
    return {"evidence": evidence, "outputs": [one.judge.outcome() for one in judged]}
