"""All use of PyTorch's private API.

Any version may lack any of it. So what is used outside a guard is looked up through `_needed`, and
no hook is put in place unless all of that was found.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import sys
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType, SimpleNamespace
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _python_dispatch

from tensorprobe._patches import Patches

_F = TypeVar("_F", bound=Callable[..., Any])
_C: Any = torch._C
_missing: list[str] = []


class _Absent(contextlib.nullcontext[None]):
    """Stands in for a class, a guard or a predicate that is missing."""

    def __init__(self, *_args: object) -> None:
        super().__init__()

    def __bool__(self) -> bool:
        return False


def _needed(path: str, stand_in: object = _Absent) -> Any:
    try:
        return functools.reduce(getattr, path.split("."), torch)
    except AttributeError:
        _missing.append(f"torch.{path}")
        return stand_in


def obstacle() -> str:
    """Why no hook may be put into this PyTorch, if there is a reason."""
    names = ", ".join(_missing)
    return names and f"PyTorch {torch.__version__} lacks {names}, which tensorprobe needs"


# An autograd node. PyTorch's own class for it is abstract, and lacks what is used here.
Node = Any

torch_function_disabled = _needed("_C.DisableTorchFunction")
any_autocast_enabled: Callable[[], bool] = _needed("_C._is_any_autocast_enabled")
next_node_number: Callable[[], int] = _needed("_C._autograd._get_sequence_nr")
backward_pass_id: Callable[[], int] = _needed("_C._current_graph_task_id", lambda: NO_BACKWARD_PASS)
NO_BACKWARD_PASS = -1
# Even while Tensor's is replaced.
data_ptr: Callable[[Tensor], int] = _needed("_C.TensorBase.data_ptr")
current_cuda_stream: Any = getattr(_C, "_cuda_getCurrentRawStream", None)  # In builds for GPUs.

# The attributes that the C++ reads at each call: of tensors, nodes and modules.
NAMES = {
    "version": "_version",
    "base": "_base",
    "node_number": "_sequence_nr",
    "parameters": "_parameters",
    "buffers": "_buffers",
    "modules": "_modules",
}
_needed("Tensor._version")

# Where `backward` and `grad` enter the engine.
ENGINE_ENTRY = (torch.autograd, "_engine_run_backward")
_needed("autograd._engine_run_backward")
OPERATOR_TYPES = (_needed("_ops.OpOverload"), _needed("_ops.OpOverloadPacket"))
BUILTIN_OPERATORS = _needed("_C._VariableFunctions")
RECURRENT_OPERATORS = _needed("_VF")
LEAF_NODE_TYPE = _needed("_C._functions.AccumulateGrad")
DispatchMode = _python_dispatch.TorchDispatchMode  # This one is documented.
dispatch_mode_count: Callable[[], int] = _needed("_C._len_torch_dispatch_stack")
push_dispatch_mode: Callable[[DispatchMode], None] = _needed("utils._python_dispatch._push_mode")
pop_dispatch_mode: Callable[[], object] = _needed("utils._python_dispatch._pop_mode")


def loader_fetch() -> tuple[type, str]:
    """The method that hands out each batch of any DataLoader."""
    return torch.utils.data.dataloader._BaseDataLoaderIter, "__next__"


class own_operations:
    """Operations in this block build no graph, and no autocast, transform or mode acts on them.

    Selective checkpointing's mode, for one, would count them.
    """

    def __enter__(self) -> None:
        self._grad_was_enabled = torch.is_grad_enabled()
        _C._set_grad_enabled(False)
        self._guards = []
        if dispatch_mode_count():
            self._guards.append(_python_dispatch._disable_current_modes())
        if is_in_transform():
            self._guards.append(_C._DisableFuncTorch())
        if any_autocast_enabled():
            self._guards.append(_C._DisableAutocast())
        for guard in self._guards:
            guard.__enter__()

    def __exit__(self, *_error: object) -> None:
        while self._guards:
            self._guards.pop().__exit__(None, None, None)
        _C._set_grad_enabled(self._grad_was_enabled)


# Autograd


def node_number(node: Node) -> int:
    """Rises with each node that a thread creates. The engine runs higher numbers first."""
    number: int = node._sequence_nr()
    return number


def creates_graph(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """From the arguments of ENGINE_ENTRY."""
    return bool(args[3] if len(args) > 3 else kwargs.get("create_graph"))


after_backward_pass: Callable[[Callable[[], object]], None] = _needed(
    "autograd.Variable._execution_engine.queue_callback"
)


def function_of(node: Node) -> Any:
    """The autograd.Function that a custom node belongs to."""
    return node._forward_cls


# Modules and tensors


_module_call = _needed("nn.Module._wrapped_call_impl", lambda: None)
# What `Module.__call__` does by itself.
call_module = FunctionType(_module_call.__code__, _module_call.__globals__, _module_call.__name__)


def _call_through_wrapper(self: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
    # This runs with the globals of torch.nn.modules.module.
    if torch.compiler.is_dynamo_compiling():
        return _tensorprobe_original(self, *args, **kwargs)  # type: ignore[name-defined]  # noqa: F821
    return _tensorprobe_wrapper(self, args, kwargs)  # type: ignore[name-defined]  # noqa: F821


def wrap_module_calls(wrapper: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]) -> None:
    """Have each module's call go to `wrapper(module, args, kwargs)`.

    The function behind `Module.__call__` gets other code. Replacing the attribute would throw away
    the interpreter's caches of every module class, which costs milliseconds at each start and stop.
    """
    _module_call.__globals__.update(_tensorprobe_original=call_module, _tensorprobe_wrapper=wrapper)
    _module_call.__code__ = not_compiled(_call_through_wrapper).__code__


def unwrap_module_calls() -> None:
    _module_call.__code__ = call_module.__code__


def own_members(module: torch.nn.Module) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The dicts that hold a module's parameters, buffers and children. A wrapper's own
    `named_parameters`, and even its attributes, may reach into what it wraps."""
    members = vars(module)
    return members["_parameters"], members["_buffers"], members["_modules"]


_HOOK_KEYS = itertools.count(-1, -1)  # PyTorch's own count upwards.


def add_parameter_hook(
    parameter: Any, hook: Callable[[Tensor], None], is_after_accumulation: bool
) -> tuple[dict[int, object], int] | None:
    """Returns the dict that holds it and its key there, or None if the parameter takes no hooks."""
    # Public registration is several times as slow, and a model has thousands of parameters.
    hooks = (
        parameter._post_accumulate_grad_hooks
        if is_after_accumulation
        else parameter._backward_hooks
    )
    if hooks is not None:
        hooks[key := next(_HOOK_KEYS)] = hook
        return hooks, key
    if torch.nn.parameter.is_lazy(parameter) or (is_after_accumulation and not parameter.is_leaf):
        return None
    kind = "register_post_accumulate_grad_hook" if is_after_accumulation else "register_hook"
    handle = getattr(Tensor, kind)(parameter, hook)
    return handle.hooks_dict_ref(), handle.id


def when_optimizer_raises(patches: Patches, callback: Callable[[FrameType], object]) -> None:
    """No hook runs then. But the step is inside a profiler's block, whose frame is passed on."""
    block = torch.autograd.profiler.record_function
    leave = block.__exit__

    @not_compiled
    def leave_and_tell(self: Any, kind: Any, error: Any, traceback: Any) -> Any:
        if kind is not None and not is_tracing():
            callback(sys._getframe(1))
        return leave(self, kind, error, traceback)

    patches.set(block, "__exit__", leave_and_tell)


def version(tensor: Tensor) -> int:
    """Rises with each change in place."""
    return 0 if tensor.is_inference() else tensor._version


def view_base(tensor: Tensor) -> Tensor | None:
    return tensor._base


def shares_storage(a: Tensor, b: Tensor) -> bool:
    return bool(_C._is_alias_of(a, b))


def plain_extent(extent: Any) -> int:
    """A symbolic extent's present value, without making the program depend on it; else 0."""
    hint = extent if isinstance(extent, int) else getattr(extent.node, "hint", None)
    return hint if isinstance(hint, int) else 0


def is_fake(tensor: Tensor) -> bool:
    is_fake_in_cpp = getattr(_C, "_is_fake_tensor", _Absent)  # The kind that has no class.
    return isinstance(tensor, torch._subclasses.FakeTensor) or bool(is_fake_in_cpp(tensor))


def has_own_values(tensor: Tensor) -> bool:
    """A subclass may keep them elsewhere."""
    if getattr(type(tensor), "__torch_dispatch__", None) is not _C._disabled_torch_dispatch_impl:
        return False
    if tensor.layout is not torch.strided:
        return True
    return bool(_C._has_storage(tensor)) and not tensor._is_zerotensor()


def stored_count(sparse: Tensor) -> int:
    return sparse._nnz()


def jagged_buffer(nested: Any) -> Tensor | None:
    return nested._values if nested.layout is torch.jagged else None


def wrapped_tensor(tensor: Any) -> tuple[str, Tensor | None, str] | None:
    """For a stand-in of PyTorch's: its name, if any, and the real tensor or why there is none."""
    functorch = _C._functorch
    if functorch.is_gradtrackingtensor(tensor):
        return "GradTrackingTensor", functorch.get_unwrapped(tensor), ""
    if functorch.is_batchedtensor(tensor):
        return "BatchedTensor", None, "inside vmap"
    if functorch.is_functorch_wrapped_tensor(tensor):
        return "", None, "inside a torch.func transform"
    if type(tensor).__name__ == "AsyncCollectiveTensor":
        return "", tensor.elem if tensor.completed else None, "its collective is under way"
    return None


def dense_of(tensor: Any) -> Tensor | None:
    """The tensor that has this one's memory, even while a collective is filling it."""
    if type(tensor).__name__ == "AsyncCollectiveTensor":
        return dense_of(tensor.elem)
    is_dense = not torch.nn.parameter.is_lazy(tensor) and has_own_values(tensor)
    return tensor if is_dense else None


def local_part(distributed: Any) -> Tensor:
    local: Tensor = distributed._local_tensor
    return local


def split_of(placement: Any) -> tuple[int, int] | None:
    """The axis that it divides, and into how many pieces first. None for a kind that is unknown."""
    kind = type(placement).__name__
    if kind == "_StridedShard":
        return placement.dim, int(placement.split_factor)
    return (placement.dim, 1) if kind == "Shard" else None


def before_swap_of_tensors(patches: Patches, release: Callable[[], None]) -> None:
    """`swap_tensors` refuses a tensor that has a weak reference, so ours must go first."""

    def references_to(tensor: object) -> list[Any]:
        release()
        return weakref.getweakrefs(tensor)

    patches.set(
        torch.utils, "weakref", SimpleNamespace(**vars(weakref) | {"getweakrefs": references_to})
    )


# Modes and the dispatcher


_dispatch_modes = _needed("utils._python_dispatch._get_current_dispatch_mode_stack", list)


def has_dispatch_mode(kind: type) -> bool:
    return any(isinstance(mode, kind) for mode in _dispatch_modes())


def written_arguments(operator: Any, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    """Those that an ATen operator's schema marks as changed."""
    written: list[Any] = []
    for index, formal in enumerate(operator._schema.arguments):
        if formal.alias_info is not None and formal.alias_info.is_write:
            value = args[index] if index < len(args) else kwargs.get(formal.name)
            written += value if isinstance(value, list | tuple) else [value]
    return [tensor for tensor in written if isinstance(tensor, Tensor)]


def changed_arguments(operator: Any, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    """The same, and batch norm's running statistics, which its schemas leave unmarked."""
    written = written_arguments(operator, args, kwargs)
    name = operator.overloadpacket.__name__
    if name.endswith("batch_norm"):
        given = named_arguments(operator, args, kwargs)
        statistics = [given.get(key) for key in ("running_mean", "running_var")]
        written += [one for one in statistics if one is not None and given.get("training")]
    return written


def named_arguments(operator: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Each argument of an ATen operator's schema, with its default if it is not given."""
    return {
        formal.name: args[at] if at < len(args) else kwargs.get(formal.name, formal.default_value)
        for at, formal in enumerate(operator._schema.arguments)
    }


def dispatcher_operators() -> set[tuple[str, str]]:
    """The namespace and the name of each."""
    names = (name.partition(".")[0].partition("::") for name in _C._dispatch_get_all_op_names())
    return {(space, name) for space, _, name in names}


def intercept(
    namespace: str,
    names: list[str],
    callback: Callable[[str, Callable[[], Any], dict[str, Any]], Any],
) -> Callable[[], None]:
    """Have each call of these operators, from C++ too, go to `callback(name, run, arguments)`,
    until the result is called. Whatever is missing raises here, and not in the program's call.

    BackendSelect is the one key that no mode of operation skips, and that they leave unused.
    """
    library = torch.library.Library(namespace, "IMPL")
    end: Callable[[], None] = library._destroy
    below = _C._dispatch_keyset_full_after(_C.DispatchKey.BackendSelect)

    def kernel(name: str, formals: list[str], redispatch: Any, keys: Any, *args: Any) -> Any:
        run = functools.partial(redispatch, keys & below, *args)
        return callback(name, run, dict(zip(formals, args, strict=False)))

    for name in names:
        if packet := getattr(getattr(torch.ops, namespace), name, None):
            formals = [formal.name for formal in packet.default._schema.arguments]
            handler = functools.partial(kernel, name, formals, packet.default.redispatch)
            library.impl(name, handler, "BackendSelect", with_keyset=True)
    return end


_mode_count = _needed("_C._len_torch_function_stack")
_mode_at = _needed("_C._get_function_stack_at")
_push_mode = _needed("_C._push_on_torch_function_stack")
_pop_mode = _needed("_C._pop_torch_function_stack")


def mode_stack() -> list[TorchFunctionMode]:
    """This thread's modes, outermost first."""
    return [_mode_at(at) for at in range(_mode_count())]


def set_mode(mode: TorchFunctionMode, wanted: bool) -> bool:
    """Put the mode on this thread's stack or take it off, and say whether it was there.

    It goes beneath the user's modes, whose `with` blocks may end before recording does, but above
    the default device's, which insists on the bottom.
    """
    stack = mode_stack()
    was_there = mode in stack
    if was_there != wanted:
        for _ in stack:
            _pop_mode()
        if wanted:
            # `with torch.device(...)` makes the same kind of mode, but never enters it.
            is_device = stack and type(stack[0]).__name__ == "DeviceContext"
            is_default = is_device and hasattr(stack[0], "old_device")
            stack.insert(1 if is_default else 0, mode)
        else:
            stack.remove(mode)
        for entry in stack:
            _push_mode(entry)
    return was_there


@contextlib.contextmanager
def mode_set(mode: TorchFunctionMode, wanted: bool) -> Iterator[None]:
    was_there = set_mode(mode, wanted)
    try:
        yield
    finally:
        set_mode(mode, was_there)


# Process groups

_C10D = "torch.distributed.distributed_c10d"


def group_of(boxed: Any) -> Any:
    return dist.ProcessGroup.unbox(boxed)


def ranks_of(group: Any) -> list[int]:
    """The global rank of each member. A group made by hand knows only its own numbering."""
    known = dist.distributed_c10d._world.pg_group_ranks.get(group)
    return list(known or range(group.size()))


def store_under(prefix: str) -> Any:
    """A part of the default group's key-value store."""
    return _C._distributed_c10d.PrefixStore(prefix, dist.distributed_c10d._get_default_store())


def reduction_of(boxed: Any) -> str | None:
    """Older versions do not tell, so there it is sought in the call. None if it is not found."""
    if hasattr(boxed, "op"):
        return str(dist.ReduceOp.RedOpType(boxed.op()).name).lower()
    frame = _launcher()
    if frame is None or _is_of(frame, "torch.autograd.graph"):
        return "sum"  # DDP's, from inside the engine.
    if _is_of(frame, "torch._ops"):
        return next((one for one in frame.f_locals["args"] if isinstance(one, str)), None)
    for value in frame.f_locals.values():
        if _is_of(frame, _C10D) and type(value).__name__.endswith("Options"):
            return str(value.reduceOp.op.name).lower()
    return None


def work_of(result: Any) -> Any:
    """The handle among a c10d operator's results. None if the operator has done the waiting."""
    boxed = result[-1] if isinstance(result, tuple) else result
    return None if boxed is None else dist.Work.unbox(boxed)


def _launcher() -> FrameType | None:
    """The frame that has called the intercepted operator, or the C++ that did."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals.get("__name__", "").startswith("tensorprobe."):
        frame = frame.f_back
    return frame


def _is_of(frame: FrameType | None, *modules: str) -> bool:
    return frame is not None and frame.f_globals.get("__name__") in modules


def is_launched_from_python() -> bool:
    """Whether a function of torch.distributed, or a functional collective, has called the
    intercepted operator. Python then does the waiting."""
    return _is_of(_launcher(), _C10D, "torch._ops")


def launching_functions() -> list[str]:
    """Those of torch.distributed that the intercepted operator was called through."""
    names, frame = [], _launcher()
    while frame is not None and _is_of(frame, _C10D):
        names.append(frame.f_code.co_name)
        frame = frame.f_back
    return names


# Compilers


_eval_frame = _needed("_C._dynamo.eval_frame")
_skip_code = getattr(_eval_frame, "skip_code", None)  # Later versions have strategies.
if _skip_code is None:
    _action = _needed("_C._dynamo.eval_frame._FrameAction.SKIP")
    _below = _needed("_C._dynamo.eval_frame._FrameAction.DEFAULT")
    _strategy = _needed("_C._dynamo.eval_frame._FrameExecStrategy")
    _set_strategy = _needed("_C._dynamo.eval_frame.set_code_exec_strategy")


def not_compiled(function: _F) -> _F:
    """Keep Dynamo from compiling a function as a frame of its own. It may still inline it."""
    assert isinstance(function, FunctionType)
    if _skip_code is not None:
        _skip_code(function.__code__)
    elif not _missing:
        _set_strategy(function.__code__, _strategy(_action, _below))
    return function


is_in_transform: Callable[[], bool] = _needed("_C._are_functorch_transforms_active")
is_jit_tracing: Callable[[], bool] = _needed("_C._is_tracing")
frame_callback = _needed("_C._dynamo.eval_frame.get_eval_frame_callback")
_set_frame_callback = _needed("_C._dynamo.eval_frame.set_eval_frame")


@not_compiled
def _swapped_frame_callback() -> object:
    callback = _set_frame_callback(None)
    _set_frame_callback(callback)
    return callback


# PyTorch 2.6's getter returns a reference that it does not own, so each call brings the callback,
# or None, nearer to being freed. `set_stance` calls it too. That of 2.13 is known to be sound.
if torch.__version__ < "2.13" and not _missing:
    frame_callback = _eval_frame.get_eval_frame_callback = _swapped_frame_callback


@not_compiled
def is_tracing() -> bool:
    """Whether a compiler is watching. What it saw of us would end up in the user's graph."""
    if torch.compiler.is_dynamo_compiling():
        return True
    return bool(frame_callback()) or is_jit_tracing() or torch.compiler.is_compiling()


def before_each_compilation(callback: Callable[[], None]) -> None:
    """Dynamo lists PyTorch's functions once, so it is made to do that now, before any patch."""
    # Dynamo does not support every Python.
    with contextlib.suppress(RuntimeError, AttributeError):
        torch.compile(lambda: None, backend="eager")
        callbacks = sys.modules["torch._dynamo"].callback_handler
        callbacks.register_start_callback(lambda *_: callback())


def is_compiled(module: torch.nn.Module) -> bool:
    in_place = vars(module).get("_compiled_call_impl")
    return in_place is not None or "_orig_mod" in own_members(module)[2]


def script_as(stand_in: Callable[..., Any], builtin: Callable[..., Any]) -> None:
    """Have TorchScript compile a call of the stand-in as one of the built-in function."""
    table: Any = sys.modules.get("torch.jit._builtins")
    with contextlib.suppress(AttributeError):  # TorchScript is being removed.
        if name := table._find_builtin(builtin):
            table._register_builtin(stand_in, name)


def like(owner: Any, name: str, stand_in: Callable[..., Any]) -> Callable[..., Any]:
    """Have a wrapper pass for the attribute that it replaces, with pickle and TorchScript too."""
    original = getattr(owner, name)
    script_as(stand_in, original)
    functools.update_wrapper(stand_in, original)
    is_method = isinstance(owner, type)
    stand_in.__module__ = owner.__module__ if is_method else owner.__name__
    stand_in.__qualname__ = f"{owner.__qualname__}.{name}" if is_method else name
    vars(stand_in).setdefault("__prepare_scriptable__", lambda: original)
    return stand_in


@functools.cache
def _wrapper_code(dynamo: Any) -> CodeType | None:
    """That of the wrapper that `torch.compile` returns, whose name varies."""
    with contextlib.suppress(AttributeError):
        for code in dynamo._TorchDynamoContext.__call__.__code__.co_consts:
            if isinstance(code, CodeType) and {
                *("fn", "args", "kwargs", "_callback_from_stance", "_maybe_set_eval_frame")
            } <= {*code.co_freevars, *code.co_varnames, *code.co_names}:
                return code
    return None


def around_compiled_calls(
    patches: Patches, enter: Callable[[FrameType], None], leave: Callable[[FrameType], None]
) -> bool:
    """Have these called from the wrapper that `torch.compile` returns, while Dynamo is off.

    That wrapper was made before recording began, so it is caught through the functions that it
    calls. `leave` may come without `enter`. False if Dynamo has not been imported, or works in
    another way.
    """
    dynamo: Any = sys.modules.get("torch._dynamo.eval_frame")
    if not hasattr(dynamo, "_TorchDynamoContext") or (wrapper := _wrapper_code(dynamo)) is None:
        return False
    choose, switch = dynamo._callback_from_stance, dynamo._maybe_set_eval_frame
    entering: set[FrameType] = set()

    @not_compiled
    def choose_and_enter(callback: object) -> object:
        frame = sys._getframe(1)
        if frame.f_code is wrapper:
            entering.add(frame)
            if not is_tracing():
                enter(frame)
        return choose(callback)

    @not_compiled
    def leave_and_switch(callback: object) -> object:
        frame = sys._getframe(1)
        if frame in entering:
            entering.remove(frame)
        elif frame.f_code is wrapper:
            _set_frame_callback(None)  # PyTorch 2.6 has not done so yet.
            leave(frame)
        return switch(callback)

    patches.set(dynamo, "_callback_from_stance", choose_and_enter)
    patches.set(dynamo, "_maybe_set_eval_frame", leave_and_switch)
    return True


def hides_compiled_calls() -> bool:
    """Whether Dynamo may have compiled code that `around_compiled_calls` cannot catch."""
    dynamo = sys.modules.get("torch._dynamo.eval_frame")
    count = getattr(sys.modules.get("torch._dynamo.convert_frame"), "FRAME_COUNTER", None)
    return dynamo is not None and count != 0 and _wrapper_code(dynamo) is None


def compiled_call(frame: FrameType) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The function and the arguments of that wrapper's frame."""
    names = frame.f_locals
    return names["fn"], names["args"], names["kwargs"]


def compiled_error(frame: FrameType) -> str:
    """The name of the exception that is leaving it, if one is."""
    kind, _, trace = sys.exc_info()
    return kind.__name__ if kind and trace and trace.tb_frame is frame else ""


def take_compiled_result(frame: FrameType, take: Callable[[object], None]) -> bool:
    """Older wrappers give it no name, so it is taken as they return, as a profiler would.

    False if another profiler has that place.
    """

    @not_compiled
    def on_event(where: FrameType, event: str, value: object) -> None:
        if where is frame and event == "return":
            sys.setprofile(None)
            take(value)

    if "result" in frame.f_code.co_varnames:
        take(frame.f_locals.get("result"))
    elif sys.getprofile() is None:
        sys.setprofile(on_event)
    else:
        return False
    return True


# Dynamo is slow to import, so these do that when they are called.


def backend_function(backend: Any) -> Callable[..., Any]:
    """The function behind a name that `torch.compile` takes. Raises ValueError."""
    from torch._dynamo import exc, lookup_backend

    try:
        function: Callable[..., Any] = lookup_backend(backend)
    except exc.InvalidBackend:
        known = ", ".join(["aot_eager", *torch.compiler.list_backends()])
        raise ValueError(f"torch.compile has no backend {backend!r}; try {known}") from None
    return function


@contextlib.contextmanager
def comparable_compilation(is_cached: bool) -> Iterator[None]:
    """Inductor draws eager's random numbers, and Dynamo does not tire of compiling again."""
    from torch._dynamo import config as dynamo
    from torch._functorch import config as functorch
    from torch._inductor import config as inductor

    limit = "recompile_limit" if hasattr(dynamo, "recompile_limit") else "cache_size_limit"
    limits = (limit, f"accumulated_{limit}")
    with (
        dynamo.patch({name: max(getattr(dynamo, name), 1024) for name in limits}),
        inductor.patch(fallback_random=True),
        functorch.patch({} if is_cached else {"enable_autograd_cache": False}),
    ):
        yield


@contextlib.contextmanager
def traced_graphs(take: Callable[[str, str], None]) -> Iterator[None]:
    """`take` gets the kind and the code of each graph that AOTAutograd makes."""

    class Listener(logging.Handler):
        def emit(self, record: Any) -> None:
            for name in getattr(record, "metadata", ()):
                if name.startswith("aot_") and name.endswith("_graph") and record.payload:
                    take(name.removeprefix("aot_").removesuffix("_graph"), record.payload)

    log, listener = torch._logging._internal.trace_log, Listener()
    log.addHandler(listener)
    try:
        yield
    finally:
        log.removeHandler(listener)


def uncompiled(module: torch.nn.Module) -> torch.nn.Module:
    """The module inside what `torch.compile` returns for one."""
    return dict(module.named_children()).get("_orig_mod", module)


# Megatron and DeepSpeed


def range_finder(optimizer: Any) -> Callable[[Any], Any] | None:
    """For Megatron's distributed optimizer: what gives this rank's ranges of a parameter."""
    return getattr(optimizer, "_get_model_param_range_map", None)


def zero3_optimizer(parameter: Any) -> Any:
    """None unless ZeRO 3 has partitioned the parameter."""
    return getattr(parameter, "_z3_optimizer", None)


def zero_fragment(parameter: Any) -> tuple[Any, Any] | None:
    """Under ZeRO 1 or 2: the map of this rank's fragment, which may be None, and the group."""
    has_one = hasattr(parameter, "_hp_mapping")
    return (parameter._hp_mapping, parameter._dp_group) if has_one else None


def place_in_group(parameter: Any) -> int:
    return int(parameter._index_in_param_group)
