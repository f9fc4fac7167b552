"""Holds compiled results against eager's, and draws noisy eager runs while any is in doubt."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import torch
from torch import Tensor

from tensorprobe import _core
from tensorprobe.pytorch._compile_check.noise import AMPLIFICATION, Noisy, Survey
from tensorprobe.pytorch._compile_check.results import FAIL, PASS, TensorDiff
from tensorprobe.pytorch._host import view_of
from tensorprobe.pytorch._replay.float64 import widest
from tensorprobe.pytorch._replay.judgement import dense
from tensorprobe.pytorch._replay.layout import is_inexact
from tensorprobe.pytorch._replay.refusal import Unchecked, first_line

Key = TypeVar("Key", bound=Hashable)

# Both results have rounding errors. And a choice that flips, as a ReLU's may, is no larger in an
# amplified run, so less of the amplification is taken back.
_NOISE_OF_TWO, _NOISE_WITH_CHOICES = math.sqrt(2), 2.0


def _difference(one: Tensor, other: Tensor) -> _core.Difference:
    one, other = dense(one), dense(other)
    return _core.difference(view_of(one), view_of(other))


def are_identical(one: Tensor, other: Tensor) -> bool:
    """NaN equals NaN."""
    if one is other:
        return True
    is_alike = (one.shape, one.dtype) == (other.shape, other.dtype)
    return is_alike and _difference(one, other).unequal == 0


def measured(found: Tensor | None, eager: Tensor | None) -> TensorDiff:
    """It passes if the two are identical, and has a note if they cannot be compared."""
    if found is None or eager is None:
        return TensorDiff(FAIL, note=f"Only {'eager' if found is None else 'compiled code'} has it.")
    shape = tuple(found.shape)
    for what, own, due in (("shape", shape, tuple(eager.shape)), ("dtype", found.dtype, eager.dtype)):
        if own != due:
            return TensorDiff(FAIL, shape, note=f"Its {what} is {own}, and eager's is {due}.")
    if are_identical(found, eager):
        return TensorDiff(PASS, shape, 0.0, 0.0, 0.0, error=0.0)
    wide = widest(found.dtype) if is_inexact(found) else torch.float64
    own, due = dense(found).to(wide), dense(eager).to(wide)
    is_same = (own == due) | (own.isnan() & due.isnan())
    errors = (own - due).abs().masked_fill_(is_same, 0)
    relative = (errors / (due.abs() + 1e-8)).masked_fill_(is_same, 0)
    return TensorDiff(FAIL, shape, errors.max().item(), errors.mean().item(), relative.max().item())


class Judgement(Generic[Key]):
    """`rerun` makes the eager run under a mode. It raises Unchecked, or what the run raises."""

    def __init__(self, rerun: Callable[[Survey], dict[Key, Tensor]]) -> None:
        self._rerun = rerun
        self._survey = Survey()
        self.eager = rerun(self._survey)

    def of(self, found: dict[Key, Tensor], threshold: float | None) -> dict[Key, TensorDiff]:
        diffs = {key: measured(found.get(key), self.eager.get(key)) for key in self.eager | found}
        doubtful = [key for key, diff in diffs.items() if diff.status == FAIL and not diff.note]
        if any(diff.status == FAIL for diff in diffs.values()):
            self._insist_on_repeating()
        profile = self._survey.profile()
        judges = {}
        for key in doubtful:
            own, due = dense(found[key]), dense(self.eager[key])
            judges[key] = _core.ResultJudge(0, view_of(own), view_of(due), profile)
        self._sample(judges)
        for key, judge in judges.items():
            diff, outcome = diffs[key], judge.outcome()
            diff.error, diff.allowed = outcome["error"], outcome["allowed"]
            if threshold is not None and outcome["result"] == "inaccurate":
                diff.allowed = max(outcome["allowed"], threshold)
                if outcome["error"] <= threshold:
                    outcome = {"result": "passed", "message": ""}
            diff.status = PASS if outcome["result"] == "passed" else FAIL
            diff.note = outcome["message"]
        return diffs

    def _insist_on_repeating(self) -> None:
        """Else a difference is not the compiler's, and it would pass for noise."""
        again = self._rerun(Survey())
        units = [torch.finfo(dtype).eps for dtype in self._survey.dtypes]
        limit = math.sqrt(max(units, default=0))  # Far above what atomic additions do.
        alike = again.keys() == self.eager.keys() and all(
            again[key].shape == due.shape for key, due in self.eager.items()
        )
        differences = [_difference(again[key], due) for key, due in self.eager.items() if alike]
        norm = max((one.kept_golden_norm for one in differences), default=0)
        # A gradient that is zero by construction is all rounding.
        if not alike or any(
            one.kept_distance > limit * max(one.kept_golden_norm, limit * norm)
            for one in differences
        ):
            raise Unchecked("Two eager runs of it differ: it has a state outside the module.")

    def _sample(self, judges: dict[Key, _core.ResultJudge]) -> None:
        share = _NOISE_WITH_CHOICES if self._survey.makes_choices else _NOISE_OF_TWO
        failures = []
        for sample in range(_core.ResultJudge.MOST_SAMPLES):
            doubtful = {key: judge for key, judge in judges.items() if judge.wants_samples}
            if not doubtful:
                return
            try:
                noisy = self._rerun(Noisy(self._survey, sample))
            except (RuntimeError, IndexError, ValueError, AssertionError) as error:
                failures.append(first_line(error))  # Noise can take a value out of its domain.
                continue
            for key, judge in doubtful.items():
                due = dense(self.eager[key])
                values = dense(noisy.get(key, due))
                if is_inexact(due) and values.shape == due.shape:
                    due = due.to(widest(due.dtype))
                    values = due.lerp(values.to(due.dtype), share / AMPLIFICATION)
                judge.add_sample(view_of(values))
        is_in_doubt = any(judge.wants_samples for judge in judges.values())
        if is_in_doubt and len(failures) > _core.ResultJudge.MOST_SAMPLES / 2:
            raise Unchecked(f"It differs from eager, and fails with noise ({failures[0]}).")
