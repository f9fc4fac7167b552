"""What a snapshot of a set-up needs from PyTorch."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import inspect
import random
import sys
import weakref
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from tensorprobe._core import SnapshotTaker
from tensorprobe._patches import Patches
from tensorprobe.pytorch import _host, _internals, _seeding
from tensorprobe.pytorch._host import place_in_job
from tensorprobe.pytorch._random_calls import RandomCallCount

__all__ = [
    "RandomCallCount",
    "checked_models",
    "generator_states",
    "place_in_job",
    "switches",
    "take_inputs",
    "take_weights",
    "watch",
]

# Under torch. One that this version or this machine lacks is left out.
_SWITCHES = {
    "cudnn_enabled": "backends.cudnn.enabled",
    "cudnn_deterministic": "backends.cudnn.deterministic",
    "cudnn_benchmark": "backends.cudnn.benchmark",
    "cuda_fp16_reduction": "backends.cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda_bf16_reduction": "backends.cuda.matmul.allow_bf16_reduced_precision_reduction",
    "cuda_fp16_accumulation": "backends.cuda.matmul.allow_fp16_accumulation",
    "flash_attention": "backends.cuda.flash_sdp_enabled",
    "efficient_attention": "backends.cuda.mem_efficient_sdp_enabled",
    "cudnn_attention": "backends.cuda.cudnn_sdp_enabled",
    "math_attention": "backends.cuda.math_sdp_enabled",
    "attention_fast_path": "backends.mha.get_fastpath_enabled",
    "mkldnn_enabled": "backends.mkldnn.enabled",
    "mkldnn_deterministic": "backends.mkldnn.deterministic",
    "mkldnn_fp32_matmul": "backends.mkldnn.matmul.fp32_precision",
    "mkldnn_fp32_convolution": "backends.mkldnn.conv.fp32_precision",
    "npu_hf32_matmul": "npu.matmul.allow_hf32",
    "npu_hf32_convolution": "npu.conv.allow_hf32",
    "cpu_capability": "backends.cpu.get_cpu_capability",
    "cuda_version": "version.cuda",
    "threads": "get_num_threads",
    "grad_enabled": "is_grad_enabled",
}
_DEEPEST_INPUT = 8
_MOST_INPUTS = 10_000
_SCALARS = (
    int,
    float,
    complex,
    str,
    bytes,
    type(None),
    enum.Enum,
    slice,
    torch.dtype,
    torch.device,
)

_Around = Callable[
    [nn.Module, tuple[Any, ...], dict[str, Any]], contextlib.AbstractContextManager[None]
]


def checked_models(model: object) -> list[nn.Module]:
    models: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
    if not models or not all(isinstance(one, nn.Module) for one in models):
        raise TypeError(f"model must be a torch.nn.Module or a list of them, not {type(model)}")
    return models


def watch(model: nn.Module, around: _Around) -> Callable[[], None]:
    """Run the model's calls inside `around(module, args, kwargs)`, until the result is called.

    A hook would be copied and pickled with the model, compiled with it, and would turn off
    attention's fast path.
    """
    patches = Patches()
    original = nn.Module.__call__
    watched = [weakref.ref(model)]

    @_internals.not_compiled
    def call(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if _internals.is_tracing() or not watched or not _stands_for(self, watched[0]()):
            return original(self, *args, **kwargs)
        with around(self, args, kwargs):
            return original(self, *args, **kwargs)

    def stop() -> None:
        watched.clear()
        patches.restore()

    patches.set(nn.Module, "__call__", call)
    return stop


def _stands_for(module: nn.Module, model: nn.Module | None) -> bool:
    """Inside what `torch.compile` makes of a model or of its wrapper, nothing can be seen."""
    if module is model:
        return True
    return _internals.is_compiled(module) and any(
        model is child or model is getattr(child, "module", None) for child in module.children()
    )


def switches(model: nn.Module) -> dict[str, object]:
    found = _host.numerical_settings() | _seeding.options
    for name, path in _SWITCHES.items():
        with contextlib.suppress(AttributeError, RuntimeError):
            value: Any = functools.reduce(getattr, path.split("."), torch)
            found[name] = value() if callable(value) else value
    device = next((weight.device for weight in model.parameters()), torch.device("cpu"))
    name_of = getattr(getattr(torch, device.type, None), "get_device_name", None)
    found["device"] = name_of(device) if name_of else device.type
    autocasts = device.type != "meta" and torch.is_autocast_enabled(device.type)
    found["autocast"] = autocasts and str(torch.get_autocast_dtype(device.type))
    found["flush_denormal"] = sys.float_info.min / 2 == 0
    found["compiled"] = any(map(_internals.is_compiled, model.modules()))
    found["frozen_weights"] = sum(not weight.requires_grad for weight in model.parameters())
    found["training"] = model.training
    found["modules_in_eval"] = (
        sum(not module.training for module in model.modules()) * model.training
    )
    return found


def generator_states() -> dict[str, object]:
    states: dict[str, object] = {"torch seed": torch.initial_seed()}
    with _internals.torch_function_disabled():
        states["torch"] = _checksum(torch.get_rng_state().tolist())
        if (device := _seeding.initialised_accelerator()) is not None:
            states["torch device"] = _checksum(device.get_rng_state().tolist())
    # A Mersenne Twister makes its 624 words at the first draw.
    words = random.getstate()[1]
    states["random"] = _checksum(words, is_unused=words[-1] == 624)
    if numpy_random := _seeding.numpy_random():
        state = numpy_random.get_state(legacy=False)["state"]
        if "key" in state and "pos" in state:
            # NumPy's is a word earlier, with a fixed first word, if it was never seeded.
            is_unused = state["pos"] == 624 or (state["pos"], state["key"][0]) == (623, 2**31)
            states["np.random"] = _checksum([*state["key"].tolist(), state["pos"]], is_unused)
        else:
            states["np.random"] = _checksum(state)
    return states


def _checksum(state: object, is_unused: bool = False) -> str:
    return f"state {zlib.crc32(repr(state).encode()):08x}" + " (unused)" * bool(is_unused)


def take_weights(taker: SnapshotTaker, models: list[nn.Module]) -> None:
    for item, named in (("weights", "named_parameters"), ("buffers", "named_buffers")):
        taker.begin_step(item)
        for index, model in enumerate(models):
            for name, tensor in getattr(model, named)():
                _take_tensor(taker, item, f"model{index}.{name}" if index else name, tensor)


def take_inputs(taker: SnapshotTaker, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
    taker.begin_step("batches")
    roots = [(f"args.{at}", value) for at, value in enumerate(args)]
    roots += [(f"kwargs.{key}", value) for key, value in kwargs.items()]
    leaves = (leaf for name, value in roots for leaf in _leaves(name, value, ()))
    for count, (name, leaf) in enumerate(leaves):
        if count == _MOST_INPUTS:
            raise ValueError(f"there are more than {_MOST_INPUTS} of them")
        if isinstance(leaf, str):
            taker.add_text("batches", name, leaf)
        else:
            _take_tensor(taker, "batches", name, leaf)


def _take_tensor(taker: SnapshotTaker, item: str, name: str, tensor: object) -> None:
    try:
        if _is_freed(tensor):
            raise ValueError("its memory has been freed")
        values = _host.on_host(tensor)
        taker.add_tensor(item, name, _host.view_of(values))
    except (ValueError, TypeError, RuntimeError) as error:
        taker.add_unread(item, name, str(error))


def _is_freed(tensor: object) -> bool:
    """Sharding and offloading shrink a storage to nothing, and leave its tensors' shapes."""
    if not isinstance(tensor, Tensor) or torch.nn.parameter.is_lazy(tensor):
        return False
    with _internals.torch_function_disabled():
        is_dense = tensor.layout is torch.strided and _internals.has_own_values(tensor)
        return is_dense and tensor.numel() > 0 and tensor.untyped_storage().nbytes() == 0


def _leaves(name: str, value: Any, outer: tuple[int, ...]) -> Iterator[tuple[str, object]]:
    """Each is a tensor, text, or what could not be looked into."""
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(value, numpy.ndarray | numpy.generic):
        is_numeric = value.ndim > 0 and value.dtype.kind in "biufc" and value.dtype.isnative
        with _internals.torch_function_disabled():
            value = torch.from_numpy(value.copy()) if is_numeric else value.tolist()
    if isinstance(value, Tensor) or len(outer) > _DEEPEST_INPUT:
        yield name, value
    elif isinstance(value, _SCALARS) or _is_flat_list(value):
        yield name, value if isinstance(value, str) else repr(value)
    elif isinstance(value, set | frozenset) and _is_flat_list(list(value)):
        yield name, str(sorted(map(repr, value)))
    elif inspect.isroutine(value) or isinstance(value, type):
        yield name, f"the function {getattr(value, '__name__', '')}"
    elif id(value) in outer or callable(value):
        yield name, f"a {type(value).__name__}"
    elif (members := _members(value)) is None:
        yield name, value
    else:
        for key, member in members:
            yield from _leaves(f"{name}.{key}", member, (*outer, id(value)))


def _is_flat_list(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(one, _SCALARS) for one in value)


def _members(value: Any) -> list[tuple[object, object]] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return list(vars(value).items()) if hasattr(value, "__dict__") else None
