"""Stands in for a library of hand-written kernels. Its one kernel has a bug."""

import torch
from torch import Tensor


@torch.library.custom_op("fused::layer_norm", mutates_args=())
def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    first_block = x[..., :256]  # The sums of a row's other blocks are forgotten.
    variance, mean = torch.var_mean(first_block, dim=-1, correction=0, keepdim=True)
    return (x - mean) * torch.rsqrt(variance + eps) * weight + bias


class FusedLayerNorm(torch.nn.Module):
    def __init__(self, plain: torch.nn.LayerNorm) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = plain.weight, plain.bias, plain.eps

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = layer_norm(x, self.weight, self.bias, self.eps)
        return result
