"""All that the C++ side of the capture needs of PyTorch. See bindings/capture/framework.h."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from tensorprobe._capture.base import own_paths
from tensorprobe._capture.values import host_is_device
from tensorprobe.pytorch import _host, _internals, _naming, _tensors, _values, _windows
from tensorprobe.pytorch._device_batches import DeviceBatches


def make_bridge(device_queue: DeviceBatches) -> SimpleNamespace:
    return SimpleNamespace(
        name="pytorch",
        own_paths=own_paths(__file__),
        tensor_name="torch.Tensor",
        counts_writes=True,
        tensor_type=torch.Tensor,
        parameter_type=torch.nn.Parameter,
        private_names=_internals.NAMES,
        data_ptr=_internals.data_ptr,
        strided=torch.strided,
        leaf_node_type=_internals.LEAF_NODE_TYPE,
        custom_node_type=BackwardCFunction,
        torch_function_disabled=_internals.torch_function_disabled,
        frame_callback=_internals.frame_callback,
        is_jit_tracing=_internals.is_jit_tracing,
        is_compiling=torch.compiler.is_compiling,
        dispatch_mode_count=_internals.dispatch_mode_count,
        call_module=_internals.call_module,
        add_parameter_hook=_add_parameter_hook,
        is_grad_enabled=torch.is_grad_enabled,
        any_autocast_enabled=_internals.any_autocast_enabled,
        autocast_text=_autocast_text,
        next_node_number=_internals.next_node_number,
        backward_pass_id=_internals.backward_pass_id,
        after_backward_pass=_internals.after_backward_pass,
        resolve_operator=_naming.operator_of,
        syntax_opcodes=_naming.SYNTAX_OPCODES,
        describe=_values.describe,
        unwrap=_tensors.unwrap,
        dense_of=_internals.dense_of,
        window_of=_windows.window_of,
        shaped=_windows.shaped,
        added=_windows.added,
        device_queue=device_queue,
        host_is_device=host_is_device(),
    )


def _add_parameter_hook(
    parameter: Any, hook: Callable[[Any], None], is_after_accumulation: bool
) -> Callable[[], object] | None:
    place = _internals.add_parameter_hook(parameter, hook, is_after_accumulation)
    return None if place is None else partial(place[0].pop, place[1], None)


def _autocast_text() -> str:
    accelerator = _host.accelerator_type()
    return ",".join(
        f"{device}:{str(torch.get_autocast_dtype(device)).removeprefix('torch.')}"
        for device in (("cpu", accelerator) if accelerator else ("cpu",))
        if torch.is_autocast_enabled(device)
    )
