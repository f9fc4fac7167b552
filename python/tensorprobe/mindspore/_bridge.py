"""All that the C++ side of the capture needs of MindSpore. See bindings/capture/framework.h."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import mindspore

from tensorprobe._capture.base import own_paths
from tensorprobe._capture.values import host_is_device
from tensorprobe.mindspore import _compiled_nodes, _internals, _tensors
from tensorprobe.mindspore._dialect import Dialect
from tensorprobe.mindspore._shared_hooks import cell_calls, on_parameter_gradient


def make_bridge(dialect: Dialect) -> SimpleNamespace:
    parameters_key, buffers_key, modules_key = dialect.members
    return SimpleNamespace(
        name=dialect.name,
        own_paths=own_paths(__file__),
        tensor_name=_tensors.TYPE_NAME,
        counts_writes=False,
        tensor_type=_internals.TENSOR_BASE,
        parameter_type=mindspore.Tensor,
        private_names=_internals.NAMES,
        data_ptr=_internals.data_ptr,
        stride=_internals.stride,
        device=_internals.TENSOR_BASE.device.__get__,
        host_is_device=host_is_device(),
        parameters_key=parameters_key,
        buffers_key=buffers_key,
        modules_key=modules_key,
        call_module=cell_calls(dialect.module_type).call_module,
        add_parameter_hook=_add_parameter_hook,
        is_grad_enabled=_internals.is_grad_enabled,
        shows_graph=_internals.SHOWS_GRAPH,
        node_id=_internals.node_id,
        compiled_nodes=_compiled_nodes.nodes,
        aligned=_compiled_nodes.aligned,
        autocast_text=_autocast_text,
        backward_pass_id=_internals.backward_pass_id,
        after_backward_pass=_internals.after_backward_pass,
        describe=_tensors.describe,
        unwrap=_tensors.unwrap,
        added=_tensors.added,
        device_queue=_tensors.HeldTensors,
    )


def _add_parameter_hook(
    parameter: Any, hook: Callable[[Any], None], is_after_accumulation: bool
) -> Callable[[], None] | None:
    if is_after_accumulation or not _internals.has_values(parameter):
        return None
    return on_parameter_gradient(parameter, hook)


def _autocast_text() -> str:
    dtype = _internals.autocast_dtype()
    return "" if dtype is None else f"{mindspore.get_context('device_target')}:{dtype}".lower()
