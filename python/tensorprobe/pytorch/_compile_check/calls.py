"""Checks one call of a compiled module: forward at once, and backward when its gradient comes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tensorprobe._refusal import Unchecked
from tensorprobe.pytorch._compile_check.backend import Backend
from tensorprobe.pytorch._compile_check.generators import States, are_equal
from tensorprobe.pytorch._compile_check.judgement import Judgement, Values
from tensorprobe.pytorch._compile_check.noise import Survey
from tensorprobe.pytorch._compile_check.reach import Reach
from tensorprobe.pytorch._compile_check.results import FAIL, CallId, Key, TensorDiff
from tensorprobe.pytorch._compile_check.snapshot import Given, Snapshot
from tensorprobe.pytorch._free_benchmark.rerun import unseen
from tensorprobe.pytorch._replay.invocation import outputs_in
from tensorprobe.pytorch._replay.layout import copy_of, is_plain

_SHARDING = ("torch.distributed.fsdp", "torch.nn.parallel")
_BLIND = 1e-3  # A gradient whose rounding may be a larger share of it shows little.


class Settings(NamedTuple):
    backend: Backend
    threshold: float
    cast_dtype: torch.dtype | None


class Versions(NamedTuple):
    """A module, and its `forward` both ways."""

    module: nn.Module
    eager: Callable[..., Any]
    compiled: Callable[..., Any]


def _key_of(which: CallId, path: str) -> Key:
    return Key(which, "fwd_output" if path.startswith("output") else "fwd_state", path)


def _refuse_wrappers(reach: Reach) -> None:
    """Their hooks gather and reduce. Those of `fully_shard` on the module itself are outside."""
    for path, module in reach.modules.items():
        if isinstance(module, torch.jit.ScriptModule):
            raise Unchecked(f"{path} is a TorchScript module, whose state cannot be put back.")
        bases = [base for base in type(module).__mro__ if base.__module__.startswith(_SHARDING)]
        if bases and not (path == "self" and any(base.__name__ == "FSDPModule" for base in bases)):
            raise Unchecked(
                f"{path} is sharded or replicated by itself. Mark it, or the modules inside it."
            )


class CheckedCall:
    """Made just before the call. Its methods raise Unchecked, or what a rerun raises."""

    def __init__(
        self,
        which: CallId,
        versions: Versions,
        settings: Settings,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self._which, self._versions, self._settings = which, versions, settings
        self._has_grad = torch.is_grad_enabled()
        reach = Reach(args=args, kwargs=kwargs, self=versions.module)
        _refuse_wrappers(reach)
        kinds = {"cpu", *(tensor.device.type for tensor in reach.tensors.values())}
        self._autocast = {
            kind: (torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
            for kind in kinds
            if torch.amp.is_autocast_available(kind)
        }
        self._caches_casts = torch.is_autocast_cache_enabled()
        with unseen():
            self._snapshot = Snapshot(reach, args, kwargs)
        self._given: Given | None = self._snapshot.given(reach)
        self._states_after: States = []
        self._tracked: set[str] = set()

    def _reach(self, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Reach:
        return Reach(args=args, kwargs=kwargs, self=self._versions.module, output=result)

    def finish(
        self, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any], is_judged: bool
    ) -> tuple[list[TensorDiff], dict[str, Tensor]]:
        """The forward pass's diffs, and the results to which a gradient may come."""
        given, self._given = self._given, None
        assert given is not None
        self._snapshot.note_changes()
        reach = self._reach(result, args, kwargs)
        with unseen():
            results = {
                path: tensor
                for path, tensor in reach.tensors.items()
                if tensor.grad_fn is not None and not given.unchanged(tensor)
            }
            return self._judge_forward(reach, given) if is_judged else [], results

    def _judge_forward(self, reach: Reach, given: Given) -> list[TensorDiff]:
        generators, before = self._snapshot.generators, self._snapshot.states
        after, found = generators.states(), _values(self._which, reach, given)
        judgement = Judgement(self._forward, self._snapshot.device)
        eager_after, tracked = self._states_after, self._tracked
        # A module may keep a cache in eager code only, as `is_compiling` lets it.
        keys = [
            key
            for key in judgement.eager | found
            if not key.tensor.startswith("self") or (key in found and key in judgement.eager)
        ]
        diffs = judgement.of(found, self._settings.threshold, keys)
        if any(diff.status == FAIL for diff in diffs.values()):
            if given.changes_shared_memory():
                raise Unchecked("It changes a tensor whose memory another of its tensors shares.")
            both_draw = not are_equal(after, before) and not are_equal(eager_after, before)
            if both_draw and not are_equal(after, eager_after):
                raise Unchecked("The backend draws other random numbers than eager does.")
        for path, tensor in reach.tensors.items():
            if path in tracked and not tensor.requires_grad:
                row = diffs[_key_of(self._which, path)]
                row.status, row.note = FAIL, "It has no gradient, and eager's has."
        untouched = {
            key
            for key in diffs
            if key.check_type == "fwd_state" and found.get(key) is judgement.eager.get(key)
        }
        if len(untouched) == len(diffs):
            raise Unchecked("It neither returns nor changes a tensor or a number.")
        compared = {key: diff for key, diff in diffs.items() if key not in untouched}
        if all(diff.status != FAIL and _is_all_nan(found[key]) for key, diff in compared.items()):
            raise Unchecked("All its results are NaN, as eager's are.")
        return list(compared.values())

    @contextlib.contextmanager
    def _as_it_was(self, caches_casts: bool) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(self._has_grad))
            for kind, (dtype, is_on) in self._autocast.items():
                stack.enter_context(torch.autocast(kind, dtype, is_on, caches_casts))
            yield

    def _forward(self, mode: Survey) -> Values:
        with self._snapshot.restored() as run:
            with torch.compiler.set_stance("force_eager"), self._as_it_was(False), mode:
                result = self._versions.eager(*run.args, **run.kwargs)
            reach = self._reach(result, run.args, run.kwargs)
            self._states_after = self._snapshot.generators.states()
            self._tracked = {path for path, one in reach.tensors.items() if one.requires_grad}
            return _values(self._which, reach, run.given)

    def judge_backward(self, upstream: dict[str, Tensor]) -> list[TensorDiff]:
        """Both versions are run again. The job's own gradients are sums over all calls."""
        with unseen():
            # Under a loss scaler they overflow now and then, which would leave nothing to compare.
            finite = {
                path: one if one.isfinite().all() else one.nan_to_num(0, 0, 0)
                for path, one in upstream.items()
            }
            # Behind a gate that starts closed they are zero, and any backward pass gives zero.
            drawn = {path: _drawn_like(one) for path, one in finite.items() if not one.any()}
            finite |= drawn
            diffs = self._judge_backward(finite)
            for diff in diffs.values():
                if drawn and diff.status == FAIL:
                    diff.note += " A random gradient stood in for the job's, which showed nothing."
            limit = max(_BLIND, *(16 * torch.finfo(one.dtype).eps for one in finite.values()))
            is_blind = any(diff.allowed > limit for diff in diffs.values())
            if is_blind and all(diff.status != FAIL for diff in diffs.values()):
                # The job's gradient may cancel to mere rounding, as a squared norm's does in a
                # layer norm. The pass is linear in it, so any other serves as well.
                for key, diff in self._judge_backward(_with_random_signs(finite)).items():
                    if diff.status == FAIL:
                        diff.note += " The incoming gradient was given random signs."
                        diffs[key] = diff
            return list(diffs.values())

    def _judge_backward(self, upstream: dict[str, Tensor]) -> dict[Key, TensorDiff]:
        judgement = Judgement(lambda mode: self._backward(upstream, mode), self._snapshot.device)
        return judgement.of(self._backward(upstream, None), self._settings.threshold)

    def _backward(self, upstream: dict[str, Tensor], mode: Survey | None) -> Values:
        """Eager under the mode, or else compiled."""
        with self._snapshot.restored() as run, contextlib.ExitStack() as stack:
            if mode is not None:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            with self._as_it_was(mode is None and self._caches_casts):
                if mode is not None:
                    with mode:
                        result = self._versions.eager(*run.args, **run.kwargs)
                else:
                    compiled = self._versions.compiled
                    result, ran = self._settings.backend.run(compiled, run.args, run.kwargs)
                    if not ran:
                        raise Unchecked("Dynamo did not compile its rerun.")
            tensors = self._reach(result, run.args, run.kwargs).tensors
            paths = [path for path in upstream if path in tensors and tensors[path].requires_grad]
            outputs = [tensors[path] for path in paths]
            incoming = [_placed(upstream[path], tensors[path]) for path in paths]
            with mode or contextlib.nullcontext():
                gradients = torch.autograd.grad(
                    outputs, list(run.leaves.values()), incoming, materialize_grads=True
                )
        return {
            Key(
                self._which, "grad_param" if kept.is_parameter else "grad_input", kept.path
            ): gradient
            for kept, gradient in zip(run.leaves, gradients, strict=True)
        }


def _is_all_nan(tensor: Tensor) -> bool:
    return is_plain(tensor) and tensor.numel() > 0 and bool(tensor.isnan().all())


def _drawn_like(gradient: Tensor) -> Tensor:
    own = torch.Generator().manual_seed(0)
    return torch.randn(gradient.shape, generator=own, device=gradient.device).to(gradient.dtype)


def _with_random_signs(gradients: dict[str, Tensor]) -> dict[str, Tensor]:
    own = torch.Generator().manual_seed(0)
    return {
        path: one.where(torch.rand(one.shape, generator=own, device=one.device) < 0.5, -one)
        for path, one in gradients.items()
    }


def _placed(gradient: Tensor, output: Tensor) -> Tensor:
    """A copy, as a backward pass may write to it."""
    if gradient.shape != output.shape:
        raise Unchecked("Its results have other shapes when it is run again.")
    return copy_of(gradient, output.device) if is_plain(gradient) else gradient


def _values(which: CallId, reach: Reach, given: Given) -> Values:
    """For a tensor that has not changed, the snapshot's copy: so it is the same in every run."""
    values = {}
    for path, leaf in reach.leaves.items():
        key = _key_of(which, path)
        if isinstance(leaf, Tensor):
            kept = given.unchanged(leaf)
            values[key] = kept.values if kept else leaf.detach()
        elif key.check_type == "fwd_output":
            with contextlib.suppress(TypeError, ValueError, RuntimeError):  # Too large, or objects.
                values.update((key, one) for one in outputs_in(leaf))
    return values
