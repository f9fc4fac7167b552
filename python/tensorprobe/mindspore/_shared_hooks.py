"""The hooks on Cells, optimizers and parameters, which the recorder and monitors share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from mindspore import nn
from mindspore.experimental import optim

from tensorprobe._capture.chain import ModuleCall, ModuleChain
from tensorprobe.mindspore import _internals
from tensorprobe.mindspore._compiler import Hook, compiler
from tensorprobe.mindspore._diversion import Diversion, Replacement, copy_of

OPTIMIZER_TYPES = (nn.Optimizer, optim.Optimizer)


class _HookedChain(ModuleChain):
    """Its hooks lead to `_call`, and are in place while anybody is on the chain."""

    def __init__(self, plain: ModuleCall, hooks: list[Hook]) -> None:
        super().__init__(plain, self._use)
        self._call, self._hooks = plain, hooks

    def _use(self, call: ModuleCall | None) -> None:
        self._call = call or self._plain
        (compiler.put if call else compiler.lift)(self._hooks)


class CellCalls(_HookedChain):
    """`call_module` is what `__call__` does by itself."""

    def __init__(self, module_type: type) -> None:
        function: Any = module_type.__call__
        self.call_module = call_module = copy_of(function)
        super().__init__(
            lambda cell, args, kwargs: call_module(cell, *args, **kwargs),
            [Diversion(function, lambda _: self._on_call)],
        )

    def _on_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._call(args[0], args[1:], kwargs)


@functools.cache
def cell_calls(module_type: type, /) -> CellCalls:
    """An optimizer is a Cell too, and comes by here after `optimizer_calls`."""
    return CellCalls(module_type)


class _OptimizerCalls(_HookedChain):
    def __init__(self) -> None:
        def call(optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
            return self._call(optimizer, args, kwargs)

        super().__init__(
            lambda cell, args, kwargs: nn.Cell.__call__(cell, *args, **kwargs),
            [Replacement(kind, "__call__", call) for kind in OPTIMIZER_TYPES],
        )


optimizer_calls = _OptimizerCalls()


class _ParameterHook:
    def __init__(self, parameter: Any, hook: Callable[[Any], None]) -> None:
        self._parameter, self._hook = parameter, hook
        self.lift: Callable[[], None] = lambda: None

    def put(self) -> None:
        self.lift = _internals.on_gradient(self._parameter, self._hook)


def on_parameter_gradient(parameter: Any, hook: Callable[[Any], None]) -> Callable[[], None]:
    """The hook is given the gradient of each backward pass. Returns what removes it."""
    hooks: list[Hook] = [_ParameterHook(parameter, hook)]
    compiler.put(hooks)
    return functools.partial(compiler.lift, hooks)
