"""Finds what a call can read or change: tensors, and the objects that hold them."""

from __future__ import annotations

import collections
import enum
import types
from typing import Any

from torch import Tensor, nn

from tensorprobe.pytorch._compile_check import private_api

# How many objects deep to look. A module may well refer to its trainer, and that to everything.
_DEPTH_IN_MODULES, _DEPTH_IN_ARGUMENTS = 1, 4
_PLAIN = (type(None), int, float, complex, str, bytes, types.ModuleType, enum.Enum)
_NOT_STATE = ("torch.distributed", "logging", "threading", "queue", "multiprocessing", "_io")
_ABSENT = object()

Contents = list[tuple[Any, Any]]


class Holder:
    """A dict, a list or the like, whose contents can be read and put back."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def read(self) -> Contents:
        return list(enumerate(self.owner))

    def write(self, contents: Contents) -> None:
        now = self.read()
        if [key for key, _ in now] != [key for key, _ in contents]:
            self._refill(contents)
            return
        for (key, old), (_, new) in zip(now, contents, strict=True):
            if old is not new:
                self._set(key, new)

    def _set(self, key: Any, value: Any) -> None:
        self.owner[key] = value

    def _refill(self, contents: Contents) -> None:
        self.owner.clear()
        self.owner.extend(value for _, value in contents)


class _Mapping(Holder):
    """It goes round the methods of subclasses, some of which refuse changes."""

    @property
    def _base(self) -> Any:
        return collections.OrderedDict if isinstance(self.owner, collections.OrderedDict) else dict

    def read(self) -> Contents:
        return list(self._base.items(self.owner))

    def _set(self, key: Any, value: Any) -> None:
        self._base.__setitem__(self.owner, key, value)

    def _refill(self, contents: Contents) -> None:
        self._base.clear(self.owner)
        for key, value in contents:
            self._set(key, value)


class _Slots(Holder):
    def read(self) -> Contents:
        return [(name, getattr(self.owner, name, _ABSENT)) for name in _slots_of(type(self.owner))]

    def _set(self, key: Any, value: Any) -> None:
        if value is _ABSENT:
            object.__delattr__(self.owner, key)
        else:
            object.__setattr__(self.owner, key, value)


def _slots_of(kind: type) -> list[str]:
    return [
        name
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    ]


class Reach:
    """`leaves` are by the expression that leads to each, such as `kwargs['mask']`."""

    def __init__(self, /, **roots: object) -> None:
        self.leaves: dict[str, Any] = {}
        self.holders: list[Holder] = []
        self.modules: dict[str, nn.Module] = {}
        self._seen: set[int] = set()
        for name, root in roots.items():
            self._visit(name, root, _DEPTH_IN_ARGUMENTS)

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {path: leaf for path, leaf in self.leaves.items() if isinstance(leaf, Tensor)}

    def _visit(self, path: str, value: Any, depth: int) -> None:
        if isinstance(value, (Tensor, *_PLAIN)):
            self.leaves[path] = value
        elif isinstance(value, tuple):
            fields = getattr(value, "_fields", None)
            for at, item in enumerate(value):
                self._visit(f"{path}.{fields[at]}" if fields else f"{path}[{at}]", item, depth)
        elif id(value) not in self._seen:
            self._seen.add(id(value))
            self._open(path, value, depth)

    def _open(self, path: str, value: Any, depth: int) -> None:
        if isinstance(value, nn.Module):
            self.modules[path] = value
            for members in (*private_api.own_members(value), vars(value)):
                self._seen.add(id(members))
                self._take(_Mapping(members), path, ".{}", _DEPTH_IN_MODULES)
        elif isinstance(value, dict):
            self._take(_Mapping(value), path, "[{!r}]", depth)
            if hasattr(value, "__dict__") and vars(value) is not value:
                self._take(_Mapping(vars(value)), path, ".{}", depth, but=value)
        elif isinstance(value, list | collections.deque):
            self._take(Holder(value), path, "[{}]", depth)
        elif depth == 0 or callable(value) or type(value).__module__.startswith(_NOT_STATE):
            self.leaves[path] = value
        else:
            self.leaves[path] = value
            if isinstance(getattr(value, "__dict__", None), dict):
                self._take(_Mapping(vars(value)), path, ".{}", depth - 1)
            if _slots_of(type(value)):
                self._take(_Slots(value), path, ".{}", depth - 1)

    def _take(self, holder: Holder, path: str, step: str, depth: int, but: Any = ()) -> None:
        self.holders.append(holder)
        for key, item in holder.read():
            if key not in but:
                self._visit(path + step.format(key), item, depth)
