"""All use of MindSpore's private API, and of that which has moved between its versions."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import mindspore
from mindspore import _c_expression, nn, ops

from tensorprobe._core import Hidden


def optional_module(*names: str) -> ModuleType | None:
    """The first that this version has."""
    for name in names:
        try:
            return importlib.import_module(name)
        except ImportError:
            continue
    return None


_api: Any = optional_module("mindspore.graph.api", "mindspore.common.api")
_engine = _api._pynative_executor._executor

TENSOR_BASE: Any = _c_expression.TensorPy
DTYPE = _c_expression.typing.Type

data_ptr: Callable[[Any], int] = TENSOR_BASE._data_ptr
stride: Callable[[Any], list[int]] = TENSOR_BASE.stride

# Autograd

NO_BACKWARD_PASS = -1
is_grad_enabled: Callable[[], bool] = _engine.requires_grad
# Before 2.8 the graph cannot be read, and so only parameters have their gradients recorded.
SHOWS_GRAPH = hasattr(TENSOR_BASE, "_grad_node") and hasattr(
    _engine, "queue_backward_final_callback"
)
backward_pass_id: Callable[[], int] = (
    _engine.get_current_autodiff_engine_id if SHOWS_GRAPH else lambda: NO_BACKWARD_PASS
)
after_backward_pass: Callable[[Callable[[], None]], None] = (
    _engine.queue_backward_final_callback if SHOWS_GRAPH else lambda _: None
)
# That of 2.8 has no id, but its text holds its number, or its parameter's name.
node_id: Callable[[Any], int] = getattr(
    getattr(_c_expression, "BackwardNodePy", None), "_unique_id", lambda node: abs(hash(repr(node)))
)
ENGINE_ENTRY = (type(_api._pynative_executor), "grad")
CUSTOM_FUNCTION: Any = mindspore.common._grad_function._Function


def has_gradient(tensor: Any) -> bool:
    return bool(tensor._requires_grad)


def on_gradient(tensor: Any, hook: Callable[[Any], None]) -> Callable[[], None]:
    """Returns what removes the hook. A parameter's own method would have graphs compiled anew."""
    key = TENSOR_BASE.register_hook(tensor, hook)

    def remove() -> None:
        TENSOR_BASE.remove_hook(key)

    return remove


@contextmanager
def own_operations() -> Iterator[None]:
    """Operators of ours: unseen, and in no autograd graph."""
    with Hidden(), _api._no_grad():
        yield


def run_operators_at_once() -> Callable[[], None]:
    """Leave out the threads that run operators behind the program's back. Returns its undoing.

    We wait for each result, and so would only pay for handing it from thread to thread.
    """
    was_so = getattr(_engine, "disable_frontend_and_bprop_pipeline", lambda: True)()
    return (lambda: None) if was_so else _engine.enable_frontend_and_bprop_pipeline


def autocast_dtype() -> object:
    strategy = _c_expression.amp.get_curr_amp_strategy()
    return None if strategy is None else strategy.get_amp_dtype()


def device_settings(device: str) -> dict[str, object]:
    """Those that `device_context` sets, and that the context may not show."""
    found = {"launch_blocking": _c_expression.RuntimeConf.get_instance().is_launch_blocking()}
    precision = getattr(_c_expression, "AscendOpPrecisionConf", None)
    if device == "Ascend" and precision is not None:
        own = precision.get_instance()
        found["precision_mode"] = own.precision_mode()
        found["op_precision_mode"] = own.op_precision_mode()
        # Where nothing was chosen, these are the documented defaults.
        found["npu_hf32_matmul"] = own.matmul_allow_hf32() == "1"
        found["npu_hf32_convolution"] = own.conv_allow_hf32() != "0"
    return found


# Operators


def primitive_classes() -> Iterator[type]:
    unvisited = [ops.Primitive, _c_expression.PrimitiveFunction_]
    while unvisited:
        yield (kind := unvisited.pop())
        unvisited += kind.__subclasses__()


def inner_operator_modules() -> list[ModuleType]:
    """Those of the functions that layers call, and that have no public name."""
    names = ("functional_overload", "auto_generate.gen_ops_def", "auto_generate.gen_extend_func")
    return [module for name in names if (module := optional_module(f"mindspore.ops.{name}"))]


def writes_first_input(primitive: type) -> bool:
    signatures = getattr(primitive, "__mindspore_signature__", ())
    first = signatures[0] if isinstance(signatures, tuple) and signatures else None
    return isinstance(first, tuple) and first[1] == _c_expression.signature_rw.RW_WRITE


def has_side_effect(primitive: Any) -> bool:
    return "side_effect_mem" in getattr(primitive, "__dict__", {}).get("attrs", ())


def constructor_arguments(primitive: Any) -> dict[str, Any]:
    arguments = getattr(primitive, "__dict__", {}).get("init_attrs", {})
    return {key: value for key, value in arguments.items() if key != "name"}


# Compilers

COMPILERS = [
    (executor, "compile")
    for name in ("JitExecutor_", "GraphExecutor_")
    if (executor := getattr(_c_expression, name, None))
]
JIT_CALL = (_api._JitExecutor, "__call__")
GRAPH_CALL = (nn.Cell, "compile_and_run")
TRACER: Any = optional_module("mindspore.graph.jit_trace", "mindspore.common.jit_trace")
_bytecode: Any = optional_module(
    "mindspore.graph._utils.pijit_context", "mindspore.common._pijit_context"
)
BYTECODE_CONTEXT: Any = _bytecode and _bytecode.PIJitCaptureContext
