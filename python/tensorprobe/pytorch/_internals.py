"""All use of PyTorch's private API."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import _disable_current_modes

_F = TypeVar("_F", bound=Callable[..., Any])
_C: Any = torch._C
_eval_frame = _C._dynamo.eval_frame

# An autograd node. PyTorch's own class for it is abstract, and lacks what is used here.
Node = Any

torch_function_disabled = _C.DisableTorchFunction
# Dispatch modes, such as selective checkpointing's, must not see our own operations.
unseen_by_modes: Callable[[], contextlib.AbstractContextManager[object]] = _disable_current_modes
any_autocast_enabled: Callable[[], bool] = _C._is_any_autocast_enabled
next_node_number: Callable[[], int] = _C._autograd._get_sequence_nr
backward_pass_id: Callable[[], int] = _C._current_graph_task_id
NO_BACKWARD_PASS = -1

# Where `backward` and `grad` enter the engine.
ENGINE_ENTRY = (torch.autograd, "_engine_run_backward")
OPERATOR_TYPES = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
BUILTIN_OPERATORS = _C._VariableFunctions
LEAF_NODE_TYPE = _C._functions.AccumulateGrad


def node_number(node: Node) -> int:
    """Rises with each node that a thread creates. The engine runs higher numbers first."""
    number: int = node._sequence_nr()
    return number


def is_cast(node: Node) -> bool:
    return type(node).__name__ == "ToCopyBackward0"


def after_backward_pass(callback: Callable[[], object]) -> None:
    engine: Any = torch.autograd.Variable._execution_engine
    engine.queue_callback(callback)


def function_of(node: Node) -> Any:
    """The autograd.Function that a custom node belongs to."""
    return node._forward_cls


def version(tensor: Tensor) -> int:
    """Rises with each change in place. Tensors made in inference mode do not count theirs."""
    return -1 if tensor.is_inference() else tensor._version


def view_base(tensor: Tensor) -> Tensor | None:
    return tensor._base


def own_parameters(module: torch.nn.Module) -> dict[str, Tensor]:
    return {name: value for name, value in module._parameters.items() if value is not None}


def is_transformed(tensor: Tensor) -> bool:
    """Whether this is torch.func's stand-in for a tensor."""
    return bool(_C._functorch.is_functorch_wrapped_tensor(tensor))


def has_memory(tensor: Tensor) -> bool:
    """Whether a dense tensor's own storage holds its values. A subclass may keep them elsewhere."""
    dispatch = getattr(type(tensor), "__torch_dispatch__", None)
    is_wrapper = dispatch is not _C._disabled_torch_dispatch_impl
    if is_wrapper or tensor.is_meta or not _C._has_storage(tensor) or tensor._is_zerotensor():
        return False
    return tensor.numel() == 0 or tensor.untyped_storage().nbytes() > 0


def local_shard(tensor: Any) -> tuple[Tensor, tuple[int, ...] | None] | None:
    """A DTensor's local part and its offset in the whole, if it is one box. None for the rest."""
    api = sys.modules.get("torch.distributed.tensor")
    if api is None or not isinstance(tensor, api.DTensor):
        return None
    from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

    kinds = {type(placement) for placement in tensor.placements}
    if api.Shard not in kinds or not kinds <= {api.Shard, api.Replicate, api.Partial}:
        return tensor._local_tensor, None
    layout = (tensor.shape, tensor.device_mesh, tensor.placements)
    shape, offset = compute_local_shape_and_global_offset(*layout)
    return tensor._local_tensor, offset if shape == tuple(tensor._local_tensor.shape) else None


def mode_stack() -> list[TorchFunctionMode]:
    """This thread's modes, outermost first."""
    return [_C._get_function_stack_at(at) for at in range(_C._len_torch_function_stack())]


def set_mode(mode: TorchFunctionMode, wanted: bool) -> bool:
    """Put the mode on this thread's stack or take it off, and say whether it was there.

    It goes beneath the user's modes, whose `with` blocks may end before recording does, but above
    the default device's, which insists on the bottom.
    """
    stack = mode_stack()
    was_there = mode in stack
    if was_there != wanted:
        for _ in stack:
            _C._pop_torch_function_stack()
        if wanted:
            # `with torch.device(...)` makes the same kind of mode, but never enters it.
            is_default = (
                stack and isinstance(stack[0], DeviceContext) and hasattr(stack[0], "old_device")
            )
            stack.insert(1 if is_default else 0, mode)
        else:
            stack.remove(mode)
        for entry in stack:
            _C._push_on_torch_function_stack(entry)
    return was_there


@contextlib.contextmanager
def mode_set(mode: TorchFunctionMode, wanted: bool) -> Iterator[None]:
    was_there = set_mode(mode, wanted)
    try:
        yield
    finally:
        set_mode(mode, was_there)


def not_compiled(function: _F) -> _F:
    """Keep Dynamo from compiling a function as a frame of its own. It may still inline it."""
    assert isinstance(function, FunctionType)
    if hasattr(_eval_frame, "set_code_exec_strategy"):
        action = _eval_frame._FrameAction
        strategy = _eval_frame._FrameExecStrategy(action.SKIP, action.DEFAULT)
        _eval_frame.set_code_exec_strategy(function.__code__, strategy)
    else:
        _eval_frame.skip_code(function.__code__)
    return function


_frame_callback = getattr(_eval_frame, "get_eval_frame_callback", lambda: None)


@not_compiled
def is_tracing() -> bool:
    """Whether a compiler is watching. What it saw of us would end up in the user's graph."""
    if torch.compiler.is_dynamo_compiling():
        return True
    return bool(_frame_callback()) or _C._is_tracing() or torch.compiler.is_compiling()


def script_as(stand_in: Callable[..., Any], builtin: Callable[..., Any]) -> None:
    """Have TorchScript compile a call of the stand-in as one of the built-in function."""
    table: Any = sys.modules.get("torch.jit._builtins")
    if table is not None and (name := table._find_builtin(builtin)):
        table._register_builtin(stand_in, name)


def is_compiled(module: torch.nn.Module) -> bool:
    return module._compiled_call_impl is not None or "_torchdynamo_orig_callable" in vars(module)
