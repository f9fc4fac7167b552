"""Two passes: what reaches each marked module in a whole eager run, and in the compiled one."""

from __future__ import annotations

import collections
import functools
import math
from typing import Any

import torch
from torch import Tensor, nn

from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._compile_check.judgement import Judgement, Values
from tensorprobe.pytorch._compile_check.reach import Reach
from tensorprobe.pytorch._compile_check.results import (
    FAIL,
    SKIP,
    WARN,
    CallId,
    Key,
    TensorDiff,
    note_on,
)
from tensorprobe.pytorch._compile_check.upstream import Upstream
from tensorprobe.pytorch._replay.judgement import dense
from tensorprobe.pytorch._replay.refusal import Unchecked

LOSS_KEY = Key(CallId("LOSS"), "loss", "loss")


class Tracer:
    """Its hooks stay, so it is for a copy of the model."""

    def __init__(self, modules: dict[str, nn.Module], keeps_inputs: bool) -> None:
        self.trace: Values = {}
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
                self.trace[Key(which, kind, path)] = dense(tensor).clone()


def whole_run_rows(
    found: Values, judgement: Judgement, threshold: float, is_explained: bool
) -> list[TensorDiff]:
    """On the loss, and on what each call inherits. They fail only if no call has explained it."""
    eager = judgement.eager
    notes = _missing(found, eager, "eager") + _missing(eager, found, "compiled")
    if not is_explained and not notes:
        try:
            return list(judgement.of(found, threshold).values())
        except Unchecked as refusal:
            notes.append(note_on(LOSS_KEY.which, WARN, f"UNCHECKED_run: {refusal}"))
    diffs = judgement.of(found, threshold, samples=False)
    rows = [row for key, row in diffs.items() if key in found and key in eager]
    for row in rows:
        if row.status == FAIL:
            row.status, row.allowed, row.note = SKIP, math.nan, "INHERITED"
    return rows + notes


def _missing(has: Values, lacks: Values, side: str) -> list[TensorDiff]:
    ways = {(key.which, key.check_type == "fwd_input"): None for key in has if key not in lacks}
    return [
        note_on(which, WARN, f"MISSING_{'fwd' if is_forward else 'bwd'}_in_{side}")
        for which, is_forward in ways
    ]
