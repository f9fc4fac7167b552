"""The tensors in lists, tuples and dicts."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from tensorprobe._nesting import leaves, mapped


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def with_tensors(value: Any, tensors: list[Tensor]) -> Any:
    """The same nesting, with these in place of its tensors."""
    supply = iter(tensors)
    return mapped(value, lambda leaf: next(supply) if isinstance(leaf, Tensor) else leaf)
