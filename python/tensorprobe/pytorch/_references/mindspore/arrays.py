"""The operators of mindspore.ops that make, move and pick values."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tensorprobe.pytorch._references.mindspore.spelling import (
    Table,
    alike,
    plain,
    require,
    sizes,
    tensor,
    with_long_indices,
)


def flatten(input: Tensor, order: str = "C", *, start_dim: int = 1, end_dim: int = -1) -> Tensor:
    require(order == "C", f"the order {order}")
    return input.reshape(-1) if input.dim() < 2 else input.flatten(start_dim, end_dim)


def gather(input_params: Tensor, input_indices: Any, axis: Any, batch_dims: int = 0) -> Tensor:
    indices, axis = tensor(input_indices), plain(axis) % input_params.dim()
    if batch_dims:
        pairs = zip(input_params, indices, strict=True)
        return torch.stack([gather(*pair, axis - 1, batch_dims - 1) for pair in pairs])
    picked = input_params.index_select(axis, indices.flatten())
    return picked.reshape(picked.shape[:axis] + indices.shape + picked.shape[axis + 1 :])


def _broadcast_to(input: Tensor, shape: Any) -> Tensor:
    return input.expand(sizes(shape))


def _gather_nd(input_x: Tensor, indices: Tensor) -> Tensor:
    return input_x[indices.long().unbind(-1)]


def _masked_fill(input_x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return torch.where(mask, tensor(value).to(input_x.dtype), input_x)


def _one_hot(
    indices: Tensor, depth: Any, on_value: Any = 1, off_value: Any = 0, axis: int = -1
) -> Tensor:
    is_on = indices[..., None] == torch.arange(plain(depth))
    return torch.where(is_on, tensor(on_value), tensor(off_value)).movedim(-1, axis)


def _slice(input_x: Tensor, begin: Any, size: Any) -> Tensor:
    spans = zip(sizes(begin), sizes(size), strict=True)
    return input_x[tuple(slice(at, None if count == -1 else at + count) for at, count in spans)]


def _strided_slice(
    input_x: Tensor,
    begin: Any,
    end: Any,
    strides: Any,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    require(not ellipsis_mask and not new_axis_mask, "ellipsis_mask and new_axis_mask")
    spans = list(zip(sizes(begin), sizes(end), sizes(strides), strict=True))
    for axis, (start, stop, step) in reversed(list(enumerate(spans))):
        if shrink_axis_mask >> axis & 1:
            input_x = input_x.select(axis, start)
            continue
        span = slice(
            None if begin_mask >> axis & 1 else start, None if end_mask >> axis & 1 else stop, step
        )
        places = range(input_x.shape[axis])[span]
        input_x = input_x.index_select(axis, torch.tensor(places, dtype=torch.int64))
    return input_x


def _squeeze(input: Tensor, axis: Any = None) -> Tensor:
    return input.squeeze(sizes(axis)) if axis not in (None, (), []) else input.squeeze()


def _segment_sum(input_x: Tensor, segment_ids: Tensor, num_segments: Any) -> Tensor:
    rows, ids = input_x.flatten(0, segment_ids.dim() - 1), segment_ids.flatten()
    return rows.new_zeros(plain(num_segments), *rows.shape[1:]).index_add(0, ids, rows)


def _pad(input: Tensor, *, paddings: Any) -> Tensor:
    return F.pad(input, [size for pair in reversed(paddings) for size in pair])


_MADE: Table = {
    **alike(torch, "full_like ones_like zeros_like OnesLike=ones_like ZerosLike=zeros_like"),
    **dict.fromkeys(
        ["ones", "Ones"], lambda shape, dtype=None: torch.ones(sizes(shape), dtype=dtype)
    ),
    **dict.fromkeys(
        ["zeros", "Zeros"], lambda size, dtype=None: torch.zeros(sizes(size), dtype=dtype)
    ),
    "arange": lambda start=0, end=None, step=1, *, dtype=None: torch.arange(
        *plain((0, start, step) if end is None else (start, end, step)), dtype=dtype
    ),
    "eye": lambda n, m=None, dtype=None: torch.eye(n, n if m is None else m, dtype=dtype),
    "fill": lambda type, shape, value: torch.full(sizes(shape), plain(value), dtype=type),
    "full": lambda size, fill_value, *, dtype=None: torch.full(
        sizes(size), plain(fill_value), dtype=dtype or torch.int64
    ),
    "linspace": lambda start, end, steps: torch.linspace(*plain((start, end, steps))),
    "one_hot": _one_hot,
    "scalar_to_tensor": lambda input_x, dtype=torch.float32: tensor(input_x).to(dtype),
    "FillV2": lambda shape, value: value.expand(sizes(shape)),
    "OneHot": lambda indices, depth, on_value, off_value, *, axis=-1: _one_hot(
        indices, depth, on_value, off_value, axis
    ),
    "ScalarToTensor": lambda x, dtype=torch.float32: tensor(x).to(dtype),
}

_PICKED: Table = {
    **alike(torch, "masked_select nonzero tril triu"),
    **alike(
        torch,
        "gather_d=gather gather_elements=gather index_select scatter GatherD=gather",
        with_long_indices,
    ),
    **dict.fromkeys(["gather_nd", "GatherNd"], _gather_nd),
    **dict.fromkeys(["masked_fill", "MaskedFill"], _masked_fill),
    **dict.fromkeys(["slice", "Slice"], _slice),
    **dict.fromkeys(["unsorted_segment_sum", "UnsortedSegmentSum"], _segment_sum),
    "embedding": F.embedding,
    "gather": gather,
    "strided_slice": lambda input_x, begin, end, strides, **masks: _strided_slice(
        input_x, begin, end, strides, **masks
    ),
    "tensor_scatter_add": lambda input_x, indices, updates: input_x.index_put(
        indices.long().unbind(-1), updates, accumulate=True
    ),
    "Gather": lambda params, indices, axis, *, batch_dims=0: gather(
        params, indices, axis, batch_dims
    ),
    "StridedSlice": _strided_slice,
    "Tril": lambda input, *, diagonal=0: input.tril(diagonal),
    "Triu": lambda input, *, diagonal=0: input.triu(diagonal),
}

OPS: Table = {
    **alike(
        torch,
        """
        cat chunk concat diagonal flip hstack moveaxis movedim narrow ravel repeat_interleave roll
        split stack swapaxes swapdims t tensor_split unbind unsqueeze vstack expand_dims=unsqueeze
        unstack=unbind deepcopy=clone identity=clone ExpandDims=unsqueeze Identity=clone
        """,
    ),
    **alike(F, "pixel_shuffle pixel_unshuffle"),
    **dict.fromkeys(["reshape", "Reshape"], lambda input, shape: input.reshape(sizes(shape))),
    **dict.fromkeys(["tile", "Tile"], lambda input, dims: input.tile(sizes(dims))),
    **dict.fromkeys(["transpose", "Transpose"], lambda input, dims: input.permute(sizes(dims))),
    "broadcast_to": _broadcast_to,
    "flatten": flatten,
    "pad": lambda input_x, padding, mode="constant", value=None: F.pad(
        input_x, sizes(padding), mode, value
    ),
    "permute": lambda input, axis: input.permute(sizes(axis)),
    "squeeze": _squeeze,
    "stop_gradient": lambda value: value.detach(),
    "BroadcastTo": lambda input, *, shape: _broadcast_to(input, shape),
    "Concat": lambda tensors, *, axis=0: torch.cat(tensors, axis),
    "Flatten": lambda input: input.reshape(len(input), -1),
    "Pad": _pad,
    "ReverseV2": lambda input, *, axis: input.flip(sizes(axis)),
    "Split": lambda input, *, axis=0, output_num=1: input.chunk(output_num, axis),
    "Squeeze": lambda input, *, axis=(): _squeeze(input, axis),
    "Stack": lambda tensors, *, axis=0: torch.stack(tensors, axis),
    "Unstack": lambda input, *, axis=0, num=None: input.unbind(axis),
    **_MADE,
    **_PICKED,
}
