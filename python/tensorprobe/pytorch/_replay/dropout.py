"""Dropout is random only in its mask, and that can be read from its results."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from torch import Tensor

from tensorprobe.pytorch._replay.invocation import Invocation
from tensorprobe.pytorch._replay.judgement import BACKWARD, FORWARD, Results

_DEVIATIONS = 6


def rate_of(call: Invocation) -> float | None:
    """The share that it should drop, if it is a dropout of single elements that drops any."""
    if call.operator.name not in ("dropout", "dropout_", "Dropout"):
        return None
    given: dict[str, Any] = dict(zip(("input", "p", "training"), call.args, strict=False))
    given |= call.kwargs
    rate = given.get("p", 1 - given.get("keep_prob", 0.5))
    is_on = given.get("training", given.get("train", True))
    return rate if is_on and isinstance(rate, float) and 0 < rate < 1 else None


def with_mask(call: Invocation, found: Results, rate: float) -> tuple[Invocation, str]:
    """The same call with the mask that `found` shows, and what is wrong with that mask."""
    source, output = call.arguments[0].values, found[FORWARD][0]
    assert output is not None
    if output.shape != source.shape:
        return call, f"Its shape is {list(output.shape)}, and should be {list(source.shape)}."
    telling = (source != 0) & source.isfinite()
    kept = output != 0
    for gradient in found.get(BACKWARD, [])[:1]:
        if gradient is not None and gradient.shape == kept.shape:
            kept = kept.where(telling, gradient != 0)

    def masked(input: Tensor, *_args: object, **_kwargs: object) -> Tensor:
        return input * (kept.to(input.dtype) * (1 / (1 - rate)))

    count, dropped = int(telling.sum()), int((telling & ~kept).sum())
    margin = _DEVIATIONS * (math.sqrt(count * rate * (1 - rate)) + 1)
    fault = f"It drops {dropped} of {count} values, and should drop {rate:.3%}."
    return (
        dataclasses.replace(call, operator=call.operator._replace(reference=masked)),
        fault if abs(dropped - count * rate) > margin else "",
    )
