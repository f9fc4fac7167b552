"""Where a parameter's value, gradient and moments are on this rank, for each kind of optimizer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch.distributed as dist
from torch import Tensor

from tensorprobe._monitor.interfaces import AdamSettings, Held
from tensorprobe.pytorch import _internals

# Megatron's pairs of lists: the model's parameters, and those that its inner optimizer steps.
_MASTERS = (
    ("float16_groups", "fp32_from_float16_groups"),
    ("model_float16_groups", "shard_fp32_from_float16_groups"),
    ("model_fp32_groups", "shard_fp32_groups"),
)


class TorchHoldings:
    def __init__(self, optimizers: list[Any], reads_main_grad: bool) -> None:
        self._reads_main_grad, self._given = reads_main_grad, optimizers
        self._optimizers = [
            inner for outer in optimizers for inner in getattr(outer, "chained_optimizers", [outer])
        ]
        self._stepped: dict[int, tuple[Any, Any, Mapping[str, Any]]] = {}
        self._slices: dict[int, tuple[slice | None, Any]] = {}

    def refresh(self) -> None:
        """Before each step: loading a checkpoint, or adding a group, changes what is held."""
        self._stepped, self._slices = {}, {}
        for optimizer in self._optimizers:
            # The last is the local optimizer of PyTorch's ZeroRedundancyOptimizer.
            inner = getattr(optimizer, "optimizer", None) or getattr(optimizer, "optim", optimizer)
            for group in getattr(inner, "param_groups", ()):
                self._stepped.update((id(one), (inner, one, group)) for one in group["params"])
            for own, master in _masters_of(optimizer):
                if id(master) in self._stepped:
                    self._stepped[id(own)] = self._stepped[id(master)]
            if ranges_of := _internals.range_finder(optimizer):
                self._add_slices(optimizer, ranges_of)

    def optimizer_of(self, parameter: Any) -> Any:
        """Which of the given optimizers steps it. If none does, the last stands in."""
        optimizer = self._stepped.get(id(parameter), (None,))[0]
        is_given = any(optimizer is given for given in self._given)
        return optimizer if is_given else next(reversed(self._given), None)

    def _add_slices(self, optimizer: Any, ranges_of: Callable[[Any], Any]) -> None:
        group = optimizer.data_parallel_group
        for buffer in optimizer.buffers:
            self._slices.update((id(one), (None, group)) for one in buffer.param_index_map)
        for own, _ in _masters_of(optimizer):
            span = ranges_of(own)["param"]
            self._slices[id(own)] = slice(span.start, span.end), group

    def _sliced(self, parameter: Any, tensor: Tensor | None) -> Held:
        if id(parameter) not in self._slices:
            return Held(tensor)
        span, group = self._slices[id(parameter)]
        return Held(None if span is None or tensor is None else tensor.reshape(-1)[span], group)

    def value(self, parameter: Any) -> Held:
        if hasattr(parameter, "ds_tensor"):
            return _partition(parameter, parameter.ds_tensor)
        return self._sliced(parameter, parameter)

    def local_gradient(self, parameter: Any) -> Tensor | None:
        """The sum so far, just after autograd has written `.grad`."""
        main = getattr(parameter, "main_grad", None) if self._reads_main_grad else None
        gradient: Tensor | None = parameter.grad
        if not isinstance(main, Tensor):
            return gradient
        is_added = getattr(parameter, "grad_added_to_main_grad", False)
        return main if is_added or gradient is None else main + gradient

    def gradient(self, parameter: Any) -> Held:
        if (zero3 := _internals.zero3_optimizer(parameter)) is not None:
            found = zero3.get_local_fp32_grad_for_param(parameter)
            return _partition(parameter, found)
        if fragment := _internals.zero_fragment(parameter):
            mapping, group = fragment
            found = mapping and mapping.get_lp_grad_fragment(_internals.place_in_group(parameter))
            return Held(found, group)
        main = getattr(parameter, "main_grad", None) if self._reads_main_grad else None
        return self._sliced(parameter, parameter.grad if main is None else main)

    def moment(self, parameter: Any, key: str) -> Held:
        if (zero3 := _internals.zero3_optimizer(parameter)) is not None:
            if not any(self._optimizers[0].optimizer.state.values()):
                return Held(None, parameter.ds_process_group)
            found = zero3.get_local_fp32_param(parameter, key)
            return _partition(parameter, found)
        if fragment := _internals.zero_fragment(parameter):
            mapping, group = fragment
            fragments = getattr(mapping, "optim_fragment", None) or {}
            return Held(fragments.get(key), group)
        state = self._state(parameter)
        # SGD's and Muon's momentum is a first moment too.
        found = state.get(key, state.get("momentum_buffer") if key == "exp_avg" else None)
        return Held(found, self._slices.get(id(parameter), (None, None))[1])

    def adam_settings(self, parameter: Any) -> AdamSettings | None:
        state, group = self._state(parameter), self._stepped.get(id(parameter), (0, 0, None))[2]
        if group is None:  # DeepSpeed steps flat copies, all alike.
            inner = getattr(next(iter(self._optimizers), None), "optimizer", None)
            state = next(iter(getattr(inner, "state", {}).values()), {})
            group = getattr(inner, "param_groups", [{}])[0]
        step = state.get("step", group.get("step"))
        if step is None or "betas" not in group:
            return None
        return step, group["betas"], group.get("eps", 0.0)

    def _state(self, parameter: Any) -> Mapping[str, Any]:
        optimizer, stepped, _ = self._stepped.get(id(parameter), (None, None, None))
        # Indexing would add an entry to the optimizer's state.
        state: Mapping[str, Any] = getattr(optimizer, "state", {}).get(stepped, {})
        return state


def _masters_of(optimizer: Any) -> Iterator[tuple[Any, Any]]:
    for names in _MASTERS:
        for own, masters in zip(*(getattr(optimizer, name, ()) for name in names), strict=False):
            yield from zip(own, masters, strict=True)


def _partition(parameter: Any, tensor: Tensor | None) -> Held:
    """ZeRO 3 pads a parameter to equal partitions."""
    group = parameter.ds_process_group
    size = parameter.ds_tensor.ds_numel
    count = min(max(parameter.ds_numel - dist.get_rank(group) * size, 0), size)
    return Held(None if tensor is None else tensor.reshape(-1)[:count], group)
