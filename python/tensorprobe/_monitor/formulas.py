"""The figures that are no plain statistics, in operators that never wait for a device."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensorprobe._monitor.interfaces import AdamSettings, Arrays

_LANCZOS_STEPS = 24
_MOST_SCORES = 2**22  # Of an attention matrix, at a time.

Figures = dict[str, float]
# A small array, and what makes figures of its numbers. None if the module has no such feature.
Found = tuple[Any, Callable[[list[Any]], Figures]] | None


def sign_agreement(arrays: Arrays, first: Any, second: Any) -> Any:
    signs = arrays.xp.sign(first).reshape(-1) * arrays.xp.sign(second).reshape(-1)
    return (signs > 0).sum() - (signs < 0).sum()


def adam_update(arrays: Arrays, mean: Any, squares: Any, settings: AdamSettings) -> tuple[Any, Any]:
    """With eps, and without."""
    step, (first, second), eps = settings
    mean = arrays.widened(mean) / (1 - first**step)
    root = arrays.xp.sqrt(arrays.widened(squares) / (1 - second**step))
    return mean / (root + eps), arrays.xp.where(root == 0, root, mean / root)


def spectrum(arrays: Arrays, weight: Any) -> Found:
    """The largest singular value within a Krylov space, which converges far faster than powers."""
    xp, like = arrays.xp, arrays.like(weight)
    norm_of = xp.linalg.norm
    scale = abs(weight).max().clip(min=xp.finfo(weight.dtype).tiny)
    weight = (weight if weight.shape[0] >= weight.shape[1] else weight.T) / scale
    rows, columns = weight.shape
    size = min(_LANCZOS_STEPS, columns)
    basis, images = xp.zeros((size, columns), **like), xp.zeros((size, rows), **like)
    # A start without a pattern that draws no random number.
    vector = xp.sin(xp.arange(1, columns + 1, **like) ** 2)
    for index in range(size):
        before = norm_of(vector)
        for _ in range(2):
            vector = vector - (basis @ vector) @ basis
        norm = norm_of(vector)
        basis[index] = xp.where(norm > 1e-5 * before, vector / norm, 0)
        images[index] = weight @ basis[index]
        vector = images[index] @ weight

    def conclude(numbers: list[Any]) -> Figures:
        if not math.isfinite(sum(numbers)):
            return {"sr": math.nan, "kernel_norm": math.nan}
        gram = xp.asarray(numbers[2:], **arrays.on_host).reshape(size, size)
        largest = math.sqrt(max(float(xp.linalg.eigvalsh(gram)[-1]), 0))
        return {"sr": numbers[1] / largest if largest else 0, "kernel_norm": largest * numbers[0]}

    sizes = xp.stack([scale, norm_of(weight)])
    return xp.concatenate([sizes, (images @ images.T).reshape(-1)]), conclude


def similarity(arrays: Arrays, weight: Any) -> Found:
    """The mean cosine of two different experts' rows."""
    experts = weight.shape[0]
    if experts < 2:
        return None
    units = weight / arrays.xp.sqrt((weight**2).sum(1)).clip(min=1e-12)[:, None]
    mean = ((units.sum(0) ** 2).sum() - (units**2).sum()) / (experts * (experts - 1))
    return mean, lambda numbers: {"router_weight_similarity": numbers[0]}


def routing(arrays: Arrays, logits: Any) -> Found:
    if 0 in logits.shape:
        return None
    entropy = _entropy(arrays.xp, _softmax(arrays.xp, logits)).mean()
    return entropy, lambda numbers: {"per_token_expert_entropy": numbers[0]}


def attention(arrays: Arrays, query: Any, key: Any, order: list[str]) -> Found:
    """Of the first sample's first head, with a causal mask."""
    xp, head = arrays.xp, tuple(0 if letter in "bh" else slice(None) for letter in order)
    query, key = (arrays.widened(one[head]) for one in (query, key))
    if query.shape[1] != key.shape[1] or not 0 < len(query) <= len(key):
        return None
    places = xp.arange(len(key), **arrays.like(key))
    rows = max(_MOST_SCORES // len(key), 1)
    totals = xp.zeros(2, **arrays.like(query))
    for start in range(0, len(query), rows):
        scores = query[start : start + rows] @ key.T / math.sqrt(key.shape[1])
        own = places[-len(query) :][start : start + rows]
        shares = _softmax(xp, xp.where(places > own[:, None], -math.inf, scores))
        totals += xp.stack([_entropy(xp, shares).sum(), xp.amax(shares, -1).sum()])
    return totals / len(query), lambda numbers: {"entropy": numbers[0], "softmax_max": numbers[1]}


def _softmax(xp: Any, scores: Any) -> Any:
    weights = xp.exp(scores - xp.amax(scores, -1)[..., None])
    return weights / weights.sum(-1)[..., None]


def _entropy(xp: Any, shares: Any) -> Any:
    return -(shares * xp.log(xp.where(shares == 0, 1, shares))).sum(-1)
