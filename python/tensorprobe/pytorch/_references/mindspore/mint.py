"""mindspore.mint, which has PyTorch's signatures and meanings by design."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from tensorprobe.pytorch._references.mindspore import activations, elementwise, losses
from tensorprobe.pytorch._references.mindspore.layers import batch_norm
from tensorprobe.pytorch._references.mindspore.spelling import (
    Table,
    alike,
    chosen,
    respelled,
    tensor,
    with_long_indices,
)


def _cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    return torch.cross(input, other, input.shape.index(3) if dim is None else dim)


def _triangular_solve(
    b: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    solution = torch.linalg.solve_triangular(
        A.mT if transpose else A, b, upper=upper != transpose, unitriangular=unitriangular
    )
    return solution, A.expand(*solution.shape[:-2], -1, -1).clone()


def _softmax(input: Tensor, dim: int | None = None, dtype: torch.dtype | None = None) -> Tensor:
    implied = 0 if input.dim() in (0, 1, 3) else 1
    return F.softmax(input, implied if dim is None else dim, dtype=dtype)


_MINT: Table = {
    **alike(
        torch,
        """
        abs acos acosh add addbmm addcdiv addcmul addmm addmv allclose amax amin arange arccos
        arccosh arcsin arcsinh arctan arctan2 arctanh argmax argmin asin asinh atan atan2
        atanh baddbmm bincount bitwise_and bitwise_not bitwise_or bitwise_xor bmm broadcast_to cat
        cdist ceil chunk clamp clip clone concat conv2d cos cosh count_nonzero cummax cummin
        cumprod cumsum diag diff div divide dot dstack einsum eq equal erf erfc erfinv exp exp2
        expm1 fix flatten flip float_power floor fmod frac full full_like gcd ge
        greater greater_equal gt histc hstack imag inverse isclose isfinite isinf isnan isneginf
        kthvalue le lerp less less_equal linspace log log10 log1p log2 logaddexp logaddexp2
        logical_and logical_not logical_or logical_xor logsumexp lt masked_select matmul max mean
        meshgrid min mm mul mv nan_to_num nansum narrow ne neg negative nonzero norm
        not_equal ones ones_like outer permute polar pow ravel real reciprocal remainder
        repeat_interleave reshape roll round rsqrt searchsorted select sigmoid sign sin sinh
        softmax sort split sqrt square squeeze stack std std_mean sub sum swapaxes t tan tanh tile
        topk trace transpose tril triu trunc unbind unique unique_consecutive
        unsqueeze var var_mean vdot where xlogy zeros zeros_like all any
        """,
    ),
    **alike(torch, "gather index_add index_select scatter scatter_add take", with_long_indices),
    **chosen(elementwise.OPS, "floor_divide sinc"),
    "argsort": lambda input, dim=-1, descending=False, stable=False: input.argsort(
        dim=dim, descending=descending, stable=stable
    ),
    "cross": _cross,
    "eye": lambda n, m=None, dtype=None: torch.eye(n, n if m is None else m, dtype=dtype),
    "maximum": lambda input, other: torch.maximum(tensor(input), tensor(other)),
    "median": lambda input, dim=None, keepdim=False: (
        input.median() if dim is None else input.median(dim, keepdim)
    ),
    "minimum": lambda input, other: torch.minimum(tensor(input), tensor(other)),
    "prod": lambda input, dim=None, keepdim=False, *, dtype=None: (
        input.prod(dtype=dtype) if dim is None else input.prod(dim, keepdim, dtype=dtype)
    ),
    "triangular_solve": _triangular_solve,
}

_FUNCTIONAL: Table = {
    **alike(
        F,
        """
        adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d
        adaptive_max_pool2d avg_pool1d avg_pool2d avg_pool3d conv1d conv2d
        conv3d conv_transpose2d dropout dropout2d elu elu_ embedding fold gelu glu grid_sample
        group_norm hardshrink hardsigmoid hardswish hardtanh hardtanh_ interpolate layer_norm
        leaky_relu linear logsigmoid max_pool2d mish normalize pad pixel_shuffle prelu relu relu6
        relu_ selu sigmoid softplus softshrink tanh threshold threshold_ unfold upsample=interpolate
        """,
    ),
    **alike(F, "max_unpool2d one_hot", with_long_indices),
    **alike(torch, "flatten"),
    "batch_norm": batch_norm,
    # These lack PyTorch's deprecated parameters, so the later ones stand in other places.
    "binary_cross_entropy": lambda input, target, weight=None, reduction="mean": (
        F.binary_cross_entropy(input, target, weight, reduction=reduction)
    ),
    "binary_cross_entropy_with_logits": (
        lambda input, target, weight=None, reduction="mean", pos_weight=None: (
            F.binary_cross_entropy_with_logits(
                input, target, weight, reduction=reduction, pos_weight=pos_weight
            )
        )
    ),
    "cosine_embedding_loss": lambda input1, input2, target, margin=0.0, reduction="mean": (
        F.cosine_embedding_loss(input1, input2, target, margin, reduction=reduction)
    ),
    "kl_div": losses.kl_div,
    "log_softmax": lambda input, dim=None, *, dtype=None: F.log_softmax(input, dim, dtype=dtype),
    "nll_loss": with_long_indices(
        lambda input, target, weight=None, ignore_index=-100, reduction="mean": F.nll_loss(
            input, target, weight, ignore_index=ignore_index, reduction=reduction
        )
    ),
    "silu": activations.silu,
    "smooth_l1_loss": lambda input, target, reduction="mean", beta=1.0: F.smooth_l1_loss(
        input, target, reduction=reduction, beta=beta
    ),
    "softmax": _softmax,
    **{name: losses.OPS[name] for name in losses.AS_IN_MINT},
}

# The Primitives behind them, which mint's layers and some libraries call directly.
OPS: Table = {
    **chosen(
        _MINT,
        """
        ArgMaxExt=argmax BatchMatMulExt=bmm Chunk=chunk ClampScalar=clamp Clone=clone Divs=div
        FlattenExt=flatten IndexSelect=index_select MatMulExt=matmul Muls=mul Narrow=narrow
        Outer=outer SplitTensor=split SplitWithSize=split TopkExt=topk TransposeExtView=transpose
        """,
    ),
    **chosen(
        _FUNCTIONAL,
        """
        Conv1DExt=conv1d Conv2DExt=conv2d Conv2DPadding=conv2d Conv3DExt=conv3d Embedding=embedding
        Hardtanh=hardtanh LeakyReLUExt=leaky_relu MishExt=mish Threshold=threshold
        """,
    ),
    **dict.fromkeys(
        ["AddExt", "AddScalar"], lambda input, other, alpha=1: input.add(other, alpha=alpha)
    ),
    **dict.fromkeys(
        ["SubExt", "SubScalar"], lambda input, other, alpha=1: input.sub(other, alpha=alpha)
    ),
    "BCEWithLogitsLoss": lambda input, target, weight=None, posWeight=None, *, reduction="mean": (
        _FUNCTIONAL["binary_cross_entropy_with_logits"](input, target, weight, reduction, posWeight)
    ),
    "GeluExt": lambda input, approximate="none": F.gelu(input, approximate=approximate),
    "LayerNormExt": respelled(F.layer_norm),
    "MeanExt": lambda input, dim=None, keepdim=False, dtype=None: input.mean(
        dim, keepdim, dtype=dtype
    ),
    "SumExt": lambda input, dim=None, keepdim=False, dtype=None: input.sum(
        dim, keepdim, dtype=dtype
    ),
}

PLACES: dict[str, Table] = {
    "mint": _MINT,
    "mint.nn.functional": _FUNCTIONAL,
    "mint.linalg": alike(torch.linalg, "inv matrix_norm norm vector_norm"),
    "mint.special": {
        **alike(torch.special, "erfc exp2 expm1 log1p round"),
        "sinc": _MINT["sinc"],
        "log_softmax": _FUNCTIONAL["log_softmax"],
    },
}
