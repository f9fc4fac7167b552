"""PyTorch, as the shared parts of the capture see it."""

from __future__ import annotations

from torch import Tensor, nn

from tensorprobe._capture import session
from tensorprobe.pytorch import _internals

PYTORCH = session.Framework(
    tensor_type=Tensor,
    module_type=nn.Module,
    module_name="torch.nn.Module",
    descendants=lambda module: module.modules(),
    may_be_model=lambda value: isinstance(value, nn.Module),
    hidden=_internals.torch_function_disabled,
    is_tracing=_internals.is_tracing,
    not_compiled=_internals.not_compiled,
    has_gradient=lambda tensor: tensor.requires_grad,
    on_gradient=lambda tensor, hook: tensor.register_hook(hook).remove,
)
