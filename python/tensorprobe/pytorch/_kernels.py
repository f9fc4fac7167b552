"""Level L2: records the ATen operators beneath the listed calls, and drives Ascend's dumper."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from tensorprobe._capture.session import Session
from tensorprobe._core import Call, Entry
from tensorprobe.pytorch import _internals, _naming
from tensorprobe.pytorch._device_queue import DeviceQueue
from tensorprobe.pytorch._internals import Node


class _AtenMode(_internals.DispatchMode):
    def __init__(self, session: Session) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._recorder = session.recorder

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        recorder = self._recorder
        operator = _naming.operator_of(func)
        entry = recorder.enter(operator, tuple(args), kwargs, False, is_forced=True)
        with _internals.torch_function_disabled():
            if entry is None:
                return func(*args, **(kwargs or {}))
            result = recorder.run(entry, func, tuple(args), kwargs)
        # Version counters move only in a layer above this one.
        recorder.leave(entry, result, _internals.written_arguments(func, args, kwargs or {}))
        return result


class _AscendDump:
    """Has CANN write the inputs and outputs of each kernel, if torch_npu has been imported."""

    def __init__(self, session: Session, device_queue: DeviceQueue) -> None:
        self._session = session
        self._device_queue = device_queue
        self._npu: Any = None

    def open(self) -> bool:
        """False if there is no dumper, or it is running already."""
        if self._npu is not None or "torch_npu" not in sys.modules:
            return False
        return bool(self._session.guarded(self._open, sys.modules["torch_npu"].npu))

    def close(self) -> None:
        npu, self._npu = self._npu, None
        if npu is not None:
            self._device_queue.copies_at_once = False
            self._session.guarded(npu.synchronize)
            self._session.guarded(npu.finalize_dump)

    def _open(self, npu: Any) -> bool:
        folder = self._session.recorder.folder
        options = {"dump_path": str(folder), "dump_mode": "all", "dump_op_switch": "on"}
        config = folder / f"kernel_config_{npu.current_device()}.json"
        config.write_text(json.dumps({"dump": {"dump_list": [], **options}}, indent=2))
        npu.synchronize()
        npu.init_dump()
        self._npu = npu
        self._device_queue.copies_at_once = True  # Or our own kernels would be dumped too.
        npu.set_dump(str(config))
        npu.synchronize()
        return True


class Kernels:
    def __init__(self, session: Session, device_queue: DeviceQueue) -> None:
        self._session = session
        self._recorder = session.recorder
        self.ascend = _AscendDump(session, device_queue)

    def run(
        self,
        entry: Entry,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any] | None,
    ) -> Any:
        call, first_node = entry.call, _internals.next_node_number()
        with self._watching() if call.is_selected else contextlib.nullcontext():
            result = self._recorder.run(entry, function, args, kwargs)
        if call.wants_gradient:
            self._session.guarded(self._follow, call, result, first_node)
        return result

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        if _internals.has_dispatch_mode(_AtenMode):
            yield
            return
        is_opener = self.ascend.open()
        try:
            with _AtenMode(self._session):
                yield
        finally:
            if is_opener:
                self.ascend.close()

    def _follow(self, call: Call, result: object, first_node: int) -> None:
        owned = range(first_node, _internals.next_node_number())
        results = result if isinstance(result, list | tuple) else [result]
        unvisited = [tensor.grad_fn for tensor in results if isinstance(tensor, Tensor)]
        nodes: set[Node] = set()
        while unvisited:
            node = unvisited.pop()
            if node is not None and node not in nodes and _internals.node_number(node) in owned:
                nodes.add(node)
                unvisited += [target for target, _ in node.next_functions]
        backward = _Backward(self._session, self.ascend, call, len(nodes))
        for node in nodes:
            node.register_prehook(backward.before)
            node.register_hook(backward.after)


class _Backward:
    """Watches each of a call's nodes while it runs."""

    def __init__(self, session: Session, ascend: _AscendDump, call: Call, count: int) -> None:
        self._session, self._ascend, self._call, self._count = session, ascend, call, count
        self._done = 0
        self._open: tuple[_AtenMode, Call | None] | None = None

    def before(self, _grads: object) -> None:
        recorder = self._session.recorder
        if not recorder.is_watching or _internals.has_dispatch_mode(_AtenMode):
            return
        if self._ascend.open():
            # Some of the nodes may not be needed in this pass.
            _internals.after_backward_pass(self._ascend.close)
        self._open = (_AtenMode(self._session), recorder.scope)
        recorder.set_scope(self._call)
        _internals.push_dispatch_mode(self._open[0])

    def after(self, _grads: object, _received: object) -> None:
        if self._open is None:
            return
        (_, scope), self._open = self._open, None
        _internals.pop_dispatch_mode()
        self._session.recorder.set_scope(scope)
        self._done += 1
        if self._done % self._count == 0:
            self._ascend.close()
