"""Two passes: what reaches each marked module in a whole eager run, and in the compiled one."""

from __future__ import annotations

import collections
import functools
import math
from typing import Any

from torch import Tensor, nn

from tensorprobe._refusal import Unchecked
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._compile_check.forwards import Run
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

LOSS_KEY = Key(CallId("LOSS"), "loss", "loss")


class Tracer:
    def __init__(self, keeps_inputs: bool) -> None:
        self.trace: Values = {}
        # In eager code, one result's gradient includes what comes through another that is computed
        # from it, as a loss is from logits. In compiled code it does not.
        self._with_several_results: set[CallId] = set()
        self._keeps_inputs = keeps_inputs
        self._counts: collections.Counter[str] = collections.Counter()

    def around(self, name: str, module: nn.Module, run: Run) -> Run:
        def traced(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            is_repeat = _internals.backward_pass_id() != _internals.NO_BACKWARD_PASS
            self._counts[name] += not is_repeat
            which = CallId(name, max(self._counts[name] - 1, 0))
            if self._keeps_inputs and not is_repeat:
                self._keep(which, "fwd_input", Reach(args=args, kwargs=kwargs).tensors)
            result = run(args, kwargs)
            tensors = Reach(output=result, self=module).tensors
            results = {path: one for path, one in tensors.items() if one.grad_fn is not None}
            if len(results) > 1:
                self._with_several_results.add(which)
            Upstream(results, functools.partial(self._keep, which, "grad_output"))
            return result

        return traced

    def _keep(self, which: CallId, kind: str, tensors: dict[str, Tensor]) -> None:
        with _internals.own_operations():
            for path, tensor in tensors.items():
                self.trace[Key(which, kind, path)] = dense(tensor).clone()

    def rows(self, judgement: Judgement, threshold: float, is_explained: bool) -> list[TensorDiff]:
        """On the loss, and on what each call inherits. They fail only if no call explains it."""
        found, eager = self.trace, judgement.eager
        notes = self._missing(found, eager, "eager") + self._missing(eager, found, "compiled")
        shared = [key for key in eager if key in found]
        diffs = judgement.measured(found, shared)
        for row in diffs.values():
            if row.status == FAIL:
                row.status, row.allowed, row.note = SKIP, math.nan, "INHERITED"
        if not is_explained and not notes:
            try:
                diffs |= judgement.of(found, threshold, filter(self._is_comparable, shared))
            except Unchecked as refusal:
                notes.append(note_on(LOSS_KEY.which, WARN, f"UNCHECKED_run: {refusal}"))
        return [*diffs.values(), *notes]

    def _is_comparable(self, key: Key) -> bool:
        return key.check_type != "grad_output" or key.which not in self._with_several_results

    def _missing(self, has: Values, lacks: Values, side: str) -> list[TensorDiff]:
        keys = [key for key in has if key not in lacks and self._is_comparable(key)]
        ways = {
            (key.which, "fwd" if key.check_type == "fwd_input" else "bwd"): None for key in keys
        }
        return [note_on(which, WARN, f"MISSING_{way}_in_{side}") for which, way in ways]
