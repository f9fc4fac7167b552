"""Ascend's fused norms, activations and other layers."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

_GELU_SLOPE = 1.702
_HIDDEN_SCORE = -10000.0


def _last_axes(like: Tensor) -> tuple[int, ...]:
    return tuple(range(-like.dim(), 0))


def npu_rms_norm(input: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    wide = input.to(torch.promote_types(input.dtype, torch.float32))
    scale = (wide.square().mean(_last_axes(gamma), keepdim=True) + epsilon).rsqrt()
    return (wide * scale * gamma).to(input.dtype), scale.detach()


def npu_rms_norm_backward(
    dy: Tensor, input: Tensor, gamma: Tensor, rstd: Tensor
) -> tuple[Tensor, Tensor]:
    normed, weighted = input * rstd, dy * gamma
    along = (weighted * normed).mean(_last_axes(gamma), keepdim=True)
    return (rstd * (weighted - normed * along)).to(input.dtype), (dy * normed).sum_to_size(
        gamma.shape
    )


def npu_layer_norm_eval(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    return functional.layer_norm(input, normalized_shape, weight, bias, eps)


def npu_group_norm_silu(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, group: int, eps: float = 1e-5
) -> tuple[Tensor, Tensor, Tensor]:
    output = functional.silu(functional.group_norm(input, group, weight, bias, eps))
    variance, mean = torch.var_mean(input.detach().reshape(len(input), group, -1), 2, correction=0)
    return output, mean, (variance + eps).rsqrt()


def _quarter_turned(values: Tensor, mode: str) -> Tensor:
    if mode == "half":
        first, second = values.chunk(2, -1)
        return torch.cat([-second, first], -1)
    if mode == "interleave":
        return torch.stack([-values[..., 1::2], values[..., ::2]], -1).flatten(-2)
    raise ValueError(f"rotary_mode must be half or interleave, not {mode!r}")


def npu_rotary_mul(input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half") -> Tensor:
    return r1 * input + r2 * _quarter_turned(input, rotary_mode)


def npu_rotary_mul_backward(
    grad: Tensor, input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half"
) -> tuple[Tensor, Tensor, Tensor]:
    return (
        (grad * r1 - _quarter_turned(grad * r2, rotary_mode)).sum_to_size(input.shape),
        (grad * input).sum_to_size(r1.shape),
        (grad * _quarter_turned(input, rotary_mode)).sum_to_size(r2.shape),
    )


def npu_swiglu(input: Tensor, dim: int = -1) -> Tensor:
    gate, value = input.chunk(2, dim)
    return functional.silu(gate) * value


def _silu_slope(values: Tensor) -> Tensor:
    return values.sigmoid() * (1 + values * (-values).sigmoid())


def npu_swiglu_backward(grad: Tensor, input: Tensor, dim: int = -1) -> Tensor:
    gate, value = input.chunk(2, dim)
    return torch.cat([grad * value * _silu_slope(gate), grad * functional.silu(gate)], dim)


def npu_fast_gelu(input: Tensor) -> Tensor:
    return input * (_GELU_SLOPE * input).sigmoid()


def npu_fast_gelu_backward(grad: Tensor, input: Tensor) -> Tensor:
    return grad * _silu_slope(_GELU_SLOPE * input)


def npu_mish(input: Tensor) -> Tensor:
    return functional.mish(input)


def _hidden(scores: Tensor, mask: Tensor | None, is_causal: bool) -> Tensor:
    if is_causal:
        return torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return torch.tensor(False) if mask is None else mask != 0


def npu_scaled_masked_softmax(
    x: Tensor, mask: Tensor | None, scale: float = 1, fixed_triu_mask: bool = False
) -> Tensor:
    return (x * scale).masked_fill(_hidden(x, mask, fixed_triu_mask), _HIDDEN_SCORE).softmax(-1)


def npu_scaled_masked_softmax_backward(
    y_grad: Tensor, y: Tensor, mask: Tensor | None, scale: float, fixed_triu_mask: bool
) -> Tensor:
    gradient = scale * y * (y_grad - (y_grad * y).sum(-1, keepdim=True))
    return gradient.masked_fill(_hidden(y, mask, fixed_triu_mask), 0)


def npu_moe_gating_top_k_softmax(
    x: Tensor, finished: Tensor | None = None, k: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    if not 0 < k <= x.shape[-1]:
        raise ValueError(f"k must be from 1 to the {x.shape[-1]} experts, not {k}")
    ranked = x.softmax(-1).sort(dim=-1, descending=True, stable=True)
    weights, experts = ranked.values[..., :k], ranked.indices[..., :k]
    if finished is not None:
        experts = experts.masked_fill(finished.reshape(*x.shape[:-1], 1) != 0, x.shape[-1])
    places = torch.arange(experts.numel()).view(k, -1).T.reshape(experts.shape)
    return weights, experts.int(), places.int()


def npu_sort_v2(
    input: Tensor, dim: int = -1, descending: bool = False, *, out: Tensor | None = None
) -> Tensor:
    values = input.sort(dim, descending).values
    return values if out is None else out.copy_(values)


def npu_confusion_transpose(
    input: Tensor, perm: list[int], shape: Sequence[int], transpose_first: bool
) -> Tensor:
    return (
        input.permute(perm).reshape(shape)
        if transpose_first
        else input.reshape(shape).permute(perm)
    )


def npu_confusion_transpose_backward(
    grad: Tensor, perm: Sequence[int], shape: Sequence[int], transpose_first: bool
) -> Tensor:
    """`perm` and `transpose_first` are those of the forward call, and `shape` is its input's."""
    back = sorted(range(len(perm)), key=lambda axis: perm[axis] % len(perm))
    if transpose_first:
        return grad.reshape([shape[axis] for axis in perm]).permute(back)
    return grad.permute(back).reshape(shape)
