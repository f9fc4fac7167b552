"""Arithmetic and comparisons of mindspore.ops."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from tensorprobe.pytorch._references.mindspore.spelling import (
    Function,
    Table,
    alike,
    require,
    respelled,
    tensor,
)

_LN2 = math.log(2)


def _binary(function: Function) -> Function:
    return respelled(
        lambda input, other, **options: function(tensor(input), tensor(other), **options)
    )


def _quotient(input: Any, other: Any) -> Tensor:
    input, other = tensor(input), tensor(other)
    require(input.is_floating_point() or other.is_floating_point(), "a quotient of integers")
    return torch.div(input, other)


def _floor_divide(input: Any, other: Any) -> Tensor:
    """Unlike PyTorch's own, it has a gradient, which is zero."""
    return torch.div(input, other, rounding_mode="floor")


def _sinc(input: Tensor) -> Tensor:
    """MindSpore rounds the angle."""
    angle = math.pi * torch.where(input == 0, 1, input)
    return torch.where(input == 0, 1, angle.sin() / angle)


def _addn(x: list[Tensor]) -> Tensor:
    return sum(x[1:], x[0])


def _clamp(input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    return input.clamp(*(None if end is None else tensor(end) for end in (min, max)))


def _pow(input: Any, exponent: Any) -> Tensor:
    return torch.pow(tensor(input), exponent)


def _where(condition: Tensor, input: Any, other: Any) -> Tensor:
    return torch.where(condition, tensor(input), tensor(other))


def _cast(input: Any, dtype: torch.dtype) -> Tensor:
    return tensor(input).to(dtype)


def _div_no_nan(input: Any, other: Any) -> Tensor:
    is_zero = tensor(other) == 0
    return (input / torch.where(is_zero, 1, other)).masked_fill(is_zero, 0)  # type: ignore[no-any-return]


_SUMS: Table = {
    "addcdiv": lambda input, tensor1, tensor2, value=1: input + value * (tensor1 / tensor2),
    "addcmul": lambda input, tensor1, tensor2, value=1: input + value * (tensor1 * tensor2),
    "addn": _addn,
    "AddN": _addn,
}

OPS: Table = {
    **alike(
        torch,
        """
        abs absolute acos acosh arccos arccosh arcsin arcsinh arctan arctanh asin asinh atan atanh
        ceil cos cosh deg2rad digamma erf erfc erfinv exp exp2 expm1 floor frac isclose isfinite
        isinf isnan isneginf isposinf lerp lgamma log log10 log1p log2 logical_not logit neg
        negative positive rad2deg reciprocal round rsqrt sigmoid sign sin sinh sqrt square tan
        tanh trunc nan_to_num invert=bitwise_not inv=reciprocal
        Abs=abs ACos=acos Asin=asin Atan=atan Ceil=ceil Cos=cos Cosh=cosh Erf=erf Erfc=erfc Exp=exp
        Expm1=expm1 Floor=floor IsFinite=isfinite IsInf=isinf IsNan=isnan Log=log Log1p=log1p
        LogicalNot=logical_not Neg=neg Reciprocal=reciprocal Round=round Rsqrt=rsqrt
        Sigmoid=sigmoid Sign=sign Sin=sin Sinh=sinh Sqrt=sqrt Square=square Tan=tan Tanh=tanh
        """,
    ),
    **alike(
        torch,
        """
        add arctan2 atan2 bitwise_and bitwise_or bitwise_xor copysign div divide eq equal=eq
        floor_mod=remainder fmod ge greater greater_equal gt
        hypot le less less_equal logaddexp logical_and logical_or logical_xor lt maximum
        minimum mul multiply ne not_equal remainder sub subtract true_divide xlogy
        Add=add Atan2=atan2 BitwiseAnd=bitwise_and BitwiseOr=bitwise_or Equal=eq
        FloorMod=remainder Greater=gt GreaterEqual=ge Less=lt LessEqual=le
        LogicalAnd=logical_and LogicalOr=logical_or Maximum=maximum Minimum=minimum Mod=fmod
        Mul=mul NotEqual=ne Sub=sub
        """,
        _binary,
    ),
    **dict.fromkeys(["Div", "RealDiv"], _quotient),
    **dict.fromkeys(["floor_div", "floor_divide", "FloorDiv"], _binary(_floor_divide)),
    **dict.fromkeys(["cast", "Cast"], _cast),
    **dict.fromkeys(["clamp", "clip"], _clamp),
    **dict.fromkeys(["pow", "Pow"], _pow),
    **dict.fromkeys(["select", "where", "Select"], _where),
    "clip_by_value": lambda x, clip_value_min=None, clip_value_max=None: _clamp(
        x, clip_value_min, clip_value_max
    ),
    "logaddexp2": lambda input, other: torch.logaddexp(input * _LN2, other * _LN2) / _LN2,
    "sinc": _sinc,
    "DivNoNan": _div_no_nan,
    "SquaredDifference": lambda x, y: (x - y).square(),
    **_SUMS,
}
