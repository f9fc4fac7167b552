"""What a snapshot of a set-up needs from MindSpore."""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import mindspore
from mindspore import nn

from tensorprobe._capture.chain import ModuleCall
from tensorprobe._snapshots import Around, Tensors, checksum
from tensorprobe.mindspore import _host, _internals, _seeding, _tensors
from tensorprobe.mindspore._compiler import CompiledCall, compiler
from tensorprobe.mindspore._host import place_in_job
from tensorprobe.mindspore._random_calls import random_functions
from tensorprobe.mindspore._reach import reaches
from tensorprobe.mindspore._shared_hooks import cell_calls

__all__ = [
    "TENSORS",
    "checked_models",
    "generator_states",
    "place_in_job",
    "random_functions",
    "switches",
    "watch",
]

# Our names for keys of the context. Those that PyTorch has too are called the same.
_CONTEXT = {
    "jit_level": "jit_level",
    "graph_kernel": "enable_graph_kernel",
    "graph_kernel_flags": "graph_kernel_flags",
    "infer_boost": "infer_boost",
}
_ASCEND_CONTEXT = {"reduce_precision": "enable_reduce_precision"}
_GPU_CONTEXT = {
    "cuda_tf32_matmul": "matmul_allow_tf32",
    "cuda_tf32_convolution": "conv_allow_tf32",
    **{key: key for key in ("conv_fprop_algo", "conv_dgrad_algo", "conv_wgrad_algo")},
}
_PARALLEL_CONTEXT = """parallel_mode gradients_mean gradient_fp32_sync loss_repeated_mean full_batch
    enable_parallel_optimizer pipeline_stages""".split()
# MindSpore keeps them as parameters.
_BUFFERS = ("moving_mean", "moving_variance", "running_mean", "running_var", "num_batches_tracked")


class Called(NamedTuple):
    model: Any
    is_compiled: bool


def checked_models(model: object) -> list[Any]:
    models: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
    if not models or not all(isinstance(one, nn.Cell) for one in models):
        raise TypeError(f"model must be a mindspore.nn.Cell or a list of them, not {type(model)}")
    return models


def watch(model: Any, around: Around) -> Callable[[], None]:
    """Run the model's calls inside `around`, or those of compiled code that it is a part of."""
    watched = weakref.ref(model)

    def on_cell(call: ModuleCall, cell: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if cell is not watched() or _is_recomputed():
            return call(cell, args, kwargs)
        with around(Called(cell, _host.is_graph_mode() or _is_jitted(cell)), args, kwargs):
            return call(cell, args, kwargs)

    def on_compiled(call: CompiledCall) -> Callable[[Any, BaseException | None], None] | None:
        if (own := watched()) is None or call.callee is own or not reaches(call.callee, own):
            return None
        stack = contextlib.ExitStack()
        stack.enter_context(around(Called(own, True), call.args, call.kwargs))
        return lambda _result, _error: stack.close()

    def stop() -> None:
        cell_calls(nn.Cell).remove(on_cell)
        compiler.listen(on_compiled, False)

    cell_calls(nn.Cell).add(on_cell)
    compiler.listen(on_compiled, True)
    return stop


def _is_recomputed() -> bool:
    return _internals.backward_pass_id() != _internals.NO_BACKWARD_PASS


def _is_jitted(cell: Any) -> bool:
    return _internals.is_jitted(cell.construct)


def switches(called: Called) -> dict[str, object]:
    model, device = called.model, mindspore.get_context("device_target")
    found = {"framework": "mindspore", "device": device.lower(), **_seeding.options}
    found["deterministic"] = _host.numerical_settings()["deterministic"]
    of_device = {"Ascend": _ASCEND_CONTEXT, "GPU": _GPU_CONTEXT}.get(device, {})
    for name, key in (_CONTEXT | of_device).items():
        with contextlib.suppress(ValueError):  # This version lacks it.
            found[name] = mindspore.get_context(key)
    found |= _internals.device_settings(device)
    for key in _PARALLEL_CONTEXT:
        with contextlib.suppress(ValueError):
            found[key] = mindspore.get_auto_parallel_context(key)
    cells = [cell for _, cell in model.cells_and_names()]
    dtype = _internals.model_autocast_dtype(model)
    found["autocast"] = dtype is not None and str(dtype).lower()
    found["amp_level"] = _internals.amp_level(model)
    found["cell_dtypes"] = _forced_dtypes(cells)
    found["compiled"] = called.is_compiled or any(map(_is_jitted, cells))
    found["frozen_weights"] = sum(not one.requires_grad for _, one in _named(model, "weights"))
    found["training"] = model.training
    found["modules_in_eval"] = sum(not cell.training for cell in cells) * model.training
    return found


def _forced_dtypes(cells: list[Any]) -> str:
    """What `to_float` has set."""
    counts = Counter(
        key for cell in cells for key in ("bf16", "fp16", "fp32") if cell.get_flags().get(key)
    )
    return ", ".join(f"{count} in {key}" for key, count in sorted(counts.items())) or "none"


def generator_states() -> dict[str, object]:
    with _internals.own_operations():
        state = mindspore.get_rng_state().asnumpy().tolist()
    states = {"mindspore seed": mindspore.get_seed(), "mindspore": checksum(state)}
    if (dataset := sys.modules.get("mindspore.dataset")) is not None:
        states["mindspore.dataset seed"] = dataset.config.get_seed()
    return states


def _named(model: Any, item: str) -> Iterator[tuple[str, Any]]:
    for name, parameter in model.parameters_and_names():
        is_buffer = not parameter.requires_grad and name.rpartition(".")[2] in _BUFFERS
        if is_buffer == (item == "buffers"):
            yield name, parameter
    if item == "buffers":
        yield from model.named_buffers()


def _on_host(tensor: Any) -> tuple[object, Any]:
    unwrapped = _tensors.unwrap(tensor)
    if unwrapped.values is None:
        raise ValueError(f"the tensor has no values ({unwrapped.unread})")
    return unwrapped.values, _tensors.view_of(unwrapped.values)


TENSORS = Tensors(_internals.TENSOR_BASE, (_internals.DTYPE,), _named, _on_host)
