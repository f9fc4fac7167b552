"""Norms, softmax, dropout and the like of mindspore.ops."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tensorprobe.pytorch._references import layers as ascend
from tensorprobe.pytorch._references.mindspore.spelling import (
    Table,
    alike,
    axes,
    require,
    sizes,
)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """It leaves the running statistics alone."""
    mean, variance = (
        None if training or one is None else one.detach() for one in (running_mean, running_var)
    )
    return F.batch_norm(input, mean, variance, weight, bias, training, momentum, eps)


def _batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    is_training: bool = False,
    epsilon: float = 1e-5,
    momentum: float = 0.1,
    data_format: str = "NCHW",
) -> Tensor:
    axis = _channel_axis(data_format)
    normed = batch_norm(x.movedim(axis, 1), mean, variance, scale, bias, is_training, eps=epsilon)
    return normed.movedim(1, axis)


def _channel_axis(data_format: str) -> int:
    require(data_format in ("NCHW", "NCDHW", "NHWC"), f"the format {data_format}")
    return -1 if data_format == "NHWC" else 1


def _bias_add(input_x: Tensor, bias: Tensor, *, data_format: str = "NCHW") -> Tensor:
    axis = _channel_axis(data_format)
    return (input_x.movedim(axis, -1) + bias).movedim(-1, axis)


def _layer_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    begin_norm_axis: int = 1,
    begin_params_axis: int = 1,
    epsilon: float = 1e-7,
) -> Tensor:
    shape = x.shape[begin_norm_axis:]
    if gamma.shape == shape:
        return F.layer_norm(x, shape, gamma, beta, epsilon)
    return F.layer_norm(x, shape, eps=epsilon) * gamma + beta


def _softmax(input: Tensor, axis: Any = -1, *, dtype: Any = None) -> Tensor:
    (axis,) = sizes(-1 if axis is None else axis)
    return input.softmax(axis, dtype)


def _l2_normalize(x: Tensor, *, axis: Any = 0, epsilon: float = 1e-4) -> Tensor:
    return x / x.square().sum(axes(x, axis), keepdim=True).clamp(min=epsilon).sqrt()


def _rotary(x: Tensor, cos: Tensor, sin: Tensor, mode: int = 0) -> Tensor:
    if mode == 0:
        return ascend.npu_rotary_mul(x, cos, sin)
    require(mode == 1, f"the mode {mode}")
    return x * cos + torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) * sin


OPS: Table = {
    **alike(F, "cosine_similarity group_norm layer_norm"),
    **dict.fromkeys(["rotary_position_embedding", "RotaryPositionEmbedding"], _rotary),
    "batch_norm": batch_norm,
    "bias_add": lambda input_x, bias: _bias_add(input_x, bias),
    "dropout": lambda input, p=0.5, training=True, seed=None: F.dropout(input, p, training),
    "log_softmax": lambda logits, axis=-1: logits.log_softmax(axis),
    "rms_norm": lambda x, gamma, epsilon=1e-6: ascend.npu_rms_norm(x, gamma, epsilon),
    "softmax": _softmax,
    "BatchNorm": _batch_norm,
    "BiasAdd": _bias_add,
    "Dropout": lambda x, *, keep_prob=0.5, Seed0=0, Seed1=0: F.dropout(x, 1 - keep_prob),
    "L2Normalize": _l2_normalize,
    "LayerNorm": _layer_norm,
    "LogSoftmax": lambda logits, *, axis=-1: logits.log_softmax(axis),
    "RmsNorm": lambda x, gamma, *, epsilon=1e-6: ascend.npu_rms_norm(x, gamma, epsilon),
    "Softmax": lambda input, *, axis=-1: _softmax(input, axis),
}
