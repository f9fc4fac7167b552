"""The attention, stable-rank and router features, in operators that never wait for the device."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._monitor.device import MonitorQueue
from tensorprobe.pytorch._monitor.members import ModuleMember, is_distributed

KINDS = ("linear_hook", "attention_hook", "moe_router_weight_hook", "moe_router_logit_hook")
_LANCZOS_STEPS = 24
_MOST_SCORES = 2**22  # Of an attention matrix, at a time.

Figures = dict[str, float]
# A small tensor, and what makes figures of its numbers. None if the module has no such feature.
Found = tuple[Tensor, Callable[[list[Any]], Figures]] | None


class Feature:
    """One kind, of one module."""

    def __init__(self, queue: MonitorQueue, kind: str, member: ModuleMember, name: str) -> None:
        self._queue, self._kind, self._module, self._name = queue, kind, member.module, name
        config = queue.monitor.config
        self._is_listed, self._order = config.lists(kind), config.query_order.split(",")
        suffix = {"linear_hook": "linear", "attention_hook": "attention"}.get(kind, "router")
        self._series = queue.monitor.series(kind, member.chunk, f"{name}.{suffix}")
        self.is_of_weights = kind in ("linear_hook", "moe_router_weight_hook")

    def suits(self) -> bool:
        """Whether a config that names no modules means this one."""
        if self._is_listed or self._kind == "attention_hook":
            return True
        if self._kind == "linear_hook":
            weight = vars(self._module)["_parameters"].get("weight")
            is_embedding = "embed" in type(self._module).__name__.lower()
            return weight is not None and weight.dim() == 2 and not is_embedding
        return self._name.rpartition(".")[2] in ("router", "gate")

    def take_weights(self) -> None:
        weight = _weight_of(self._module)
        if weight is None:
            return self._miss("has no whole matrix for a weight")
        with _internals.own_operations():
            find = _spectrum if self._kind == "linear_hook" else _similarity
            return self._submit(find(_widened(weight)), -1)

    def take_call(self, inputs: list[Any], result: Any, micro_step: int) -> None:
        outputs = result if isinstance(result, tuple | list) else [result]
        is_attention = self._kind == "attention_hook"
        tensors = [one for one in (inputs if is_attention else outputs) if isinstance(one, Tensor)]
        with _internals.own_operations():
            if is_attention and [one.dim() for one in tensors[:2]] == [4, 4]:
                self._submit(_attention(*tensors[:2], order=self._order), micro_step)
            elif is_attention:
                self._miss("does not take a query and a key of four dimensions")
            elif tensors and tensors[0].is_floating_point():
                self._submit(_routing(_widened(tensors[0])), micro_step)
            else:
                self._miss("does not return logits first")

    def _miss(self, reason: str) -> None:
        if self._is_listed or self.is_of_weights:
            self._queue.monitor.warn_once(f'"{self._kind}" skips {self._name}: it {reason}')

    def _submit(self, found: Found, micro_step: int) -> None:
        if found is not None:
            row, conclude = found
            add = self._queue.monitor.add
            self._queue.defer(
                row, lambda all_: add(self._series, conclude(all_), 1, None, micro_step)
            )


def _weight_of(module: nn.Module) -> Tensor | None:
    weight = getattr(module, "weight", None)
    is_whole = isinstance(weight, Tensor) and weight.dim() == 2 and not is_distributed(weight)
    return weight if is_whole else None


def _widened(tensor: Tensor) -> Tensor:
    return tensor.detach().to(torch.promote_types(tensor.dtype, torch.float32))


def _spectrum(weight: Tensor) -> Found:
    """The largest singular value within a Krylov space, which converges far faster than powers."""
    scale = weight.abs().amax().clamp_min(torch.finfo(weight.dtype).tiny)
    weight = (weight if weight.shape[0] >= weight.shape[1] else weight.T) / scale
    size = min(_LANCZOS_STEPS, weight.shape[1])
    basis, images = weight.new_zeros(size, weight.shape[1]), weight.new_zeros(size, weight.shape[0])
    # A start without a pattern that draws no random number.
    vector = (
        torch.arange(1, weight.shape[1] + 1, device=weight.device).to(weight.dtype).square().sin()
    )
    for index in range(size):
        before = vector.norm()
        for _ in range(2):
            vector = vector - (basis @ vector) @ basis
        norm = vector.norm()
        basis[index] = torch.where(norm > 1e-5 * before, vector / norm, 0)
        images[index] = weight @ basis[index]
        vector = images[index] @ weight

    def conclude(numbers: list[Any]) -> Figures:
        if not math.isfinite(sum(numbers)):
            return {"sr": math.nan, "kernel_norm": math.nan}
        gram = torch.tensor(numbers[2:], dtype=torch.float64, device="cpu").view(size, size)
        largest = math.sqrt(max(float(torch.linalg.eigvalsh(gram)[-1]), 0))
        return {"sr": numbers[1] / largest if largest else 0, "kernel_norm": largest * numbers[0]}

    return torch.cat([scale[None], weight.norm()[None], (images @ images.T).flatten()]), conclude


def _similarity(weight: Tensor) -> Found:
    """The mean cosine of two different experts' rows."""
    experts = weight.shape[0]
    if experts < 2:
        return None
    units = torch.nn.functional.normalize(weight, dim=1)
    mean = (units.sum(0).square().sum() - units.square().sum()) / (experts * (experts - 1))
    return mean, lambda numbers: {"router_weight_similarity": numbers[0]}


def _routing(logits: Tensor) -> Found:
    if logits.numel() == 0:
        return None
    entropy = torch.special.entr(logits.softmax(-1)).sum(-1).mean()
    return entropy, lambda numbers: {"per_token_expert_entropy": numbers[0]}


def _attention(query: Tensor, key: Tensor, order: list[str]) -> Found:
    """Of the first sample's first head, with a causal mask."""
    axes = [order.index(letter) for letter in "bhsd"]
    query, key = (_widened(one.permute(axes)[0, 0]) for one in (query, key))
    if query.shape[1] != key.shape[1] or not 0 < len(query) <= len(key):
        return None
    places = torch.arange(len(key), device=key.device)
    rows = max(_MOST_SCORES // len(key), 1)
    totals = query.new_zeros(2)
    for part, own in zip(query.split(rows), places[-len(query) :].split(rows), strict=True):
        scores = (part @ key.T).div_(math.sqrt(key.shape[1]))
        shares = scores.masked_fill_(places > own[:, None], -math.inf).softmax(-1)
        totals += torch.stack([torch.special.entr(shares).sum(), shares.amax(-1).sum()])
    return totals / len(query), lambda numbers: {"entropy": numbers[0], "softmax_max": numbers[1]}
