"""Which modules have the attention, stable-rank and router features, and taking them."""

from __future__ import annotations

from typing import Any

from tensorprobe._monitor import formulas
from tensorprobe._monitor.interfaces import Queue
from tensorprobe._monitor.members import ModuleMember

KINDS = ("linear_hook", "attention_hook", "moe_router_weight_hook", "moe_router_logit_hook")


class Feature:
    """One kind, of one module."""

    def __init__(self, queue: Queue, kind: str, member: ModuleMember, name: str) -> None:
        self._queue, self._kind, self.member, self._name = queue, kind, member, name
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
            is_embedding = "embed" in type(self.member.module).__name__.lower()
            return self.member.has_matrix and not is_embedding
        return self._name.rpartition(".")[2] in ("router", "gate")

    def take_weight(self, weight: Any) -> None:
        arrays = self._queue.arrays
        if not isinstance(weight, arrays.tensor_type) or _axes(weight) != 2:
            return self._miss("has no whole matrix for a weight")
        with arrays.unseen():
            find = formulas.spectrum if self._kind == "linear_hook" else formulas.similarity
            return self._submit(find(arrays, arrays.widened(arrays.of(weight))), -1)

    def take_call(self, inputs: list[Any], result: Any, micro_step: int) -> None:
        arrays = self._queue.arrays
        outputs = result if isinstance(result, tuple | list) else [result]
        is_attention = self._kind == "attention_hook"
        values = inputs if is_attention else outputs
        tensors: list[Any] = [one for one in values if isinstance(one, arrays.tensor_type)]
        with arrays.unseen():
            if is_attention and [*map(_axes, tensors[:2])] == [4, 4]:
                query, key = map(arrays.of, tensors[:2])
                self._submit(formulas.attention(arrays, query, key, self._order), micro_step)
            elif is_attention:
                self._miss("does not take a query and a key of four dimensions")
            elif tensors and tensors[0].is_floating_point():
                logits = arrays.widened(arrays.of(tensors[0]))
                self._submit(formulas.routing(arrays, logits), micro_step)
            else:
                self._miss("does not return logits first")

    def _miss(self, reason: str) -> None:
        if self._is_listed or self.is_of_weights:
            self._queue.monitor.warn_once(f'"{self._kind}" skips {self._name}: it {reason}')

    def _submit(self, found: formulas.Found, micro_step: int) -> None:
        if found is not None:
            row, conclude = found
            add = self._queue.monitor.add
            self._queue.defer(
                row, lambda all_: add(self._series, conclude(all_), 1, None, micro_step)
            )


def _axes(tensor: Any) -> int:
    return len(tensor.shape)
