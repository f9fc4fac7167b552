"""What each of the kernels should compute."""

import torch

import kernels  # noqa: F401
from tensorprobe.pytorch import register_reference

register_reference(
    "kernels.layer_norm",
    lambda x, weight, bias, eps: torch.layer_norm(x, weight.shape, weight, bias, eps),
)
