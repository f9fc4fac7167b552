"""Whose names a program uses: MindSpore's own, or PyTorch's, by way of MSAdapter or MindTorch."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import mindspore
from mindspore import mint, nn, ops

from tensorprobe._capture.session import Framework
from tensorprobe._core import Hidden, is_hidden
from tensorprobe.mindspore import _internals
from tensorprobe.mindspore._shared_hooks import OPTIMIZER_TYPES


class Namespace(NamedTuple):
    prefix: str  # In the names of records.
    name: str
    owner: Any  # None if this version lacks it.


class Dialect(NamedTuple):
    name: str
    tensor_class: type
    module_type: type
    module_name: str
    members: tuple[str, str, str]  # A module's dicts of parameters, buffers and modules.
    namespaces: list[Namespace]  # For a function that is in several, the first comes first.

    def descendants(self, module: Any) -> Iterator[object]:
        seen, unvisited = set(), [module]
        while unvisited:
            one = unvisited.pop()
            if one is not None and id(one) not in seen:
                seen.add(id(one))
                yield one
                unvisited += getattr(one, self.members[2], {}).values()

    def parameters(self, module: Any) -> Iterator[Any]:
        for one in self.descendants(module):
            yield from getattr(one, self.members[0], {}).values()

    def framework(self) -> Framework:
        return Framework(
            tensor_type=_internals.TENSOR_BASE,
            module_type=self.module_type,
            module_name=self.module_name,
            descendants=self.descendants,
            may_be_model=lambda one: isinstance(one, self.module_type) and not is_scaffold(one),
            hidden=Hidden,
            is_tracing=is_hidden,
            not_compiled=lambda function: function,
            has_gradient=_internals.has_gradient,
            on_gradient=_internals.on_gradient,
        )


def is_scaffold(cell: object) -> bool:
    """Whether it only ties a model to its loss, its gradients or its optimizer."""
    homes = ("mindspore.nn.wrap.", "mindspore.train.", "mindspore.boost.")
    kinds = (nn.TrainOneStepCell, nn.Identity, *OPTIMIZER_TYPES)
    return isinstance(cell, kinds) or type(cell).__module__.startswith(homes)


def current_dialect() -> Dialect:
    torch: Any = sys.modules.get("torch")
    tensor_class = getattr(torch, "Tensor", None)
    if isinstance(tensor_class, type) and issubclass(tensor_class, _internals.TENSOR_BASE):
        # It may be a proxy, with nothing in it, for a package of another name.
        return _mindtorch(sys.modules[torch.nn.Module.__module__.partition(".")[0]])
    return _native()


def _native() -> Dialect:
    module = _internals.optional_module
    namespaces = [
        Namespace(
            "Distributed", "mindspore.ops.communication", module("mindspore.ops.communication")
        ),
        Namespace(
            "Distributed",
            "mindspore.communication.comm_func",
            module("mindspore.communication.comm_func"),
        ),
        Namespace("MintDistributed", "mindspore.mint.distributed", mint.distributed),
        Namespace("Functional", "mindspore.ops", ops),
        Namespace("MintFunctional", "mindspore.mint.nn.functional", mint.nn.functional),
        Namespace("Mint", "mindspore.mint", mint),
        Namespace("Mint", "mindspore.mint.linalg", mint.linalg),
        Namespace("Mint", "mindspore.mint.special", mint.special),
    ]
    members = _internals.CELL_MEMBERS
    return Dialect("mindspore", mindspore.Tensor, nn.Cell, "mindspore.nn.Cell", members, namespaces)


def _mindtorch(torch: Any) -> Dialect:
    namespaces = [
        Namespace("Distributed", "torch.distributed", getattr(torch, "distributed", None)),
        Namespace("Functional", "torch.nn.functional", torch.nn.functional),
        Namespace("Torch", "torch", torch),
        *(
            Namespace("Torch", f"torch.{name}", getattr(torch, name, None))
            for name in ("linalg", "fft", "special")
        ),
        Namespace("NPU", "torch_npu", sys.modules.get("torch_npu")),
    ]
    is_cell = issubclass(torch.nn.Module, nn.Cell)
    members = _internals.CELL_MEMBERS if is_cell else _internals.MINDTORCH_MEMBERS
    return Dialect(
        "mindtorch", torch.Tensor, torch.nn.Module, "torch.nn.Module", members, namespaces
    )
