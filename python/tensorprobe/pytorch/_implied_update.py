"""The change to a parameter that Adam's new state calls for.

Adam magnifies the noise of small gradients, so two sound runs' updates can lie far apart. Within
one run, though, the update follows from the state exactly.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from tensorprobe.pytorch import _internals


def is_due(steps_seen: int) -> bool:
    """It costs about as much as the optimizer's own step, so it is soon left to every tenth."""
    return steps_seen < 10 or steps_seen % 10 == 0


def implied_update(
    optimizer: torch.optim.Optimizer, group: Mapping[str, Any], parameter: Tensor
) -> Tensor | None:
    if not isinstance(optimizer, torch.optim.Adam | torch.optim.AdamW) or parameter.grad is None:
        return None
    state = optimizer.state.get(parameter, {})
    mean = state.get("exp_avg")
    squares = state.get("max_exp_avg_sq" if group.get("amsgrad") else "exp_avg_sq")
    step, rate = state.get("step"), group["lr"]
    if type(mean) is not Tensor or type(squares) is not Tensor or not mean.is_floating_point():
        return None
    if step is None or isinstance(rate, Tensor) or mean.is_meta or mean.shape != parameter.shape:
        return None
    with _internals.own_operations():
        # Reading a count that is on an accelerator would make the host wait.
        if not isinstance(step, Tensor) or step.is_cpu:
            step = float(step)
            if step < 1:  # A loss scaler has skipped every step so far.
                return None
        first, second = (1 - beta**step for beta in group["betas"])
        wide = torch.promote_types(mean.dtype, torch.float32)
        change = squares.to(wide).sqrt().add_(group["eps"] * second**0.5)
        torch.div(mean, change, out=change).mul_(-rate * second**0.5 / first)
        if group.get("decoupled_weight_decay", isinstance(optimizer, torch.optim.AdamW)):
            # The decay was of the parameter as it stood before the step.
            decay = rate * group["weight_decay"]
            if decay == 1:
                return None
            change.add_(parameter, alpha=-decay).div_(1 - decay)
    return change
