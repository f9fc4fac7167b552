"""What MindSpore's operators compute, in plain PyTorch. Each takes MindSpore's arguments.

An argument that a reference does not model makes it raise, so that the call stays unchecked.
"""

from __future__ import annotations

from tensorprobe.pytorch._references.mindspore import (
    activations,
    arrays,
    attention,
    elementwise,
    layers,
    losses,
    methods,
    mint,
    reductions,
    windows,
)
from tensorprobe.pytorch._references.mindspore.spelling import Table

_FAMILIES = (activations, arrays, attention, elementwise, layers, losses, mint, reductions, windows)

# Functions and Primitives alike. The keyword-only parameters of a Primitive are its constructor's.
_OPS: Table = {name: function for family in _FAMILIES for name, function in family.OPS.items()}

REFERENCES: Table = {
    f"mindspore.{place}.{name}": function
    for place, table in {"ops": _OPS, "Tensor": methods.table(_OPS), **mint.PLACES}.items()
    for name, function in table.items()
}

# How many of the first tensors have a gradient. MindSpore gives zeros for the rest.
DIFFERENTIATED = {
    **dict.fromkeys(["BatchNorm", "FlashAttentionScore", "flash_attention_score"], 3),
    **dict.fromkeys(losses.OF_FIRST_INPUT, 1),
}
