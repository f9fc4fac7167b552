"""Ascend's fusion attention. The arguments, their spelling and their defaults are the device's."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tensorprobe.pytorch._references.attention_layout import Layout
from tensorprobe.pytorch._references.attention_mask import Sparsity

_ALL = 2147483647
_PENALTY = 40000.0
_LANES = 8  # The device repeats each row's statistics so often.
_Lengths = Sequence[int] | Tensor | None


class _Scored(NamedTuple):
    """One batch, with as many heads of keys and values as of queries."""

    query: Tensor
    key: Tensor
    value: Tensor
    group: int  # The query heads that share a key head.
    scores: Tensor
    kept: Tensor | None  # What dropout multiplies by.


@dataclasses.dataclass
class _Attention:
    layout: Layout
    sparsity: Sparsity
    pse: Tensor | None
    padding_mask: Tensor | None
    scale: float
    keep_prob: float
    dropout_mask: Tensor | None

    def __post_init__(self) -> None:
        if not 0 < self.keep_prob <= 1:
            raise ValueError(f"keep_prob must be above 0 and at most 1, not {self.keep_prob}")
        if self.padding_mask is not None:
            raise ValueError("padding_mask has no defined meaning; use atten_mask")

    def scored(self, query: Tensor, key: Tensor, value: Tensor, heads: int) -> Iterator[_Scored]:
        first = start = 0
        for q, k, v in self.layout.split(query, key, value, heads):
            group = heads // k.shape[1]
            keys, values = (one.repeat_interleave(group, 1) for one in (k, v))
            scores = q @ keys.mT
            place = (scores.shape, first, start)
            if self.pse is not None:
                scores = scores + self._part("pse", self.pse, *place)
            scores = scores * self.scale
            if self.sparsity.mask is None:
                hidden = self.sparsity.hidden(q.shape[2], k.shape[2], range(first, first + len(q)))
            else:
                hidden = self._part("atten_mask", self.sparsity.mask, *place) != 0
            scores = torch.where(hidden, scores - _PENALTY, scores)
            yield _Scored(q, keys, values, group, scores, self._kept(scores, first, start))
            first, start = first + len(q), start + scores.numel()

    def _kept(self, scores: Tensor, first: int, start: int) -> Tensor | None:
        if self.dropout_mask is not None:
            mask = self._part("dropout_mask", self.dropout_mask, scores.shape, first, start) != 0
        elif self.keep_prob < 1:
            mask = torch.rand(scores.shape) < self.keep_prob
        else:
            return None
        return mask.to(scores.dtype) / self.keep_prob

    def _part(self, title: str, whole: Tensor, shape: torch.Size, first: int, start: int) -> Tensor:
        """For scores of that shape, which follow `first` sequences and `start` other scores."""
        part = whole
        if self.layout.name == "TND" and whole.dim() == 1:
            part = whole[start : start + shape.numel()]
            part = part.view(shape) if len(part) == shape.numel() else whole
        elif self.layout.name == "TND":
            part = whole[first : first + 1] if whole.dim() == 4 and len(whole) > 1 else whole
            part = part[..., : shape[2], : shape[3]]
        sizes = zip(reversed(part.shape), reversed(shape), strict=False)
        if part.dim() > 4 or any(own not in (1, wanted) for own, wanted in sizes):
            raise ValueError(
                f"{title}'s shape {list(whole.shape)} does not broadcast to {list(shape)}"
            )
        return part


def _dropped(values: Tensor, kept: Tensor | None) -> Tensor:
    return values if kept is None else values * kept


def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = _ALL,
    next_tockens: int = _ALL,
    inner_precise: int = 0,
    prefix: _Lengths = None,
    actual_seq_qlen: _Lengths = None,
    actual_seq_kvlen: _Lengths = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    *,
    dropout_mask: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and each row's largest score and sum of exponentials."""
    layout = Layout(input_layout, actual_seq_qlen, actual_seq_kvlen)
    sparsity = Sparsity(sparse_mode, atten_mask, pre_tockens, next_tockens, prefix)
    attention = _Attention(layout, sparsity, pse, padding_mask, scale, keep_prob, dropout_mask)
    outputs, peaks, sums = [], [], []
    for one in attention.scored(query, key, value, head_num):
        outputs.append(_dropped(one.scores.softmax(-1), one.kept) @ one.value)
        scores = one.scores.detach()
        peak = scores.amax(-1, keepdim=True) if scores.shape[-1] else scores.sum(-1, keepdim=True)
        peaks.append(peak.expand(-1, -1, -1, _LANES))
        sums.append((scores - peak).exp().sum(-1, keepdim=True).expand(-1, -1, -1, _LANES))
    if layout.name == "TND":
        return layout.join(outputs), layout.join(peaks), layout.join(sums)
    return layout.join(outputs), peaks[0], sums[0]


def npu_fusion_attention_grad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dy: Tensor,
    head_num: int,
    input_layout: str,
    *,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    softmax_max: Tensor | None = None,
    softmax_sum: Tensor | None = None,
    softmax_in: Tensor | None = None,
    attention_in: Tensor | None = None,
    scale_value: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = _ALL,
    next_tockens: int = _ALL,
    inner_precise: int = 0,
    seed: int = 0,
    offset: int = 0,
    numels: int = 0,
    prefix: _Lengths = None,
    actual_seq_qlen: _Lengths = None,
    actual_seq_kvlen: _Lengths = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    dropout_mask: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of query, key and value. The softmax is computed anew."""
    layout = Layout(input_layout, actual_seq_qlen, actual_seq_kvlen)
    sparsity = Sparsity(sparse_mode, atten_mask, pre_tockens, next_tockens, prefix)
    attention = _Attention(
        layout, sparsity, pse, padding_mask, scale_value, keep_prob, dropout_mask
    )
    batches = list(attention.scored(query, key, value, head_num))
    if dy.shape[:-1] != query.shape[:-1]:
        raise ValueError(f"dy's shape {list(dy.shape)} does not fit query's {list(query.shape)}")
    queries, keys, values = [], [], []
    for one, upstream in zip(batches, layout.split_like_query(dy, head_num), strict=True):
        weights = one.scores.softmax(-1)
        of_weights = _dropped(upstream @ one.value.mT, one.kept)
        of_scores = (
            scale_value * weights * (of_weights - (of_weights * weights).sum(-1, keepdim=True))
        )
        queries.append(of_scores @ one.key)
        keys.append((of_scores.mT @ one.query).unflatten(1, (-1, one.group)).sum(2))
        values.append(
            (_dropped(weights, one.kept).mT @ upstream).unflatten(1, (-1, one.group)).sum(2)
        )
    return layout.join(queries), layout.join(keys), layout.join(values)
