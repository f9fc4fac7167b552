"""This check's use of PyTorch's private API. Dynamo is slow to import, so that waits."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn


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

    limits = ("recompile_limit", "accumulated_recompile_limit")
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


def uncompiled(module: nn.Module) -> nn.Module:
    """The module inside what `torch.compile` returns for one."""
    return dict(module.named_children()).get("_orig_mod", module)


def own_members(module: nn.Module) -> tuple[dict[str, Any], ...]:
    """The dicts that hold a module's parameters, buffers and children."""
    return module._parameters, module._buffers, module._modules
