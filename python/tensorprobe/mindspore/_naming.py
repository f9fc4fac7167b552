"""Names the operators, and tells which ones handle no values, and which ones write."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from mindspore import nn

from tensorprobe._core import Hazard, Operator
from tensorprobe.mindspore import _internals

# They ask about a tensor, manage it or take a function. What they call is recorded.
_NO_OPERATORS = frozenset(
    """
    __class__ __getattribute__ __hash__ __init__ __init_subclass__ __iter__ __len__ __metaclass__
    __new__ __setattr__ __setstate__ __subclasshook__ add_flags backward constexpr
    custom_info_register data_ptr data_sync derivative dim dtype element_size enable_grad get_device
    get_grad get_vm_impl_fn grad hooks inference_mode is_complex is_contiguous is_floating_point
    is_init is_pinned is_shared is_signed is_tensor isconstant jacfwd jacrev jet jvp kernel
    linearize ms_kernel ndimension nelement no_grad numel offload offload_file_path op_info_register
    prim_arg_register prim_attr_register rank register_hook requires_grad_ retain_grad scalar_cast
    set_cast_dtype set_const_arg set_init_flag shape size storage_offset stride value_and_grad vjp
    vmap wait_pipeline compile
    """.split()
)
# Neither they nor what they call is recorded.
_UNRECORDED = {
    **dict.fromkeys(
        "__deepcopy__ __format__ __getstate__ __repr__ __str__ get_bytes print_ tensordump".split(),
        Hazard.NONE,
    ),
    **dict.fromkeys("__array__ asnumpy numpy to_dlpack".split(), Hazard.LENDS),
    **dict.fromkeys(
        """assign_value assign_value_cpp delete_ flush_from_cache init_data set_device_address
        set_dtype storage untyped_storage""".split(),
        Hazard.WRITES,
    ),
}
_WRITE_FIRST = frozenset(
    """
    __iadd__ __ifloordiv__ __imod__ __imul__ __isub__ __itruediv__ __setitem__ assign assign_add
    assign_sub
    """.split()
)
_NO_VALUES = frozenset(
    """
    CellBackwardHook Depend DType DTypeId Generator HookBackward InsertGradientOf IsConstant Load
    MixedPrecisionCast Partial Print ProxyOp Rank Shape Size TensorDump TensorShape UpdateState
    """.split()
)
# Primitives that communicate have the names of the functions that do the same.
COLLECTIVES = {
    "AllGather": "all_gather_into_tensor",
    "AllReduce": "all_reduce",
    "AlltoAll": "all_to_all_single",
    "Broadcast": "broadcast",
    "Receive": "recv",
    "ReduceScatter": "reduce_scatter_tensor",
    "Send": "send",
}
_COMMUNICATES = (
    *("all_", "barrier", "broadcast", "gather", "irecv", "isend", "recv", "reduce", "scatter"),
    "send",
)

UNRECORDED = Operator("", "")


def may_write(name: str) -> bool:
    """Whether a function of this name may change memory, by itself or by handing it out."""
    return _writes_first(name) or _UNRECORDED.get(name, Hazard.NONE) != Hazard.NONE


def _writes_first(name: str) -> bool:
    is_in_place = name.endswith("_") and not name.endswith("__")
    return is_in_place or name in _WRITE_FIRST or name.startswith("inplace_")


def communicates(name: str) -> bool:
    """Of a function of a module for communication."""
    return name.startswith(_COMMUNICATES) and "object" not in name


def function_operator(prefix: str, namespace: str, name: str) -> Operator | None:
    """None for a function that is to be left alone."""
    if name in _NO_OPERATORS or (name.startswith("_") and not name.endswith("__")):
        return None
    if name in _UNRECORDED:
        return Operator("", "", hazard=_UNRECORDED[name])
    subject, qualified = f"{prefix}.{name}", f"{namespace}.{name}"
    if not prefix.endswith("Distributed"):
        return Operator(subject, qualified, writes_first=_writes_first(name))
    if communicates(name):
        return Operator(subject, qualified, is_collective=True, hazard=Hazard.WRITES)
    return None


def primitive_name(kind: type) -> str:
    return kind.__name__.removeprefix("_Pyboost").removesuffix("Prim")


def primitive_writes(kind: type) -> bool:
    return "Inplace" in kind.__name__ or _internals.writes_first_input(kind)


def primitive_operator(primitive: Any) -> Operator:
    """Call it while the primitive is being called."""
    kind = type(primitive)
    name = primitive_name(kind)
    is_of_python = name.startswith(("Scalar", "Tuple", "List", "Sequence")) or name[0].islower()
    if name in _NO_VALUES or (is_of_python and name != "identity"):
        return UNRECORDED
    is_own = kind.__module__.startswith("mindspore.")
    subject = ".".join(filter(None, ("Primitive", _attribute_of(primitive), name)))
    writes = primitive_writes(kind)
    return Operator(
        f"Distributed.{COLLECTIVES[name]}" if name in COLLECTIVES else subject,
        f"mindspore.ops.{name}" if is_own else f"{kind.__module__}.{kind.__qualname__}",
        writes_first=writes,
        is_collective=name in COLLECTIVES,
        hazard=Hazard.WRITES if writes or _internals.has_side_effect(primitive) else Hazard.NONE,
        attributes=_internals.constructor_arguments(primitive),
        returns_scratch=name.startswith("BatchNorm") and "Grad" not in name,
    )


def _attribute_of(primitive: Any) -> str:
    """Its name in the Cell whose method is calling it."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        is_method = code.co_argcount and code.co_varnames[0] == "self"
        if is_method and isinstance(cell := frame.f_locals.get("self"), nn.Cell):
            return next((key for key, held in vars(cell).items() if held is primitive), "")
        frame = frame.f_back
    return ""
