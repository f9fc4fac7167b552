"""The modules and parameters of the monitored models, and the wrappers that are around each."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from torch import nn


class ModuleMember(NamedTuple):
    chunk: int
    path: str
    module: nn.Module


class ParameterMember(NamedTuple):
    chunk: int
    path: str
    parameter: Any
    owner: nn.Module
    attribute: str
    wrapper: Any  # The nearest DDP or FSDP module around it, or None.


class Members:
    def __init__(self, models: list[nn.Module]) -> None:
        self.modules: list[ModuleMember] = []
        self.parameters: list[ParameterMember] = []
        self._seen: set[int] = set()
        for chunk, model in enumerate(models):
            self._add(chunk, "", model, None)
        self.module_keys = [(one.chunk, one.path) for one in self.modules]
        self.parameter_keys = [(one.chunk, one.path) for one in self.parameters]

    def _is_new(self, member: object) -> bool:
        is_new = id(member) not in self._seen
        self._seen.add(id(member))
        return is_new

    def _add(self, chunk: int, path: str, module: nn.Module, wrapper: Any) -> None:
        if not self._is_new(module):
            return
        self.modules.append(ModuleMember(chunk, path, module))
        if is_ddp(module) or is_fsdp1(module) or is_fsdp2(module):
            wrapper = module
        prefix = path + "." if path else ""
        # A wrapper's own named_parameters and named_children may reach into what it wraps.
        for name, parameter in vars(module)["_parameters"].items():
            if parameter is not None and self._is_new(parameter):
                self.parameters.append(
                    ParameterMember(chunk, prefix + name, parameter, module, name, wrapper)
                )
        for name, child in vars(module)["_modules"].items():
            if child is not None:
                self._add(chunk, prefix + name, child, wrapper)


def is_of(value: object, module: str, name: str) -> bool:
    """Whether it is an instance of that class, without importing anything."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def is_ddp(module: object) -> bool:
    return isinstance(module, nn.parallel.DistributedDataParallel)


def is_fsdp1(module: object) -> bool:
    return is_of(module, "torch.distributed.fsdp", "FullyShardedDataParallel")


def is_fsdp2(module: object) -> bool:
    return is_of(module, "torch.distributed.fsdp", "FSDPModule")


def is_distributed(tensor: object) -> bool:
    return is_of(tensor, "torch.distributed.tensor", "DTensor")
