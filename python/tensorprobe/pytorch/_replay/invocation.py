"""One call with its arguments, which can be run again and again."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tensorprobe._nesting import leaves, mapped
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._replay.layout import is_inexact, writable
from tensorprobe.pytorch._replay.nesting import tensors_in
from tensorprobe.pytorch._replay.operators import Operator

HOST = torch.device("cpu")
Gradients = list[Tensor | None]


@dataclasses.dataclass
class Argument:
    """A tensor among the arguments."""

    values: Tensor
    requires_grad: bool = False
    stays_on_host: bool = False


@dataclasses.dataclass
class Device:
    """A device among the arguments."""

    is_host: bool


def outputs_in(result: Any) -> list[Tensor]:
    """Its tensors, or else one tensor of its numbers."""
    found = list(leaves(result))
    tensors = [
        leaf if isinstance(leaf, Tensor) else torch.from_numpy(leaf.copy())
        for leaf in found
        if isinstance(leaf, Tensor) or type(leaf).__name__ == "ndarray"
    ]
    numbers = [leaf for leaf in found if isinstance(leaf, int | float)]
    if tensors or not numbers:
        return tensors
    is_whole = all(isinstance(number, int) for number in numbers)
    return [torch.tensor(numbers, dtype=torch.int64 if is_whole else torch.float64).squeeze(0)]


def all_outputs(result: Any, inputs: list[Tensor], written: list[int]) -> list[Tensor]:
    """What a call returns, and then the other inputs that it changes."""
    changed = {id(inputs[at]): inputs[at] for at in written}
    for tensor in tensors_in(result):
        changed.pop(id(tensor), None)
    return [*outputs_in(result), *changed.values()]


@dataclasses.dataclass
class Shape:
    """What a run has shown of a call."""

    returns: type  # list stands for any sequence of tensors.
    written: list[int]  # The inputs that it changes.
    unreturned: list[int]  # Those of them that it does not return.
    outputs: list[torch.Size]


@dataclasses.dataclass
class Invocation:
    operator: Operator
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    autocast: torch.dtype | None = None
    upstream: Gradients | None = None  # For each output, if the backward pass is wanted.
    twins: dict[int, int] = dataclasses.field(default_factory=dict)  # Inputs that are earlier ones.
    output_dtypes: set[torch.dtype] = dataclasses.field(default_factory=set)  # As far as known.
    written_unseen: frozenset[int] = frozenset()  # Inputs that change, but keep their versions.
    is_mindspores: bool = False  # It has its own choices at kinks, and a coarser exp.
    shape: Shape | None = None

    @property
    def arguments(self) -> list[Argument]:
        return [leaf for leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, Argument)]

    def wants_gradient(self, argument: Argument) -> bool:
        return self.upstream is not None and argument.requires_grad and is_inexact(argument.values)

    def fitted_upstream(self) -> Gradients:
        """The shape of a result may depend on the values of rebuilt inputs."""
        gradients = list(self.upstream or [])
        for at, shape in enumerate(self.shape.outputs[: len(gradients)] if self.shape else []):
            if (gradient := gradients[at]) is not None and gradient.shape != shape:
                flat = gradient.flatten() if gradient.numel() else gradient.new_ones(1)
                count = shape.numel()
                gradients[at] = flat.repeat(count // len(flat) + 1)[:count].view(shape)
        return gradients


class Run:
    """An invocation on fresh copies of its tensors, which `place` makes."""

    def __init__(
        self, call: Invocation, device: torch.device, place: Callable[[Argument], Tensor]
    ) -> None:
        self._call, self._device = call, device
        self._leaves: list[Tensor] = []
        self.inputs: list[Tensor] = []
        for at, argument in enumerate(call.arguments):
            if at in call.twins:
                self._leaves.append(self._leaves[call.twins[at]])
                self.inputs.append(self.inputs[call.twins[at]])
            else:
                self._leaves.append(place(argument).requires_grad_(call.wants_gradient(argument)))
                with torch.enable_grad():
                    self.inputs.append(writable(self._leaves[-1]))
        self._edges = [tensor.grad_fn for tensor in self.inputs]
        self.result: Any = None
        self.outputs: list[Tensor] = []

    def forward(self, function: Callable[..., Any], autocast: torch.dtype | None) -> list[Tensor]:
        supply = iter(self.inputs)

        def real(leaf: Any) -> Any:
            if isinstance(leaf, Device):
                return HOST if leaf.is_host else self._device
            return next(supply) if isinstance(leaf, Argument) else leaf

        args, kwargs = mapped((self._call.args, self._call.kwargs), real)
        versions = [_internals.version(tensor) for tensor in self.inputs]
        casts: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
        if autocast:
            casts = torch.autocast(self._device.type, autocast, cache_enabled=False)
        with torch.set_grad_enabled(self._call.upstream is not None), casts:
            self.result = result = function(*args, **kwargs)
        written = [
            at
            for at, tensor in enumerate(self.inputs)
            if _internals.version(tensor) != versions[at] or at in self._call.written_unseen
        ]
        self.outputs = all_outputs(result, self.inputs, written)
        is_list = isinstance(result, list | tuple) and tensors_in(result)
        shapes = [output.shape for output in self.outputs]
        others = {id(output) for output in self.outputs} - set(map(id, tensors_in(result)))
        unreturned = [
            at for at in written if id(self.inputs[at]) in others and at not in self._call.twins
        ]
        returns = list if is_list else object if result is not None else type(None)
        self._call.shape = Shape(returns, written, unreturned, shapes)
        return self.outputs

    def backward(self) -> Gradients:
        """One for each input that wants it."""
        pairs = [
            (output, gradient.to(output.device, output.dtype))
            for output, gradient in zip(self.outputs, self._call.fitted_upstream(), strict=False)
            if gradient is not None and output.requires_grad
        ]
        wanted = [leaf for leaf in self._leaves if leaf.requires_grad]
        if not pairs:
            return [None] * len(self._leaves)
        outputs, upstream = zip(*pairs, strict=True)
        found = iter(torch.autograd.grad(outputs, wanted, upstream, materialize_grads=True))
        return [next(found) if leaf.requires_grad else None for leaf in self._leaves]

    def is_one_node(self) -> bool:
        """Whether a single autograd node leads straight to the inputs, in their order."""
        nodes = {output.grad_fn for output in self.outputs} - {None}
        node: Any = nodes.pop() if len(nodes) == 1 else None
        edges = [] if node is None else [target for target, _ in node.next_functions]
        return any(edges) and edges == self._edges[: len(edges)]
