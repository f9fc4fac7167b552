"""All use of MindSpore's private API, and of that which has moved between its versions."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType, ModuleType
from typing import Any

import mindspore
from mindspore import _c_expression, nn, ops
from mindspore.communication import comm_func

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
shape_of: Callable[[Any], tuple[int, ...]] = operator.attrgetter("_shape")
bytes_of: Callable[[Any], bytes] = operator.methodcaller("get_bytes")

# The attributes that the C++ reads at each call: of tensors, and the last of nodes.
NAMES = {
    "shape": "_shape",
    "requires_grad": "_requires_grad",
    "node": "_grad_node",
    "position": "_output_index",
    "node_number": "_sequence_nr",
}
# The dicts of parameters, buffers and children.
CELL_MEMBERS = ("_params", "_buffers", "_cells")
MINDTORCH_MEMBERS = ("_parameters", "_buffers", "_modules")
# What a synchronous collective returns in place of a handle.
FINISHED_HANDLE = getattr(comm_func, "default_handle", None)


def has_values(tensor: Any) -> bool:
    """False while its initializer is still to run."""
    return tensor.init is None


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
node_id: Callable[[Any], int] = (
    operator.methodcaller("_unique_id")
    if hasattr(getattr(_c_expression, "BackwardNodePy", None), "_unique_id")
    else lambda node: abs(hash(repr(node)))
)
ENGINE_ENTRY = (type(_api._pynative_executor), "grad")
CUSTOM_FUNCTION: Any = mindspore.common._grad_function._Function


def node_of(tensor: Any) -> Any:
    """None for a leaf too."""
    node = tensor._grad_node if SHOWS_GRAPH else None
    return None if node is None or node.is_leaf() else node


def any_node_of(value: Any) -> Any:
    """A leaf's too. None for what is no tensor."""
    return getattr(value, "_grad_node", None)


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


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


def dataset_functions() -> tuple[list[Any], list[Any]]:
    """Those through which a dataset runs the program's code: generators of rows, and others."""
    module = optional_module("mindspore.dataset.engine.datasets_user_defined")
    transforms = optional_module("mindspore.dataset.transforms.py_transforms_util")
    names = ("_iter_fn", "_generator_fn", "_cpp_sampler_fn", "_generator_worker_loop")
    *sources, loop = (getattr(module, name, None) for name in names)
    transform = vars(getattr(transforms, "FuncWrapper", object)).get("__call__")
    return [*filter(None, sources)], [*filter(None, (loop, transform))]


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


# Running a call again


def has_hidden_effect(primitive: Any) -> bool:
    """Whether it prints, or draws from a generator of its own."""
    attributes = getattr(primitive, "__dict__", {}).get("attrs", {})
    drops = attributes.get("dropout", 0) > 0 or attributes.get("keep_prob", 1) < 1
    return drops or any(key in attributes for key in ("side_effect_hidden", "side_effect_io"))


def origin_of(tensor: Any) -> tuple[Any, int]:
    """Its autograd node or None, and its place among that node's outputs."""
    return (None, 0) if tensor._is_leaf else (tensor._grad_node, tensor._output_index)


def want_gradient(leaf: Any) -> None:
    leaf._requires_grad = True


@contextmanager
def recording_gradients(is_on: bool) -> Iterator[None]:
    """Whether or not the program is inside grad()."""
    executor = _api._pynative_executor
    was_inside, was_enabled = executor.grad_flag(), executor.enable_grad()
    executor.set_grad_flag(is_on)
    executor.set_enable_grad(is_on)
    try:
        yield
    finally:
        executor.set_grad_flag(was_inside)
        executor.set_enable_grad(was_enabled)


def gradients_of(
    outputs: tuple[Any, ...], upstream: tuple[Any, ...], leaves: tuple[Any, ...]
) -> Any:
    return _c_expression.run_backward(
        outputs, upstream, False, False, leaves, accumulate_grad=False
    )


def current_casts() -> Any:
    """What auto_mixed_precision does here, or None. Its second item is the dtype."""
    now = _c_expression.amp.get_curr_amp_strategy()
    if now is None or now.get_amp_level() == _NO_CASTS[0]:
        return None
    return now.get_amp_level(), now.get_amp_dtype(), now.get_white_list(), now.get_black_list()


_NO_CASTS: Any = (_c_expression.amp.AmpLevel.AmpO0, mindspore.float16, [], [])


@contextmanager
def casting(casts: Any) -> Iterator[None]:
    """With these of `current_casts`."""
    _c_expression.amp.push_amp_strategy(*(casts or _NO_CASTS))
    try:
        yield
    finally:
        _c_expression.amp.pop_amp_strategy()


def is_inside_to_float() -> bool:
    """Whether a Cell around this call has its operators' inputs cast."""
    dtypes = (mindspore.float16, mindspore.float32)
    return any(ops.deepcopy(mindspore.Tensor(0, dtype)).dtype != dtype for dtype in dtypes)


@contextmanager
def without_narrowing() -> Iterator[None]:
    """Neither auto_mixed_precision() nor to_float() casts down inside it."""
    kinds, is_needed = _c_expression.MixedPrecisionType, is_inside_to_float()
    if is_needed:
        _engine.set_mixed_precision_type(kinds.FP32, True)
    try:
        with casting(None):
            yield
    finally:
        if is_needed and is_inside_to_float():  # An operator that raises may empty that stack.
            _engine.set_mixed_precision_type(kinds.NOTSET, False)


def is_inside_grad() -> bool:
    """Whether the forward pass of a grad() is running, even if under no_grad."""
    return bool(_api._pynative_executor.grad_flag())


# Compilers

COMPILERS = [
    (executor, "compile")
    for name in ("JitExecutor_", "GraphExecutor_")
    if (executor := getattr(_c_expression, name, None))
]
JIT_CALL = (_api._JitExecutor, "__call__")
GRAPH_CALL = (nn.Cell, "compile_and_run")
TRACER: Any = optional_module("mindspore.graph.jit_trace", "mindspore.common.jit_trace")
TRACER_HOOKS = ("_jit_trace_begin", "_jit_trace_end")
_bytecode: Any = optional_module(
    "mindspore.graph._utils.pijit_context", "mindspore.common._pijit_context"
)
BYTECODE_CONTEXT: Any = _bytecode and _bytecode.PIJitCaptureContext


def is_jitted(function: object) -> bool:
    return hasattr(function, "__wrapped_by_jit__")


def captured_function(executor: Any) -> Any:
    """Of the owner of `JIT_CALL`, or of a `BYTECODE_CONTEXT`."""
    return executor.fn


def bytecode_result(context: Any) -> Any:
    return context.ret


def bytecode_arguments(wrapper: FrameType) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """From the frame that enters a `BYTECODE_CONTEXT`."""
    return wrapper.f_locals.get("args", ()), wrapper.f_locals.get("kwds", {})


def traced_call(wrapper: FrameType, function: Any, args: tuple[Any, ...]) -> tuple[Any, Any]:
    """From the frame that calls the first of `TRACER_HOOKS`. Those given stand in if need be."""
    return wrapper.f_locals.get("fn", function), wrapper.f_locals.get("args", args)


def has_compiled() -> bool:
    return bool(_api.ms_compile_cache) or any(_api.cells_compile_cache.values())


def has_cells() -> bool:
    return bool(_api.cells_compile_cache)


def wait_for_graphs() -> None:
    _api._pynative_executor.sync()


def set_dump_iteration(iteration: int) -> None:
    """From the first call on, the dumper no longer counts the runs of graphs itself."""
    _c_expression._set_init_iter(iteration)


# Cells


def is_plain_cell(cell: Any) -> bool:
    """Whether the compiler takes its `construct` as it would any method."""
    hooks = ("_forward_pre_hook", "_forward_hook", "_backward_pre_hook", "_backward_hook")
    has_flags = any(value for name, value in cell.get_flags().items() if name != "training")
    is_special = has_bprop(cell) or has_flags or "construct" in vars(cell)
    is_recomputed = (cell.get_scope() or "").startswith("recompute_")
    return not (is_special or is_recomputed or any(getattr(cell, name, None) for name in hooks))


def has_bprop(cell: Any) -> bool:
    return bool(cell.has_bprop)


def is_lazy_inline(cell: Any) -> bool:
    return bool(getattr(cell, "cell_init_args", "").startswith("lazy_inline"))


def forward_hooks(cell: Any) -> dict[object, Any]:
    """To register one would have graphs compiled anew."""
    hooks: dict[object, Any] = cell._forward_hook
    return hooks


def own_parameters(cell: Any) -> dict[str, Any]:
    parameters: dict[str, Any] = cell._params
    return parameters


def children_of(cell: Any) -> dict[str, Any]:
    """Without the wrapper through which a recomputed Cell calls itself."""
    return {name: child for name, child in cell._cells.items() if name != "_recompute_cell"}


def amp_level(model: Any) -> str:
    return getattr(model, "_amp_level", "") or "O0"


def model_autocast_dtype(model: Any) -> object:
    """That of auto_mixed_precision() on the model, else that of the caller."""
    strategy = getattr(model, "amp_strategy", None)
    return strategy.get_amp_dtype() if strategy else autocast_dtype()


def own_weights(cell: Any) -> dict[str, Any]:
    members = own_parameters(cell).items()
    return {name: value for name, value in members if value is not None and value.requires_grad}
