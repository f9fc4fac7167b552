"""One call on tensors of its own, forward and backward, apart from any gradient around it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import mindspore

from tensorprobe.mindspore._internals import (
    gradients_of,
    has_gradient,
    recording_gradients,
    want_gradient,
)
from tensorprobe.mindspore._replay.arrays import Tensor, tensors_in


class Run:
    """`wanted` says which of the tensors get a gradient. One tensor may be there twice."""

    def __init__(self, tensors: Sequence[Tensor], wanted: Sequence[bool]) -> None:
        self._leaves = [one if wants else None for one, wants in zip(tensors, wanted, strict=True)]
        inputs = {id(tensor): tensor for tensor in tensors}
        with recording_gradients(True):
            for leaf in {id(one): one for one in self._leaves if one is not None}.values():
                want_gradient(leaf)
                inputs[id(leaf)] = _writable(leaf)
        self.inputs = [inputs[id(tensor)] for tensor in tensors]
        self.result: Any = None
        self.outputs: list[Tensor] = []

    def cast(self, tensor: Tensor, dtype: Any) -> Tensor:
        """One of `inputs` in another dtype, which passes its gradient back."""
        with recording_gradients(True):
            return tensor.astype(dtype)

    def forward(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        """The arguments hold `inputs`. A call that returns nothing has changed the first."""
        with recording_gradients(any(leaf is not None for leaf in self._leaves)):
            self.result = function(*args, **kwargs)
        self.outputs = self.inputs[:1] if self.result is None else tensors_in(self.result)

    def backward(self, upstream: Sequence[Tensor | None]) -> list[Tensor | None]:
        """From a gradient for each output, one for each tensor that wants it."""
        with recording_gradients(False):
            pairs = [
                (output, gradient.astype(output.dtype))
                for output, gradient in zip(self.outputs, upstream, strict=False)
                if gradient is not None and has_gradient(output)
            ]
            wanted = {id(leaf): leaf for leaf in self._leaves if leaf is not None}
            if not pairs:
                return [None] * len(self._leaves)
            outputs, gradients = zip(*pairs, strict=True)
            found = gradients_of(outputs, gradients, tuple(wanted.values()))
        by_leaf = dict(zip(wanted, found, strict=True))
        return [by_leaf.get(id(leaf)) for leaf in self._leaves]


def _writable(leaf: Tensor) -> Tensor:
    """A leaf may not be changed in place. A copy would lose the strides of one that has any."""
    return mindspore.ops.deepcopy(leaf) if leaf.is_contiguous() else leaf
