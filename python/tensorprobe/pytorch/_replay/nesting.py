"""Walks lists, tuples and dicts in the order in which a record lists their tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """The same nesting, with each leaf changed."""
    if isinstance(value, dict):
        return {key: mapped(item, change) for key, item in value.items()}
    if not isinstance(value, list | tuple) or isinstance(value, torch.Size):
        return change(value)
    items = [mapped(item, change) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def with_tensors(value: Any, tensors: list[Tensor]) -> Any:
    """The same nesting, with these in place of its tensors."""
    supply = iter(tensors)
    return mapped(value, lambda leaf: next(supply) if isinstance(leaf, Tensor) else leaf)
