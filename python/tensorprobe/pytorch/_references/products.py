"""Matrix products that have no float64 kernel on the CPU."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def npu_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.nn.functional.linear(input, weight, bias)


def npu_linear_backward(grad: Tensor, input: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return grad @ weight, grad.reshape(-1, grad.shape[-1]).T @ input.reshape(-1, input.shape[-1])


def matmul_backward(
    grad: Tensor, input: Tensor, other: Tensor, mask: Sequence[bool]
) -> tuple[Tensor | None, Tensor | None]:
    left, right = input, other
    if other.dim() == 1:
        right, grad = other.unsqueeze(-1), grad.unsqueeze(-1)
    if input.dim() == 1:
        left, grad = input.unsqueeze(0), grad.unsqueeze(-2)
    return (
        (grad @ right.mT).sum_to_size(left.shape).reshape(input.shape) if mask[0] else None,
        (left.mT @ grad).sum_to_size(right.shape).reshape(other.shape) if mask[1] else None,
    )


def _grouped_mm(
    left: Tensor,
    right: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    if bias is not None:
        raise ValueError("_grouped_mm takes no bias")
    if offs is None:
        return left @ right
    groups = [slice(*ends) for ends in itertools.pairwise([0, *offs.tolist()])]
    if left.dim() == right.dim():
        return torch.stack([left[:, group] @ right[group] for group in groups])
    result = left.new_zeros(left.shape[-2], right.shape[-1])
    for at, group in enumerate(groups):
        if left.dim() == 2:
            result[group] = left[group] @ right[at]
        else:
            result[:, group] = left[at] @ right[:, group]
    return result


def _scaled_mm(
    left: Tensor,
    right: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    *_options: object,
    **_named_options: object,
) -> Tensor:
    if scale_result is not None and bool((scale_result != 1).any()):
        raise ValueError("devices differ in what they do with scale_result")
    result = (left * scale_a) @ (right * scale_b)
    return result if bias is None else result + bias


# What stands in for an ATen operator in a float64 run.
ATEN_PRODUCTS: dict[str, Callable[..., Tensor]] = {
    "_grouped_mm": _grouped_mm,
    "_scaled_mm": _scaled_mm,
}
