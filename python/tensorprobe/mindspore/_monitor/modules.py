"""What `set_grad` and compiled code mean for the Cells that a monitor watches."""

from __future__ import annotations

from typing import Any

from mindspore import nn

from tensorprobe._capture.chain import ModuleCall
from tensorprobe._monitor.interfaces import Queue
from tensorprobe._monitor.members import Members
from tensorprobe._monitor.modules import Modules
from tensorprobe.mindspore import _internals
from tensorprobe.mindspore._compiler import CompiledCall, compiler
from tensorprobe.mindspore._reach import reaches
from tensorprobe.mindspore._shared_hooks import cell_calls


class GradMode:
    """After `set_grad`, as in TrainOneStepCell, autograd is turned on only inside a Cell's call."""

    def __init__(self) -> None:
        self.depth = 0

    def __call__(self) -> bool:
        return self.depth > 0 or _internals.is_grad_enabled()


class Cells(Modules):
    def __init__(self, queue: Queue, members: Members, grad_mode: GradMode) -> None:
        super().__init__(queue, members, cell_calls(nn.Cell))
        self._link, self._grad_mode = self._on_cell, grad_mode
        self._cells = {id(one.module): one.module for one in members.modules}
        self._roots = [one.module for one in members.modules if not one.path]
        self._checked: set[object] = set()
        if self._monitor.config.activation_gradients and not _internals.SHOWS_GRAPH:
            self._monitor.warn_once("the gradients of activations need MindSpore 2.8 or later")

    def arm(self) -> None:
        super().arm()
        compiler.listen(self._on_compiled, self.is_needed)

    def disarm(self) -> None:
        super().disarm()
        compiler.listen(self._on_compiled, False)

    def _on_cell(
        self, call: ModuleCall, cell: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if not cell.requires_grad or _internals.is_grad_enabled():
            return self._monitor.on_module(call, cell, args, kwargs)
        self._grad_mode.depth += 1
        try:
            return self._monitor.on_module(call, cell, args, kwargs)
        finally:
            self._grad_mode.depth -= 1

    def _on_compiled(self, call: CompiledCall) -> None:
        key = (id(call.callee), call.function)
        if key not in self._checked:
            self._checked.add(key)
            self._queue.guard.guarded(self._warn_if_inside, call.callee)

    def _warn_if_inside(self, callee: Any) -> None:
        is_parent = id(callee) in self._cells and bool(_internals.children_of(callee))
        if is_parent or any(root is not callee and reaches(callee, root) for root in self._roots):
            self._monitor.warn_once("the monitor does not see the Cells inside compiled code")
