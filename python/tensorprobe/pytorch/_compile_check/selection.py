"""Which modules are compiled and checked."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from torch import nn

from tensorprobe.pytorch import _internals

_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential, nn.parallel.DistributedDataParallel)
_WITHOUT_FORWARD = (nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)


class Chosen(NamedTuple):
    modules: dict[str, nn.Module]
    notes: dict[str, str]  # On the others that are marked or ignored.


def children_at(module: nn.Module, depth: int) -> Iterator[nn.Module]:
    """Those so far below its direct children, and those above them that have none."""
    for child in _children(module):
        if depth > 0 and next(_children(child), None) is not None:
            yield from children_at(child, depth - 1)
        else:
            yield child


def _children(module: nn.Module) -> Iterator[nn.Module]:
    if isinstance(module, nn.MultiheadAttention):
        return  # It uses its child's weights, and never calls it.
    for name, child in _internals.uncompiled(module).named_children():
        if name == "parametrizations":
            continue
        if isinstance(child, _CONTAINERS):
            yield from _children(child)
        elif not isinstance(child, _WITHOUT_FORWARD):
            yield child


class Selection:
    """Modules are known by identity, as they may define equality."""

    def __init__(self) -> None:
        self._marked: dict[int, tuple[nn.Module, str | None]] = {}
        self._ignored: dict[int, nn.Module] = {}

    def mark(self, module: nn.Module, name: str | None = None) -> None:
        module = _internals.uncompiled(module)
        if isinstance(module, _WITHOUT_FORWARD):
            for child in module.children():
                self.mark(child)
        elif name is not None or id(module) not in self._marked:
            self._marked[id(module)] = (module, name)

    def ignore(self, module: nn.Module) -> None:
        self._ignored[id(module)] = module

    def within(self, model: nn.Module) -> Chosen:
        """The outermost marked modules that are in no ignored one."""
        chosen = Chosen({}, {})
        seen: set[int] = set()

        def visit(module: nn.Module, path: str, is_inside: bool) -> None:
            is_ignored = id(module) in self._ignored
            module = _internals.uncompiled(module)
            is_marked = id(module) in self._marked
            name = (is_marked and self._marked[id(module)][1]) or path or type(module).__name__
            if is_inside and (is_marked or is_ignored):
                chosen.notes[name] = "SKIP_inside_compiled"
            elif is_ignored or id(module) in self._ignored:
                chosen.notes[name] = "IGNORED"
                return
            elif is_marked and id(module) not in seen:
                if name in chosen.modules:
                    raise ValueError(f"two marked modules have the name {name!r}")
                seen.add(id(module))
                chosen.modules[name] = module
            for key, child in module.named_children():
                visit(child, f"{path}.{key}" if path else key, is_inside or is_marked)

        visit(model, "", False)
        return chosen
