"""A call as it was about to be made, so that it can be made again without a trace.

The module and its arguments are not copied: what they hold is exchanged for the time of a rerun.
So closures see the same as the module does, and Dynamo's guards see the objects that they know.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tensorprobe import _core
from tensorprobe._refusal import Unchecked
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._compile_check.beyond import Beyond
from tensorprobe.pytorch._compile_check.generators import Generators
from tensorprobe.pytorch._compile_check.reach import Reach
from tensorprobe.pytorch._host import view_of
from tensorprobe.pytorch._replay.invocation import HOST
from tensorprobe.pytorch._replay.judgement import dense
from tensorprobe.pytorch._replay.layout import copy_of, is_plain, writable
from tensorprobe.pytorch._replay.live import device_of

# By the id of a parameter: its copy, while a call that waits for its gradient has one.
_copies: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


def _copied(tensor: Tensor, device: torch.device) -> Tensor:
    return copy_of(tensor, device) if is_plain(tensor) else tensor.detach().to(device, copy=True)


def _are_identical(one: Tensor, other: Tensor) -> bool:
    """NaN equals NaN."""
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    one, other = dense(one), dense(other)
    return _core.difference(view_of(one), view_of(other)).unequal == 0


class Kept:
    """A tensor's values on the host, and what else a stand-in for it needs."""

    def __init__(self, path: str, tensor: Tensor) -> None:
        is_dense_or_sparse = not (tensor.is_nested or tensor.is_meta or tensor.is_quantized)
        is_own = type(tensor) in (Tensor, nn.Parameter) and not _internals.wrapped_tensor(tensor)
        if not is_own or not is_dense_or_sparse:
            raise Unchecked(f"{path} is a {type(tensor).__name__} that cannot be copied.")
        self.path, self.device = path, tensor.device
        self.is_parameter = isinstance(tensor, nn.Parameter)
        self.requires_grad, self._is_leaf = tensor.requires_grad, tensor.is_leaf
        # Dynamo's marks are among these. A tensor, such as `main_grad`, would be written to.
        self._attributes = {
            name: value for name, value in vars(tensor).items() if not isinstance(value, Tensor)
        }
        known = _copies.get(id(tensor))
        if known is None or known.stride() != tensor.stride() or not _are_identical(known, tensor):
            known = _copied(tensor, HOST)
            if self.is_parameter and is_plain(tensor):
                _copies[id(tensor)] = known
        self.values = known

    def stand_in(self) -> tuple[Tensor, Tensor]:
        """A leaf, and what the call is given."""
        leaf = _copied(self.values, self.device).requires_grad_(self.requires_grad)
        if self.is_parameter:
            leaf = nn.Parameter(leaf, self.requires_grad)
        with torch.enable_grad():
            given = leaf if self._is_leaf or not is_plain(leaf) else writable(leaf)
        vars(given).update(self._attributes)
        return leaf, given


class _Tuple(NamedTuple):
    kind: Any
    items: list[Any]


class Given:
    """The tensors that one run of a call began with."""

    def __init__(self, tensors: dict[Kept, Tensor]) -> None:
        self.tensors = tensors
        self._kept = {id(one): (kept, _internals.version(one)) for kept, one in tensors.items()}

    def unchanged(self, tensor: Tensor) -> Kept | None:
        """Batch norm, or a write to `.data`, changes a tensor without moving its version."""
        kept, version = self._kept.get(id(tensor), (None, 0))
        if kept is None or _internals.version(tensor) != version:
            return None
        return kept if _are_identical(tensor, kept.values) else None

    def changes_shared_memory(self) -> bool:
        """The stand-ins share none."""
        plain = [tensor for tensor in self.tensors.values() if is_plain(tensor)]
        return any(
            other is not tensor and _internals.shares_storage(tensor, other)
            for tensor in plain
            if not self.unchanged(tensor)
            for other in plain
        )


class Rerun(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    given: Given
    leaves: dict[Kept, Tensor]


class Snapshot:
    """It holds none of the job's tensors itself, as their graph holds it."""

    def __init__(self, reach: Reach, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._beyond: Beyond | None = Beyond(reach)
        self._kept: dict[int, Kept] = {}
        for path, tensor in reach.tensors.items():
            if id(tensor) not in self._kept:
                self._kept[id(tensor)] = Kept(path, tensor)
        self._args, self._kwargs = self._frozen(args), self._frozen(tuple(kwargs.items()))
        self._contents = [
            (holder, [(key, self._frozen(value)) for key, value in holder.read()])
            for holder in reach.holders
            if holder.owner is not kwargs
        ]
        self.device = device_of(list(reach.tensors.values()))
        self.generators = Generators([*reach.tensors.values(), *self._beyond.leaves])
        self.states = self.generators.states()

    def given(self, reach: Reach) -> Given:
        """Of the job's own call, before it is made."""
        return Given({self._kept[id(tensor)]: tensor for tensor in reach.tensors.values()})

    def note_changes(self) -> None:
        """Just after the job's own call. Raises Unchecked if a rerun would leave a trace."""
        beyond, self._beyond = self._beyond, None
        assert beyond is not None
        self._contents += beyond.changed()

    def _frozen(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._kept.get(id(value), value)
        if isinstance(value, tuple):
            items = [self._frozen(item) for item in value]
            if any(new is not old for new, old in zip(items, value, strict=True)):
                return _Tuple(type(value), items)
        return value

    @contextlib.contextmanager
    def restored(self) -> Iterator[Rerun]:
        pairs = {kept: kept.stand_in() for kept in self._kept.values()}

        def thawed(value: Any) -> Any:
            if isinstance(value, _Tuple):
                items = [thawed(item) for item in value.items]
                return value.kind(*items) if hasattr(value.kind, "_fields") else value.kind(items)
            return pairs[value][1] if isinstance(value, Kept) else value

        with contextlib.ExitStack() as stack:
            stack.enter_context(self.generators.at(self.states))
            for holder, contents in self._contents:
                stack.callback(holder.write, holder.read())
                holder.write([(key, thawed(value)) for key, value in contents])
            yield Rerun(
                thawed(self._args),
                dict(thawed(self._kwargs)),
                Given({kept: given for kept, (_, given) in pairs.items()}),
                {kept: leaf for kept, (leaf, _) in pairs.items() if kept.requires_grad},
            )
