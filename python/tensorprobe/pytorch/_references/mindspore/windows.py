"""The convolutions and poolings of mindspore.ops. Their "same" padding is TensorFlow's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tensorprobe.pytorch._references.mindspore.spelling import Table, alike, require, sizes

_CONVOLUTIONS = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}


def _spatial(value: Any, count: int) -> tuple[int, ...]:
    """Some have leading ones for the batch and the channels."""
    given = sizes(value, count)
    return given * count if len(given) == 1 else given[-count:]


def _same(input: Tensor, spans: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The padding before and after each axis."""
    padding = []
    for size, span, stride in zip(input.shape[2:], spans, strides, strict=True):
        total = max((math.ceil(size / stride) - 1) * stride + span - size, 0)
        padding += [total // 2, total - total // 2]
    return padding


def _padded(input: Tensor, padding: Sequence[int], value: float = 0) -> Tensor:
    pairs = list(zip(padding[::2], padding[1::2], strict=True))
    return F.pad(input, [size for pair in reversed(pairs) for size in pair], value=value)


def _convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    pad_mode: str = "valid",
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    count = weight.dim() - 2
    stride, dilation, padding = _spatial(stride, count), _spatial(dilation, count), sizes(padding)
    require(pad_mode.lower() in ("valid", "same", "pad"), f"the pad_mode {pad_mode}")
    if pad_mode.lower() == "same":
        spans = [(size - 1) * gap + 1 for size, gap in zip(weight.shape[2:], dilation, strict=True)]
        padding = _same(input, spans, stride)
    elif len(padding) != 2 * count:
        padding = [size for size in _spatial(padding, count) for _ in range(2)]
    return _CONVOLUTIONS[count](_padded(input, padding), weight, bias, stride, 0, dilation, groups)


def _primitive_convolution(
    x: Tensor,
    weight: Tensor,
    *,
    out_channel: int,
    kernel_size: Any,
    mode: int = 1,
    pad_mode: str = "valid",
    pad: Any = 0,
    stride: Any = 1,
    dilation: Any = 1,
    group: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    require(data_format in ("NCHW", "NCDHW"), f"the format {data_format}")
    return _convolution(x, weight, None, stride, pad_mode, pad, dilation, group)


def _transposed_convolution(
    dout: Tensor, weight: Tensor, input_size: Any, *, pad_list: Any = None, **options: Any
) -> Tensor:
    """The gradient of a convolution's input."""
    shape, stride = sizes(input_size), _spatial(options.get("stride", 1), 2)
    dilation = _spatial(options.get("dilation", 1), 2)
    require(options.get("data_format", "NCHW") == "NCHW" and not pad_list, "these options")
    whole = F.conv_transpose2d(dout, weight, None, stride, 0, 0, options.get("group", 1), dilation)
    padding: Sequence[int] = sizes(options.get("pad", 0), 4)
    if options.get("pad_mode", "valid").lower() == "same":
        spans = [(size - 1) * gap + 1 for size, gap in zip(weight.shape[2:], dilation, strict=True)]
        padding = _same(torch.empty(shape, device="meta"), spans, stride)
    top, left = padding[::2]
    ends = (shape[2] + top - whole.shape[2], shape[3] + left - whole.shape[3])
    return _padded(whole, [-top, ends[0], -left, ends[1]])


def _window(
    x: Tensor, kernel_size: Any, strides: Any, pad_mode: str, data_format: str
) -> tuple[tuple[int, ...], tuple[int, ...], list[int]]:
    require(data_format == "NCHW", f"the format {data_format}")
    require(pad_mode.lower() in ("valid", "same"), f"the pad_mode {pad_mode}")
    spans, steps = _spatial(kernel_size, 2), _spatial(strides, 2)
    return spans, steps, _same(x, spans, steps) if pad_mode.lower() == "same" else [0] * 4


def _max_pool(
    x: Tensor,
    *,
    kernel_size: Any = 1,
    strides: Any = 1,
    pad_mode: str = "valid",
    data_format: str = "NCHW",
) -> Tensor:
    spans, steps, padding = _window(x, kernel_size, strides, pad_mode, data_format)
    return F.max_pool2d(_padded(x, padding, -math.inf), spans, steps)


def _avg_pool(
    x: Tensor,
    *,
    kernel_size: Any = 1,
    strides: Any = 1,
    pad_mode: str = "valid",
    data_format: str = "NCHW",
) -> Tensor:
    spans, steps, padding = _window(x, kernel_size, strides, pad_mode, data_format)
    means, shares = (
        F.avg_pool2d(_padded(one, padding), spans, steps) for one in (x, torch.ones_like(x))
    )
    return means / shares if any(padding) else means


def _avg_pool2d(
    input_x: Tensor,
    kernel_size: Any = 1,
    stride: Any = 1,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int = 0,
) -> Tensor:
    padding = sizes(padding, 4)
    require(len(padding) == 4 and padding[::2] == padding[1::2], "uneven padding")
    options = (ceil_mode, count_include_pad, divisor_override or None)
    return F.avg_pool2d(input_x, kernel_size, stride, padding[::2], *options)


def _max_pool2d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    return_indices: bool = False,
    ceil_mode: bool = False,
) -> Any:
    both = F.max_pool2d(x, kernel_size, stride, padding, dilation, ceil_mode, return_indices=True)
    return both if return_indices else both[0]


OPS: Table = {
    **alike(F, "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_max_pool2d interpolate unfold"),
    **dict.fromkeys(["conv1d", "conv2d", "conv3d"], _convolution),
    **dict.fromkeys(["Conv2D", "Conv3D"], _primitive_convolution),
    **dict.fromkeys(["Conv2DBackpropInput", "Conv2DTranspose"], _transposed_convolution),
    "avg_pool2d": _avg_pool2d,
    "max_pool2d": _max_pool2d,
    "AdaptiveAvgPool2D": lambda x, *, output_size: F.adaptive_avg_pool2d(x, output_size),
    "AvgPool": _avg_pool,
    "MaxPool": _max_pool,
}
