"""Holds compiled results against eager's, and draws noisy eager runs while any is in doubt."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from tensorprobe import _core
from tensorprobe._refusal import Unchecked, first_line
from tensorprobe.pytorch._compile_check.noise import Noisy, Survey
from tensorprobe.pytorch._compile_check.results import FAIL, Key, TensorDiff, row_on
from tensorprobe.pytorch._host import view_of
from tensorprobe.pytorch._replay.judgement import dense

Values = dict[Key, Tensor]


class Judgement:
    """`rerun` makes the eager run under a mode. It raises Unchecked, or what the run raises."""

    def __init__(self, rerun: Callable[[Survey], Values], device: torch.device) -> None:
        self._rerun = rerun
        self._survey = Survey(device)
        self.eager = rerun(self._survey)

    def measured(self, found: Values, keys: Iterable[Key]) -> dict[Key, TensorDiff]:
        """Without noisy runs, so a failure may be rounding."""
        return {key: row_on(key, **self._judge(key, found, 0).row()) for key in keys}

    def of(
        self, found: Values, threshold: float, keys: Iterable[Key] | None = None
    ) -> dict[Key, TensorDiff]:
        keys = self.eager | found if keys is None else keys
        judges = {key: self._judge(key, found, threshold) for key in keys}
        was_in_doubt = self._sample(judges)
        rows = {key: row_on(key, **judge.row()) for key, judge in judges.items()}
        if was_in_doubt or any(row.status == FAIL for row in rows.values()):
            self._insist_on_repeating()
        return rows

    def _judge(self, key: Key, found: Values, threshold: float) -> _core.CompileJudge:
        sides = [dense(side[key]) if key in side else None for side in (found, self.eager)]
        own, due = (None if side is None else view_of(side) for side in sides)
        return _core.CompileJudge(own, due, self._survey.noise, threshold)

    def _sample(self, judges: dict[Key, _core.CompileJudge]) -> bool:
        """Whether there was any need to."""
        failures = []
        for sample in range(_core.ResultJudge.MOST_SAMPLES):
            doubtful = [key for key, judge in judges.items() if judge.wants_samples]
            if not doubtful:
                return sample > 0
            try:
                noisy = self._rerun(Noisy(self._survey))
            except (RuntimeError, IndexError, ValueError, AssertionError) as error:
                failures.append(first_line(error))  # Noise can take a value out of its domain.
                continue
            for key in filter(noisy.__contains__, doubtful):
                values = dense(noisy[key])
                judges[key].add_sample(view_of(values))
        is_in_doubt = any(judge.wants_samples for judge in judges.values())
        if is_in_doubt and len(failures) > _core.ResultJudge.MOST_SAMPLES / 2:
            raise Unchecked(f"It differs from eager, and fails with noise ({failures[0]}).")
        return True

    def _insist_on_repeating(self) -> None:
        """Else a difference is not the compiler's, and it would pass for noise."""
        again = self._rerun(Survey(self._survey.device))
        pairs = [(dense(again[key]), dense(due)) for key, due in self.eager.items() if key in again]
        views = [(view_of(one), view_of(other)) for one, other in pairs]
        if again.keys() != self.eager.keys() or not self._survey.noise.repeats(views):
            raise Unchecked("Two eager runs of it differ: it has a state outside the module.")
