"""Finds what a call can read or change: tensors, and the objects that hold them."""

from __future__ import annotations

import collections
import enum
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from tensorprobe.pytorch import _internals

# How many objects deep to look. A module may well refer to its trainer, and that to everything.
_DEPTH_IN_MODULES, _DEPTH_IN_ARGUMENTS = 1, 4
PLAIN = (type(None), int, float, complex, str, bytes, types.ModuleType, enum.Enum)
# Other threads change these, or the check itself does.
_NOT_STATE = (
    *("torch.distributed.", "torch.utils.data.", "torch._dynamo.", "tensorprobe.", "logging."),
    *("threading.", "queue.", "multiprocessing.", "concurrent.", "asyncio.", "_io."),
)
_ABSENT = object()

Contents = list[tuple[Any, Any]]


class Holder:
    """A dict, a list or the like, whose contents can be read and put back."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __len__(self) -> int:
        return len(self.owner)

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


class _Set(Holder):
    def write(self, contents: Contents) -> None:
        self.owner.clear()
        self.owner.update(value for _, value in contents)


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
    def __len__(self) -> int:
        return len(_slots_of(type(self.owner)))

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


def _is_state(value: Any) -> bool:
    is_code = isinstance(value, type | types.FunctionType | types.BuiltinFunctionType)
    return not is_code and not f"{type(value).__module__}.".startswith(_NOT_STATE)


def holders_of(value: Any) -> Iterator[tuple[Holder, str]]:
    """Each with the form of the step from `value` to one of its contents."""
    if isinstance(value, dict):
        yield _Mapping(value), "[{!r}]"
    elif isinstance(value, list | collections.deque):
        yield Holder(value), "[{}]"
    elif isinstance(value, set):
        yield _Set(value), "[{}]"
    elif _is_state(value):
        if isinstance(getattr(value, "__dict__", None), dict):
            yield _Mapping(vars(value)), ".{}"
        if _slots_of(type(value)):
            yield _Slots(value), ".{}"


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
        if isinstance(value, (Tensor, *PLAIN)):
            self.leaves[path] = value
        elif isinstance(value, tuple):
            fields = getattr(value, "_fields", None)
            for at, item in enumerate(value):
                self._visit(f"{path}.{fields[at]}" if fields else f"{path}[{at}]", item, depth)
        elif id(value) not in self._seen:
            self._seen.add(id(value))
            self._open(path, value, depth)

    def _open(self, path: str, value: Any, depth: int) -> None:
        if isinstance(value, torch.jit.ScriptModule):
            self.modules[path] = value  # Its members are not in dicts.
        elif isinstance(value, nn.Module):
            self.modules[path] = value
            for members in (*_internals.own_members(value), vars(value)):
                self._seen.add(id(members))
                self._take(_Mapping(members), path, ".{}", _DEPTH_IN_MODULES)
        elif isinstance(value, dict):
            self._take(_Mapping(value), path, "[{!r}]", depth)
            if hasattr(value, "__dict__") and vars(value) is not value:
                self._take(_Mapping(vars(value)), path, ".{}", depth, but=value)
        elif isinstance(value, list | collections.deque):
            self._take(Holder(value), path, "[{}]", depth)
        else:
            self.leaves[path] = value
            # A set's members have no lasting paths.
            if depth > 0 and not callable(value) and not isinstance(value, set):
                for holder, step in holders_of(value):
                    self._take(holder, path, step, depth - 1)

    def _take(self, holder: Holder, path: str, step: str, depth: int, but: Any = ()) -> None:
        self.holders.append(holder)
        for key, item in holder.read():
            if key not in but:
                self._visit(path + step.format(key), item, depth)
