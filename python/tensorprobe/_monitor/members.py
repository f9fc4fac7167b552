"""The modules and parameters of the monitored models, and the wrappers that are around each."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

# A module's own parameters, and its children.
Contents = tuple[Mapping[str, Any], Mapping[str, Any]]


class ModuleMember(NamedTuple):
    chunk: int
    path: str
    module: Any
    has_matrix: bool  # For a weight of its own.


class ParameterMember(NamedTuple):
    chunk: int
    path: str
    parameter: Any
    owner: Any
    attribute: str
    wrapper: Any  # The nearest DDP or FSDP module around it, or None.


class Members:
    def __init__(
        self,
        models: list[Any],
        contents_of: Callable[[Any], Contents],
        is_wrapper: Callable[[Any], bool] = lambda _: False,
    ) -> None:
        self.modules: list[ModuleMember] = []
        self.parameters: list[ParameterMember] = []
        self._contents_of, self._is_wrapper = contents_of, is_wrapper
        self._seen: set[int] = set()
        for chunk, model in enumerate(models):
            self._add(chunk, "", model, None)
        self.module_keys = [(one.chunk, one.path) for one in self.modules]
        self.parameter_keys = [(one.chunk, one.path) for one in self.parameters]

    def _is_new(self, member: object) -> bool:
        is_new = id(member) not in self._seen
        self._seen.add(id(member))
        return is_new

    def _add(self, chunk: int, path: str, module: Any, wrapper: Any) -> None:
        if not self._is_new(module):
            return
        parameters, children = self._contents_of(module)
        has_matrix = getattr(parameters.get("weight"), "ndim", 0) == 2
        self.modules.append(ModuleMember(chunk, path, module, has_matrix))
        if self._is_wrapper(module):
            wrapper = module
        prefix = path + "." if path else ""
        for name, parameter in parameters.items():
            if parameter is not None and self._is_new(parameter):
                self.parameters.append(
                    ParameterMember(chunk, prefix + name, parameter, module, name, wrapper)
                )
        for name, child in children.items():
            if child is not None:
                self._add(chunk, prefix + name, child, wrapper)
