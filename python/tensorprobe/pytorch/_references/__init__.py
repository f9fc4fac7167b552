"""What fused operators compute, in plain PyTorch. docs/references.md lists them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tensorprobe.pytorch._references import attention, layers, optimizers, products


class Reference(NamedTuple):
    function: Callable[..., Any]
    kernel: Callable[..., Any] | None = None
    outputs: range | None = None  # Those that are judged, if not all.


_references = {
    name: Reference(function)
    for module in (layers, optimizers, products)
    for name, function in vars(module).items()
    if name.startswith("npu_")
} | {
    "matmul_backward": Reference(products.matmul_backward),
    "NPU.fast_gelu": Reference(layers.npu_fast_gelu),
    # The layout of the softmax's statistics is the kernel's own affair.
    "npu_fusion_attention": Reference(attention.npu_fusion_attention, outputs=range(1)),
    "npu_fusion_attention_grad": Reference(attention.npu_fusion_attention_grad),
}


def find(name: str) -> Reference | None:
    return _references.get(name)


def register_reference(
    name: str, reference: Callable[..., Any], kernel: Callable[..., Any] | None = None
) -> None:
    """Have the calls of an operator judged against `reference`, which is run in float64.

    `name` is the operator's bare or qualified name. `reference` takes the operator's arguments, and
    is differentiated by autograd. `kernel` is what a replay calls, if it is no operator of PyTorch.
    """
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {type(name).__name__}")
    if not callable(reference) or not (kernel is None or callable(kernel)):
        raise TypeError(f"the reference and the kernel of {name} must be functions")
    _references["torch.ops." + name.replace("::", ".") if "::" in name else name] = Reference(
        reference, kernel
    )
