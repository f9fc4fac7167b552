"""The methods of mindspore.Tensor. Many have two signatures: an older one, and PyTorch's."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import Tensor

from tensorprobe.pytorch._references.mindspore import arrays
from tensorprobe.pytorch._references.mindspore.spelling import (
    Function,
    Table,
    alike,
    axes,
    chosen,
    plain,
    require,
    respelled,
    sizes,
    tensor,
    with_long_indices,
)

# A method that is the function of mindspore.ops, under the same name or the one after "=".
_AS_IN_OPS = """
    abs absolute acos acosh add addbmm addcdiv addcmul addmm addmv all amax amin any arccos arccosh
    arcsin arcsinh arctan arctan2 arctanh argmax argmin asin asinh atan atan2 atanh baddbmm
    bitwise_and bitwise_or bitwise_xor bmm ceil chunk clamp clip cos cosh cummax cummin cumprod div
    divide eq equal erf erfc erfinv exp expand_dims expm1 flip floor floor_divide fmod frac
    gather_elements gather_nd ge greater greater_equal gt hardshrink index_select isclose isfinite
    isinf isnan isneginf le lerp less less_equal log log10 log1p log2 logaddexp logaddexp2
    logical_and logical_not logical_or logical_xor logit logsumexp lt masked_fill masked_select
    matmul maximum mean minimum mm moveaxis movedim mul multiply nan_to_num nansum narrow ne neg
    negative nonzero norm not_equal outer pow prod ravel reciprocal remainder repeat_interleave
    roll rsqrt
    sigmoid sign sin sinc sinh softmax sqrt square sub subtract swapaxes swapdims t tan tanh
    tensor_split topk tril triu true_divide trunc unbind unsqueeze xlogy
    copy=deepcopy clone=deepcopy contiguous=deepcopy bitwise_not=invert
    __abs__=abs __add__=add __and__=bitwise_and __eq__=eq __floordiv__=floor_divide __ge__=ge
    __gt__=gt __invert__=logical_not __le__=le __lt__=lt __matmul__=matmul __mod__=remainder
    __mul__=mul __ne__=ne __neg__=neg __or__=bitwise_or __pos__=positive __pow__=pow __sub__=sub
    __truediv__=div __xor__=bitwise_xor
"""
_REFLECTED = "add floordiv matmul mod mul pow sub truediv"
_AUGMENTED = "add floordiv mod mul sub truediv"
_IN_PLACE = """
    add addmm clamp div erfinv exp floor floor_divide log masked_fill mul remainder sigmoid sign
    sub tanh
"""


def _spread(values: tuple[Any, ...]) -> tuple[int, ...]:
    """Sizes that are given one by one, or as one sequence."""
    return sizes(values[0] if len(values) == 1 else values)


def _reshape(input: Tensor, *shape: Any) -> Tensor:
    if isinstance(shape[0], torch.dtype):
        return input.view(*shape)
    return input.reshape(_spread(shape))


def _transpose(input: Tensor, *dims: Any, **named: int) -> Tensor:
    if len(dims) + len(named) == 2:
        return input.transpose(*dims, **named)
    require(not named, "these keywords")
    return input.permute(_spread(dims) if dims else tuple(reversed(range(input.dim()))))


def _to(input: Tensor, *targets: Any, **named: Any) -> Tensor:
    """A move between devices changes no value."""
    given = (*targets, *named.values())
    dtypes = [getattr(one, "dtype", one) for one in given if isinstance(one, torch.dtype | Tensor)]
    return input.to(dtypes[0] if dtypes else input.dtype, copy=True)


def _astype(input: Tensor, dtype: torch.dtype | str, copy: bool = True) -> Tensor:
    found = vars(torch).get(dtype) if isinstance(dtype, str) else dtype
    require(isinstance(found, torch.dtype), f"the dtype {dtype}")
    return input.to(found, copy=True)


def _flatten(input: Tensor, *args: Any, **named: Any) -> Tensor:
    if "order" in named or (args and isinstance(args[0], str)):
        named.setdefault("start_dim", 0)
        return arrays.flatten(input, *args, **named)
    return input.flatten(*args, **named)


def _gather(input: Tensor, *args: Any, **named: Any) -> Any:
    if "index" in named or (len(args) == 2 and isinstance(args[0], int)):
        return with_long_indices(torch.gather)(input, *args, **named)
    return arrays.gather(input, *args, **named)


def _extreme(paired: Function, alone: Function) -> Function:
    def method(input: Tensor, *args: Any, **named: Any) -> Any:
        if "dim" in named or (args and isinstance(args[0], int) and set(named) <= {"keepdim"}):
            return paired(input, *args, **named)
        return older(input, *args, **named)

    def older(
        input: Tensor, axis: Any = None, keepdims: bool = False, *, return_indices: bool = False
    ) -> Any:
        if return_indices:
            return paired(input, operator.index(axis), keepdims)
        return alone(input, axes(input, axis), keepdims)

    return method


def _spread_of(function: Function) -> Function:
    """The older signature divides by n, and PyTorch's by n - 1."""

    def method(input: Tensor, *args: Any, **named: Any) -> Any:
        if named.keys() & {"dim", "correction", "keepdim"}:
            return function(input, *args, **named)
        return older(input, *args, **named)

    def older(input: Tensor, axis: Any = None, ddof: int = 0, keepdims: bool = False) -> Any:
        return function(input, axes(input, axis), correction=int(ddof), keepdim=keepdims)

    return method


def _sum(input: Tensor, dim: Any = None, *args: Any, **named: Any) -> Tensor:
    if args and not isinstance(args[0], bool):
        named |= dict(zip(("dtype", "keepdim"), args, strict=False))
        require(len(args) < 3, "initial")
        args = ()
    return input.sum(axes(input, dim), *args, **named)


def _cumsum(input: Tensor, dim: int | None = None, dtype: Any = None) -> Tensor:
    return input.flatten().cumsum(0, dtype=dtype) if dim is None else input.cumsum(dim, dtype=dtype)


def _getitem(input: Tensor, index: Any) -> Tensor:
    """PyTorch has no negative steps."""
    parts = list(index) if isinstance(index, tuple) else [index]
    for at, part in enumerate(parts):
        if isinstance(part, slice) and (part.step or 1) < 0:
            is_counted = all(isinstance(one, slice) or type(one) is int for one in parts[:at])
            require(is_counted, "a negative step after such an index")
            places = range(input.shape[at])[part]
            input = input.index_select(at, torch.tensor(places, dtype=torch.int64))
            parts[at] = slice(None)
    return input[tuple(parts)]


def _setitem(input: Tensor, index: Any, value: Any) -> Tensor:
    changed = input.clone()
    changed[index] = tensor(value).to(input.dtype)
    return changed


def _select(input: Tensor, first: Any, second: Any) -> Tensor:
    if isinstance(first, Tensor):
        return torch.where(first, input, tensor(second))
    return input.select(first, second)


def _reflected(function: Function) -> Function:
    return lambda input, other: function(other, input)


def _in_place(function: Function) -> Function:
    return lambda input, *args, **named: function(input, *args, **named).to(input.dtype)


_OWN: Table = {
    **alike(
        Tensor,
        """
        bfloat16 bool byte copy_ double expand_as fill_ float half int long new_full new_ones
        new_zeros reshape_as short type_as view_as=reshape_as zero_
        """,
    ),
    **alike(Tensor, "index_add_ scatter scatter_ scatter_add_", with_long_indices),
    **dict.fromkeys(["reshape", "view"], _reshape),
    **dict.fromkeys(["broadcast_to", "expand"], lambda input, *size: input.expand(_spread(size))),
    **dict.fromkeys(["move_to", "to"], _to),
    "T": _transpose,
    "__getitem__": _getitem,
    "__setitem__": _setitem,
    "argsort": respelled(
        lambda input, dim=-1, descending=False, stable=False: input.argsort(
            dim=dim, descending=descending, stable=stable
        )
    ),
    "astype": _astype,
    "cumsum": respelled(_cumsum),
    "flatten": _flatten,
    "gather": _gather,
    "max": _extreme(torch.max, torch.amax),
    "min": _extreme(torch.min, torch.amin),
    "permute": lambda input, *dims: input.permute(_spread(dims)),
    "repeat": lambda input, *repeats: input.repeat(_spread(repeats)),
    "round": lambda input, decimals=0: input.round(decimals=decimals),
    "select": _select,
    "sort": respelled(
        lambda input, dim=-1, descending=False, stable=False: input.sort(
            dim=dim, descending=descending, stable=stable
        )
    ),
    "split": respelled(lambda input, split_size, dim=0: input.split(plain(split_size), dim)),
    "squeeze": lambda input, *dims, axis=None: arrays.OPS["squeeze"](
        input, _spread(dims) if dims and dims != (None,) else axis
    ),
    "std": _spread_of(torch.std),
    "sum": respelled(_sum),
    "tile": lambda input, dims: input.tile(sizes(dims)),
    "transpose": _transpose,
    "var": _spread_of(torch.var),
    "where": lambda input, condition, y: torch.where(condition, input, tensor(y)),
}


def table(ops: Table) -> Table:
    found = chosen(ops, _AS_IN_OPS)
    found |= {f"__r{name}__": _reflected(found[f"__{name}__"]) for name in _REFLECTED.split()}
    found |= {f"__i{name}__": found[f"__{name}__"] for name in _AUGMENTED.split()}
    found |= {f"{name}_": _in_place(found[name]) for name in _IN_PLACE.split()}
    return found | _OWN
