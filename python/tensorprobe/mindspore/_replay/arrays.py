"""Copies tensors to NumPy and back. NumPy has no bfloat16, so float32 carries it."""

from __future__ import annotations

from typing import Any

import mindspore
import numpy as np

from tensorprobe._nesting import leaves, mapped

Tensor = Any
Array = np.ndarray[Any, Any]


def is_tensor(value: object) -> bool:
    return isinstance(value, mindspore.Tensor)


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if is_tensor(leaf)]


def with_tensors(value: Any, tensors: list[Tensor]) -> Any:
    """The same nesting, with these in place of its tensors."""
    supply = iter(tensors)
    return mapped(value, lambda leaf: next(supply) if is_tensor(leaf) else leaf)


def is_inexact(tensor: Tensor) -> bool:
    return str(tensor.dtype).startswith(("Float", "BFloat", "Complex"))


def array_of(tensor: Tensor) -> Array:
    """A contiguous copy."""
    widened = tensor.astype(mindspore.float32) if tensor.dtype == mindspore.bfloat16 else tensor
    return np.array(widened.asnumpy(), order="C")


def tensor_of(array: Array, dtype: Any) -> Tensor:
    tensor = mindspore.Tensor(array.copy())
    return tensor if tensor.dtype == dtype else tensor.astype(dtype)
