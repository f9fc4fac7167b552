"""Names whatever function the mode is handed, and tells which ones handle no values."""

from __future__ import annotations

import dis
import functools
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from tensorprobe._core import Hazard, Operator
from tensorprobe.pytorch import _internals

# Methods that ask about a tensor, or manage it, without reading or making values.
_BOOKKEEPING = frozenset(
    """
    __array__ __deepcopy__ __dir__ __dlpack__ __dlpack_device__ __format__ __hash__ __len__
    __reduce_ex__ __repr__ __setstate__ _is_view backward const_data_ptr data_ptr dense_dim dim
    dim_order element_size get_device grad has_names is_coalesced is_complex is_conj is_contiguous
    is_floating_point is_inference is_neg is_pinned is_same_size is_set_to is_shared is_signed
    ndimension nelement numel record_stream register_hook register_post_accumulate_grad_hook
    requires_grad_ result_type retain_grad size sparse_dim storage storage_offset storage_type
    stride untyped_storage
    """.split()
)
_COMPUTED_PROPERTIES = frozenset({"T", "H", "mT", "mH", "real", "imag"})

# PyTorch hands over `a + b` as Tensor.add. Records keep the name that the user wrote.
_SYNTAX = {
    **{
        name: f"__{name}__"
        for name in ("add", "sub", "mul", "matmul", "lt", "le", "gt", "ge", "ne")
    },
    **{f"{name}_": f"__i{name}__" for name in ("add", "sub", "mul")},
    "eq": "__eq__",
    "neg": "__neg__",
    "div": "__truediv__",
    "div_": "__itruediv__",
    "remainder": "__mod__",
    "remainder_": "__imod__",
}
# For each opcode, whether it is such an operator.
SYNTAX_OPCODES = bytes(
    name.startswith(("BINARY_", "INPLACE_", "UNARY_", "COMPARE_")) for name in dis.opname[:256]
)
_IN_PLACE_SYNTAX = frozenset(
    f"__i{name}__"
    for name in "add sub mul div truediv floordiv mod pow and or xor lshift rshift".split()
) | {"__setitem__"}

# These leave version counters alone when they write, or hand out something that does.
_WRITE_UNSEEN = frozenset(
    "data data_ptr storage untyped_storage __cuda_array_interface__ apply_ map_ map2_".split()
)
_LEND_MEMORY = frozenset({"numpy", "__array__", "__dlpack__"})


def handles_no_values(name: str) -> bool:
    return name in _BOOKKEEPING


def _hazard(name: str) -> Hazard:
    if name in _LEND_MEMORY:
        return Hazard.LENDS
    updates_statistics = "batch_norm" in name or "instance_norm" in name
    is_fused = name.startswith(("_fused", "fused_", "_amp_"))
    return Hazard.WRITES if name in _WRITE_UNSEEN or updates_statistics or is_fused else Hazard.NONE


def _unrecorded(name: str) -> Operator:
    return Operator("", "", hazard=_hazard(name))


def _operator(prefix: str, namespace: str, name: str, overload: str = "") -> Operator:
    syntax = _SYNTAX.get(name) if prefix == "Tensor" else None
    # What PyTorch did not write itself may be any kernel.
    is_foreign = prefix not in ("Functional", "Torch", "Tensor", "VF", "Aten")
    return Operator(
        f"{prefix}.{name}",
        f"{namespace}.{name}{overload}",
        writes_first=name in _IN_PLACE_SYNTAX or (name.endswith("_") and not name.endswith("__")),
        is_collective=prefix == "Distributed",
        hazard=Hazard.WRITES if is_foreign else _hazard(name),
        as_syntax=_operator(prefix, namespace, syntax) if syntax else None,
    )


@functools.cache
def _public_names() -> dict[int, tuple[object, str, str, str]]:
    """Where each function is found, by its id. Earlier namespaces and a function's own name win."""
    namespaces: list[tuple[str, str, Any]] = [
        ("Functional", "torch.nn.functional", F),
        ("Torch", "torch", torch),
        ("Tensor", "torch.Tensor", Tensor),
        *(
            ("Torch", f"torch.{name}", getattr(torch, name))
            for name in ("linalg", "fft", "special")
        ),
        ("Torch", "torch.nn.init", torch.nn.init),
        ("Distributed", "torch.distributed", dist),
        ("VF", "torch._VF", _internals.BUILTIN_OPERATORS),
    ]
    places: dict[int, tuple[object, str, str, str]] = {}
    for prefix, namespace, owner in namespaces:
        names = dir(owner) if owner in (Tensor, _internals.BUILTIN_OPERATORS) else list(vars(owner))
        for name in names:
            func = getattr(owner, name, None)
            earlier = places.get(id(func))
            if callable(func) and (
                earlier is None
                or (earlier[2] == namespace and name == getattr(func, "__name__", None))
            ):
                places[id(func)] = (func, prefix, namespace, name)
    return places


def operator_of(func: Any) -> Operator:
    name = getattr(func, "__name__", "")
    if name in ("__get__", "__set__", "__delete__"):
        attribute = getattr(func.__self__, "__name__", "")
        if name == "__get__" and attribute in _COMPUTED_PROPERTIES:
            return _operator("Tensor", "torch.Tensor", attribute)
        return _unrecorded(attribute)
    if isinstance(func, _internals.OPERATOR_TYPES):
        namespace, name, *overload = str(func).split(".")
        if namespace == "profiler" or namespace.endswith("c10d_functional"):
            return _unrecorded(name)  # The collective beneath the latter gets the record.
        prefix = {"aten": "Aten", "npu": "NPU"}.get(namespace, namespace)
        return _operator(prefix, f"torch.ops.{namespace}", name, "".join(f".{x}" for x in overload))
    if name in _BOOKKEEPING:
        return _unrecorded(name)
    if place := _public_names().get(id(func)):
        return _operator(*place[1:])
    return _unlisted(func)


def _unlisted(func: Any) -> Operator:
    name = getattr(func, "__name__", type(func).__name__)
    module = getattr(func, "__module__", None) or "torch"
    if module.startswith("torch.distributed.distributed_c10d"):
        return _operator("Distributed", "torch.distributed", name)
    if hasattr(func, "__objclass__") or module == "torch._tensor":
        return _operator("Tensor", "torch.Tensor", name)
    if module.startswith("torch.nn.functional"):
        return _operator("Functional", module, name)
    return _operator("Torch" if module.partition(".")[0] == "torch" else "Custom", module, name)
