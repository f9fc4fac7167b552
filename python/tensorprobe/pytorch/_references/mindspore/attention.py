"""MindSpore's flash attention, which is the kernel of Ascend's fusion attention."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from tensorprobe.pytorch._references.attention import npu_fusion_attention
from tensorprobe.pytorch._references.mindspore.spelling import Table, require

_ALL = 2147483647


def _flash_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    real_shift: Tensor | None = None,
    drop_mask: Tensor | None = None,
    padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    prefix: Any = None,
    actual_seq_qlen: Any = None,
    actual_seq_kvlen: Any = None,
    keep_prob: float = 1.0,
    scalar_value: float = 1.0,
    pre_tokens: int = _ALL,
    next_tokens: int = _ALL,
    inner_precise: int = 0,
    input_layout: str = "BSH",
    sparse_mode: int = 0,
) -> Tensor:
    require(drop_mask is None and keep_prob == 1, "dropout")
    require(sparse_mode != 6, "sparse_mode 6")
    if sparse_mode == 0:  # The band only tells the kernel where the mask hides everything.
        pre_tokens = next_tokens = _ALL
    return npu_fusion_attention(
        *(query, key, value, head_num, input_layout, real_shift, padding_mask, attn_mask),
        scale=scalar_value,
        pre_tockens=pre_tokens,
        next_tockens=next_tokens,
        prefix=prefix,
        actual_seq_qlen=actual_seq_qlen,
        actual_seq_kvlen=actual_seq_kvlen,
        sparse_mode=sparse_mode,
    )[0]


def _primitive(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    real_shift: Tensor | None = None,
    drop_mask: Tensor | None = None,
    padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    prefix: Any = None,
    actual_seq_qlen: Any = None,
    actual_seq_kvlen: Any = None,
    *,
    head_num: int,
    scale_value: float = 1.0,
    **options: Any,
) -> tuple[Tensor, ...]:
    """The softmax's statistics come first, and are not judged."""
    rest = real_shift, drop_mask, padding_mask, attn_mask, prefix, actual_seq_qlen, actual_seq_kvlen
    output = _flash_attention_score(
        query, key, value, head_num, *rest, scalar_value=scale_value, **options
    )
    return (*[output.new_empty(0)] * 3, output)


OPS: Table = {"flash_attention_score": _flash_attention_score, "FlashAttentionScore": _primitive}
