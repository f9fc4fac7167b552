"""The second pass: what reaches each marked module in a whole eager run, and in the compiled one."""

from __future__ import annotations

import collections
import functools
from typing import Any

import torch
from torch import Tensor, nn

from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._compile_check.judgement import Judgement, measured
from tensorprobe.pytorch._compile_check.reach import Reach
from tensorprobe.pytorch._compile_check.results import (
    BACKWARD_CHECKS,
    FAIL,
    LOSS,
    SKIP,
    WARN,
    CallId,
    Key,
    TensorDiff,
    note_on,
    rows_of,
)
from tensorprobe.pytorch._compile_check.upstream import Upstream
from tensorprobe.pytorch._replay.judgement import dense
from tensorprobe.pytorch._replay.refusal import Unchecked

Trace = dict[tuple[CallId, Key], Tensor]
LOSS_KEY = (CallId(LOSS), ("loss", "loss"))


class Tracer:
    """Its hooks stay, so it is for a copy of the model."""

    def __init__(self, modules: dict[str, nn.Module], keeps_inputs: bool) -> None:
        self.trace: Trace = {}
        self._keeps_inputs = keeps_inputs
        self._counts: collections.Counter[str] = collections.Counter()
        for name, module in modules.items():
            for register, hook in (
                (module.register_forward_pre_hook, self._enter),
                (module.register_forward_hook, self._leave),
            ):
                register(torch.compiler.disable(functools.partial(hook, name)), with_kwargs=True)

    def _enter(self, name: str, _module: nn.Module, args: Any, kwargs: Any) -> None:
        if _internals.backward_pass_id() != _internals.NO_BACKWARD_PASS:
            return
        self._counts[name] += 1
        if self._keeps_inputs:
            tensors = Reach(args=args, kwargs=kwargs).tensors
            self._keep(CallId(name, self._counts[name] - 1), "fwd_input", tensors)

    def _leave(self, name: str, _module: nn.Module, _args: Any, _kwargs: Any, result: Any) -> None:
        tensors = Reach(output=result).tensors
        which = CallId(name, max(self._counts[name] - 1, 0))
        results = {path: one for path, one in tensors.items() if one.grad_fn is not None}
        Upstream(results, functools.partial(self._keep, which, "grad_output"))

    def _keep(self, which: CallId, kind: str, tensors: dict[str, Tensor]) -> None:
        with _internals.own_operations():
            for path, tensor in tensors.items():
                self.trace[which, (kind, path)] = dense(tensor).clone()


def with_whole_runs(
    local: list[TensorDiff], found: Trace, judgement: Judgement[Any], threshold: float | None
) -> list[TensorDiff]:
    """`local` with rows on the loss, and on what each call inherits."""
    eager = judgement.eager
    notes = []
    diffs = {key: measured(found[key], eager[key]) for key in found if key in eager}
    is_explained = any(row.status == FAIL for row in local)
    unjudged = "INHERITED"
    if not is_explained and found.keys() == eager.keys():
        try:
            diffs, unjudged = judgement.of(found, threshold), ""
        except Unchecked as refusal:
            notes.append(note_on(CallId(LOSS), WARN, f"UNCHECKED_run: {refusal}"))
    for diff in diffs.values():
        if unjudged and diff.status == FAIL:
            diff.status, diff.note = SKIP, unjudged
    notes += _missing(found, eager, "eager") + _missing(eager, found, "compiled")
    inherited: dict[tuple[CallId, bool], list[TensorDiff]] = collections.defaultdict(list)
    for (which, key), diff in diffs.items():
        inherited[which, key[0] in BACKWARD_CHECKS] += rows_of(which, {key: diff})
    rows = []
    for row in local:
        is_backward = row.check_type in BACKWARD_CHECKS
        rows += inherited.pop((CallId(row.module, row.call), is_backward), [])
        rows.append(row)
    return rows + [row for rest in inherited.values() for row in rest] + notes


def _missing(has: Trace, lacks: Trace, side: str) -> list[TensorDiff]:
    notes = {
        (which, f"MISSING_{'bwd' if kind in BACKWARD_CHECKS else 'fwd'}_in_{side}"): None
        for which, (kind, path) in has
        if (which, (kind, path)) not in lacks
    }
    return [note_on(which, WARN, note) for which, note in notes]
