"""Ascend's fused Adam. `out` holds the weights and the two moments, which are updated in place."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

_State = tuple[Tensor, Tensor, Tensor]


def _with_new_moments(out: Sequence[Tensor], grad: Tensor, beta1: float, beta2: float) -> _State:
    weights, first, second = out
    first.copy_(beta1 * first + (1 - beta1) * grad)
    second.copy_(beta2 * second + (1 - beta2) * grad * grad)
    return weights, first, second


def npu_apply_adam(
    beta1_power: float,
    beta2_power: float,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    grad: Tensor,
    use_locking: bool | None,
    use_nesterov: bool | None,
    out: Sequence[Tensor],
) -> _State:
    weights, first, second = _with_new_moments(out, grad, beta1, beta2)
    direction = beta1 * first + (1 - beta1) * grad if use_nesterov else first
    rate = lr * (1 - beta2_power) ** 0.5 / (1 - beta1_power)
    return weights.sub_(rate * direction / (second.sqrt() + epsilon)), first, second


def npu_apply_adam_w(
    beta1_power: float,
    beta2_power: float,
    lr: float,
    weight_decay: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    grad: Tensor,
    max_grad_norm: Tensor | None,
    amsgrad: bool | None,
    maximize: bool | None,
    out: Sequence[Tensor],
) -> _State:
    if amsgrad and max_grad_norm is None:
        raise ValueError("amsgrad needs max_grad_norm")
    weights, first, second = _with_new_moments(out, -grad if maximize else grad, beta1, beta2)
    largest = (
        torch.maximum(max_grad_norm, second) if amsgrad and max_grad_norm is not None else second
    )
    root = (largest / (1 - beta2_power * beta2)).sqrt() + epsilon
    weights.mul_(1 - lr * weight_decay).sub_(lr / (1 - beta1_power * beta1) * first / root)
    return weights, first, second
