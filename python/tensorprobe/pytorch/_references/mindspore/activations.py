"""The activations of mindspore.ops.

Where MindSpore takes several steps, each of which may round, so does the reference.
"""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tensorprobe.pytorch._references import layers as ascend
from tensorprobe.pytorch._references.mindspore.spelling import Table, alike, require

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


class _Elu(torch.autograd.Function):
    """It has no expm1, and takes its gradient from its result."""

    @staticmethod
    def forward(context: Any, input: Tensor, alpha: float, rate: float) -> Tensor:
        result = torch.where(input > 0, input, alpha * ((input.clamp(max=0) * rate).exp() - 1))
        context.save_for_backward(result)
        context.constants = alpha, rate
        return result

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> tuple[Tensor, None, None]:
        (result,), (alpha, rate) = context.saved_tensors, context.constants
        return upstream[0] * torch.where(result > 0, 1, (result + alpha) * rate), None, None


def _elu(input: Tensor, alpha: float = 1.0, rate: float = 1.0) -> Any:
    require(alpha > 0, "such an alpha")
    return _Elu.apply(input, alpha, rate)  # type: ignore[no-untyped-call]


def _gelu(input: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "none":
        return input * 0.5 * (1 + (input / math.sqrt(2)).erf())
    require(approximate == "tanh", f"the approximation {approximate}")
    return input * 0.5 * (1 + (math.sqrt(2 / math.pi) * (input + 0.044715 * input**3)).tanh())


def _softplus(input: Tensor) -> Tensor:
    return F.softplus(input, threshold=40)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return input * input.sigmoid()


OPS: Table = {
    **alike(
        F,
        """
        glu hardshrink hardsigmoid hardswish hardtanh relu relu6 softplus softshrink softsign
        tanhshrink HSigmoid=hardsigmoid HSwish=hardswish ReLU=relu ReLU6=relu6 Softsign=softsign
        """,
    ),
    **dict.fromkeys(["fast_gelu", "FastGeLU"], ascend.npu_fast_gelu),
    **dict.fromkeys(["mish", "Mish"], lambda x: x * _softplus(x).tanh()),
    **dict.fromkeys(["prelu", "PReLU"], lambda input, weight: F.prelu(input, weight)),
    **dict.fromkeys(["selu", "SeLU"], lambda input_x: _SELU_SCALE * _elu(input_x, _SELU_ALPHA)),
    **dict.fromkeys(["silu", "SiLU"], silu),
    **dict.fromkeys(["swiglu", "Swiglu"], ascend.npu_swiglu),
    "celu": lambda x, alpha=1.0: _elu(x, alpha, 1 / alpha),
    "elu": lambda input_x, alpha=1.0: _elu(input_x, alpha),
    "gelu": _gelu,
    "leaky_relu": lambda input, alpha=0.2: F.leaky_relu(input, alpha),
    "logsigmoid": lambda x: x.sigmoid().log(),
    "threshold": lambda input, thr, value: F.threshold(input, thr, value),
    "CeLU": lambda input, *, alpha=1.0: _elu(input, alpha, 1 / alpha),
    "Elu": lambda input, *, alpha=1.0: _elu(input, alpha),
    "GeLU": lambda input: _gelu(input, "tanh"),
    "HShrink": lambda input, *, lambd=0.5: F.hardshrink(input, lambd),
    "Softplus": _softplus,
    "SoftShrink": lambda input, *, lambd=0.5: F.softshrink(input, lambd),
}
