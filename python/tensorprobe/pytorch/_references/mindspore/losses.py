"""The losses of mindspore.ops."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from tensorprobe.pytorch._references.mindspore.spelling import (
    Function,
    Table,
    alike,
    require,
    with_long_indices,
)

AS_IN_MINT = ("cross_entropy", "l1_loss", "mse_loss", "soft_margin_loss")
OF_FIRST_INPUT = (
    "BCEWithLogitsLoss",
    "BinaryCrossEntropy",
    "NLLLoss",
    "SoftmaxCrossEntropyWithLogits",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "kl_div",
    "nll_loss",
    "soft_margin_loss",
)


def _reduced(function: Function) -> Function:
    return lambda input, target, reduction="mean": function(input, target, reduction=reduction)


def kl_div(
    input: Tensor, target: Tensor, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """PyTorch means to change what "mean" is."""
    if reduction == "mean":
        return F.kl_div(input, target, reduction="none", log_target=log_target).mean()
    return F.kl_div(input, target, reduction=reduction, log_target=log_target)


def _cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    return F.cross_entropy(
        input,
        target,
        weight,
        ignore_index=ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
    )


def _nll_loss(
    inputs: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    require(not label_smoothing, "label_smoothing")
    return F.nll_loss(inputs, target, weight, ignore_index=ignore_index, reduction=reduction)


def _with_soft_labels(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Its gradient is its second result, even if the labels do not sum to 1."""
    total = logits.logsumexp(-1)
    loss = -(labels * logits.log_softmax(-1)).sum(-1)
    loss = loss + (1 - labels.sum(-1)) * (total - total.detach())
    return loss, (logits.softmax(-1) - labels).detach()


def _with_hard_labels(logits: Tensor, labels: Tensor, *, is_grad: bool = False) -> Tensor:
    require(not is_grad, "is_grad")
    return F.cross_entropy(logits, labels.long())


OPS: Table = {
    "kl_div": _reduced(kl_div),
    **alike(F, "l1_loss mse_loss soft_margin_loss", _reduced),
    "binary_cross_entropy": lambda logits, labels, weight=None, reduction="mean": (
        F.binary_cross_entropy(logits, labels, weight, reduction=reduction)
    ),
    "binary_cross_entropy_with_logits": (
        lambda input, target, weight=None, pos_weight=None, reduction="mean": (
            F.binary_cross_entropy_with_logits(
                input, target, weight, reduction=reduction, pos_weight=pos_weight
            )
        )
    ),
    "cross_entropy": with_long_indices(_cross_entropy),
    "huber_loss": F.huber_loss,
    "nll_loss": with_long_indices(_nll_loss),
    "smooth_l1_loss": lambda input, target, beta=1.0, reduction="none": F.smooth_l1_loss(
        input, target, reduction=reduction, beta=beta
    ),
    "BinaryCrossEntropy": lambda logits, labels, weight=None, *, reduction="mean": (
        F.binary_cross_entropy(logits, labels, weight, reduction=reduction)
    ),
    "NLLLoss": lambda logits, labels, weight, *, reduction="mean", ignore_index=-100: (
        F.nll_loss(logits, labels.long(), weight, ignore_index=ignore_index, reduction=reduction),
        torch.where(labels == ignore_index, 0, weight[labels.clamp(0, len(weight) - 1)]).sum(),
    ),
    "SmoothL1Loss": lambda prediction, target, *, beta=1.0, reduction="none": F.smooth_l1_loss(
        prediction, target, reduction=reduction, beta=beta
    ),
    "SoftmaxCrossEntropyWithLogits": _with_soft_labels,
    "SparseSoftmaxCrossEntropyWithLogits": _with_hard_labels,
}
