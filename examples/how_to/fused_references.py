"""What each of the kernels should compute."""

import torch

import fused  # noqa: F401
from tensorprobe.pytorch import register_reference

register_reference(
    "fused.layer_norm",
    lambda x, weight, bias, eps: torch.layer_norm(x, weight.shape, weight, bias, eps),
)
