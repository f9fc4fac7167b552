"""What a snapshot of a set-up needs from PyTorch."""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from tensorprobe._patches import Patches
from tensorprobe._snapshots import Around, Tensors, View, checksum
from tensorprobe.pytorch import _host, _internals, _seeding
from tensorprobe.pytorch._host import place_in_job
from tensorprobe.pytorch._random_calls import random_functions

__all__ = [
    "TENSORS",
    "checked_models",
    "generator_states",
    "place_in_job",
    "random_functions",
    "switches",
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


def checked_models(model: object) -> list[nn.Module]:
    models: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
    if not models or not all(isinstance(one, nn.Module) for one in models):
        raise TypeError(f"model must be a torch.nn.Module or a list of them, not {type(model)}")
    return models


def watch(model: nn.Module, around: Around) -> Callable[[], None]:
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
        states["torch"] = checksum(torch.get_rng_state().tolist())
        if (device := _seeding.initialised_accelerator()) is not None:
            states["torch device"] = checksum(device.get_rng_state().tolist())
    return states


def _named(model: nn.Module, item: str) -> Iterable[tuple[str, object]]:
    return model.named_parameters() if item == "weights" else model.named_buffers()


def _on_host(tensor: Tensor) -> tuple[object, View]:
    if _is_freed(tensor):
        raise ValueError("its memory has been freed")
    values = _host.on_host(tensor)
    return values, _host.view_of(values)


def _is_freed(tensor: Tensor) -> bool:
    """Sharding and offloading shrink a storage to nothing, and leave its tensors' shapes."""
    if torch.nn.parameter.is_lazy(tensor):
        return False
    with _internals.torch_function_disabled():
        is_dense = tensor.layout is torch.strided and _internals.has_own_values(tensor)
        return is_dense and tensor.numel() > 0 and tensor.untyped_storage().nbytes() == 0


TENSORS = Tensors(Tensor, (torch.dtype, torch.device), _named, _on_host)
