"""Reductions, scans, sorts and products of mindspore.ops."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tensorprobe.pytorch._references.mindspore.spelling import (
    Function,
    Table,
    alike,
    axes,
    plain,
    require,
    respelled,
)


def _over_axes(function: Function) -> Function:
    def reduce(input: Tensor, dim: Any = None, keepdim: bool = False, **options: Any) -> Any:
        return function(input, axes(input, dim), keepdim=keepdim, **options)

    return respelled(reduce)


def _primitive(function: Function) -> Function:
    return lambda x, axis=(), *, keep_dims=False: function(x, axes(x, axis), keepdim=keep_dims)


def _reduce_sum(
    x: Tensor, axis: Any = (), *, keep_dims: bool = False, skip_mode: bool = False
) -> Tensor:
    return x if skip_mode and plain(axis) == () else x.sum(axes(x, axis), keep_dims)


def _prod(input: Tensor, dims: tuple[int, ...], keepdim: bool, dtype: Any = None) -> Tensor:
    for dim in sorted((dim % input.dim() for dim in dims), reverse=True):
        input = input.prod(dim, keepdim, dtype=dtype)
    return input


def _with_ddof(function: Function) -> Function:
    return lambda input, axis=None, ddof=0, keepdims=False: function(
        input, axes(input, axis), correction=int(ddof), keepdim=keepdims
    )


def _extreme(function: Function) -> Function:
    def with_index(input: Tensor, axis: int | None = None, keepdims: bool = False) -> Any:
        if axis is None:  # The index is a placeholder then.
            require(not keepdims, "keepdims without an axis")
            return function(input), torch.tensor(0)
        return function(input, axis, keepdims)

    return with_index


def _index_first(function: Function) -> Function:
    return lambda input, *, axis=0, keep_dims=False: function(input, axis, keep_dims)[::-1]


def _cumsum(input: Tensor, axis: Any, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    axis = plain(axis)
    terms = input.flip(axis) if reverse else input
    if exclusive:
        first = torch.zeros_like(terms.narrow(axis, 0, 1))
        terms = torch.cat([first, terms.narrow(axis, 0, terms.shape[axis] - 1)], axis)
    return terms.cumsum(axis).flip(axis) if reverse else terms.cumsum(axis)


def _product(
    a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


def _norm(
    A: Tensor, ord: Any = None, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    return torch.linalg.norm(A, ord, dim, keepdim, dtype=dtype)


def _topk(
    input: Tensor, k: Any, dim: int | None = None, largest: bool = True, sorted: bool = True
) -> Any:
    return input.topk(plain(k), -1 if dim is None else dim, largest, sorted)


_PRODUCTS: Table = {
    **alike(torch, "addbmm addmm addmv bmm einsum inner kron matmul mm mv outer ger=outer"),
    **dict.fromkeys(["dense", "Dense"], F.linear),
    **dict.fromkeys(["MatMul", "BatchMatMul"], _product),
    "baddbmm": lambda input, batch1, batch2, beta=1, alpha=1: torch.baddbmm(
        input, batch1, batch2, beta=beta, alpha=alpha
    ),
    "bidense": F.bilinear,
    "dot": lambda input, other: torch.tensordot(input, other, ([-1], [other.dim() - 2])),
    "tensor_dot": lambda x1, x2, axes: torch.tensordot(x1, x2, axes),
}

OPS: Table = {
    **alike(torch, "all amax amin any mean nansum sum logsumexp", _over_axes),
    **alike(torch, "std var", _with_ddof),
    **alike(torch, "max min", _extreme),
    **alike(torch, "argmax argmin cummax cummin"),
    **alike(
        torch,
        "ReduceAll=all ReduceAny=any ReduceMax=amax ReduceMean=mean ReduceMin=amin",
        _primitive,
    ),
    **alike(torch, "reduce_max=amax reduce_mean=mean reduce_min=amin reduce_sum=sum", _over_axes),
    **alike(torch, "ArgMaxWithValue=max ArgMinWithValue=min", _index_first),
    "argsort": lambda input, axis=-1, descending=False: input.argsort(axis, descending),
    "cumprod": lambda input, dim, dtype=None: input.cumprod(dim, dtype=dtype),
    "cumsum": lambda x, axis, dtype=None: x.cumsum(axis, dtype=dtype),
    "norm": _norm,
    "prod": respelled(
        lambda input, dim=None, keepdim=False, dtype=None: _prod(
            input, axes(input, dim), keepdim, dtype
        )
    ),
    "sort": lambda input_x, axis=-1, descending=False: input_x.sort(axis, descending),
    "topk": _topk,
    "Argmax": lambda input, *, axis=-1, output_type=None: input.argmax(axis),
    "Argmin": lambda input, *, axis=-1, output_type=None: input.argmin(axis),
    "CumSum": _cumsum,
    "ReduceProd": _primitive(_prod),
    "ReduceSum": _reduce_sum,
    "Sort": lambda input, *, axis=-1, descending=False: input.sort(axis, descending),
    "TopK": lambda input, k, *, sorted=True: _topk(input, k, sorted=sorted),
    **_PRODUCTS,
}
