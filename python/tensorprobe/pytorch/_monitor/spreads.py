"""Which ranks hold the other shards of a parameter, and which hold its replicas."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch.distributed as dist

from tensorprobe._core import Spread
from tensorprobe._monitor.members import ParameterMember
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._monitor.members import is_ddp, is_distributed, is_fsdp1

Groups = list[list[int]]


def _groups(*groups: Any) -> Groups:
    found = (_internals.ranks_of(group) for group in groups if group is not None)
    return [ranks for ranks in found if len(ranks) > 1]


class Spreads:
    def __init__(self, tp_group: Any, dp_group: Any) -> None:
        self._tensor_group, self._data_group = tp_group, dp_group
        self._known: dict[tuple[object, ...], Spread | None] = {}

    def of(
        self, member: ParameterMember, tensor: Any, is_reduced: bool = True, flat_group: Any = None
    ) -> Spread | None:
        """That of the parameter, of its gradient or of its state.

        `flat_group` is that over which an optimizer has dealt out the flattened tensor.
        """
        if not dist.is_available() or not dist.is_initialized():
            return None
        layout = tensor.placements if is_distributed(tensor) else None
        key = (member.chunk, member.path, layout, is_reduced, flat_group)
        if key not in self._known:
            if layout is not None:
                splits, replicas, whole = _of_distributed(tensor)
            else:
                splits, replicas, whole = self._of_plain(member, is_reduced, flat_group)
            has_any = splits or (replicas and is_reduced)
            self._known[key] = Spread(splits, replicas, whole) if has_any else None
        return self._known[key]

    def _of_plain(
        self, member: ParameterMember, is_reduced: bool, flat_group: Any
    ) -> tuple[Groups, Groups, Sequence[int] | None]:
        parameter, wrapper = member.parameter, member.wrapper
        if is_distributed(parameter):  # FSDP2 has gathered it, or it has no such tensor.
            return _of_distributed(parameter) if is_reduced else ([], [], None)
        if is_fsdp1(wrapper):
            is_whole = wrapper.sharding_strategy.name == "NO_SHARD"
            groups = _groups(wrapper.process_group)
            return ([], groups, None) if is_whole else (groups, [], None)
        splits, replicas = _groups(flat_group), []
        whole = list(getattr(parameter, "ds_shape", parameter.shape))
        # Megatron marks the parameters that it splits, and experts, which have groups of their own.
        is_expert = not getattr(parameter, "allreduce", True)
        if getattr(parameter, "tensor_model_parallel", False) and not is_expert:
            for ranks in _groups(self._tensor_group):
                splits.append(ranks)
                whole[getattr(parameter, "partition_dim", 0)] *= len(ranks)
        if flat_group is None and not is_expert:
            if is_ddp(wrapper):
                is_ignored = any(map(member.path.endswith, wrapper.parameters_to_ignore))
                replicas += [] if is_ignored else _groups(wrapper.process_group)
            else:
                replicas += _groups(self._data_group)
        return splits, replicas, whole


def _of_distributed(tensor: Any) -> tuple[Groups, Groups, Sequence[int] | None]:
    mesh, placements = tensor.device_mesh, tensor.placements
    place = mesh.get_coordinate()
    if place is None or any(one.is_partial() for one in placements):
        return [], [], None
    with _internals.own_operations():
        ranks = mesh.mesh.flatten().tolist()
    splits: Groups = []
    replicas: Groups = []
    strides = [math.prod(mesh.shape[axis + 1 :]) for axis in range(mesh.ndim)]
    own = sum(index * stride for index, stride in zip(place, strides, strict=True))
    for placement, index, stride, size in zip(placements, place, strides, mesh.shape, strict=True):
        if size > 1:
            line = [ranks[own + (other - index) * stride] for other in range(size)]
            (replicas if placement.is_replicate() else splits).append(line)
    return splits, replicas, tuple(tensor.shape)
