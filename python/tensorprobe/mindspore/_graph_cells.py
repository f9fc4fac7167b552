"""Records the Cells inside compiled graphs, through taps that are compiled into them."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from mindspore import nn

from tensorprobe._capture.session import Session
from tensorprobe._warn_once import WarnOnce
from tensorprobe.mindspore import _graph_taps, _internals
from tensorprobe.mindspore._compiler import CompiledCall, compiler
from tensorprobe.mindspore._dialect import is_scaffold
from tensorprobe.mindspore._graph_records import GraphRecords, Tapped

_DEEPEST_FUNCTION = 4
_keys = itertools.count()
# A graph outlives the debugger that tapped it.
_tapped: dict[int, Tapped] = {}


class GraphCells:
    def __init__(self, session: Session, given: Callable[[], dict[str, Any]]) -> None:
        self._session, self._given = session, given
        self._records = GraphRecords(session, lambda: bool(given()), _tapped)
        self._is_wanted = session.recorder.records_modules
        self._warn = WarnOnce()
        self._is_late = _internals.has_compiled()
        self._compiled: set[int] = set()
        if self._is_wanted:
            compiler.wrap(self._compile)

    def turn_on(self) -> None:
        if self._is_wanted:
            _graph_taps.listeners[:] = [self._records]
            compiler.listen(self._on_compiled, True)

    def turn_off(self) -> None:
        if self._is_wanted:
            _graph_taps.listeners.clear()
            compiler.listen(self._on_compiled, False)

    def flush(self) -> None:
        if self._records.has_calls():
            _internals.wait_for_graphs()
            self._session.guarded(self._records.write)

    def forget(self) -> None:
        self._records.forget()

    def close(self) -> None:
        if self._is_wanted:
            compiler.wrap(None)

    def _compile(self, callee: object, compile_graph: Callable[[], Any]) -> Any:
        self._compiled.add(id(callee))
        try:
            with ExitStack() as taps:
                if self._tap(callee, taps):
                    return compile_graph()
        except Exception as error:
            result = compile_graph()  # This raises if the fault is the program's own.
            cause = next((line for line in str(error).splitlines() if line.strip("- ")), "")
            self._warn(
                f"the Cells inside {_name_of(callee)} are not recorded, since MindSpore could not "
                f'compile our taps into it ({cause.strip()}); level "L2" records its kernels'
            )
            return result
        return compile_graph()

    def _tap(self, callee: object, taps: ExitStack) -> bool:
        roots = list(self._given().values()) or list(dict.fromkeys(_models_in(callee)))
        # Around a compiled forward pass, autograd shows the parameters' gradients as ever.
        has_gradients = not _internals.is_grad_enabled()
        seen: set[int] = set()
        for root in roots:
            for cell in self._tappable(root):
                if id(cell) in seen:
                    continue
                seen.add(id(cell))
                _tap_cell(cell, root, cell is not callee, has_gradients, taps)
        return bool(seen)

    def _tappable(self, cell: Any) -> Iterator[Any]:
        if _internals.is_lazy_inline(cell):
            self._warn(
                f"each {type(cell).__name__} shares one graph with its like (lazy_inline), so it "
                'is not recorded inside a compiled graph; level "L2" records its kernels'
            )
        elif not isinstance(cell, nn.Optimizer):
            yield cell
            for child in cell.cells():
                yield from self._tappable(child)

    def _on_compiled(self, call: CompiledCall) -> Callable[[Any, BaseException | None], None]:
        return partial(self._after_compiled, call.callee)

    def _after_compiled(self, callee: object, result: Any, error: BaseException | None) -> None:
        if error is not None:
            return self._records.forget()
        _internals.wait_for_graphs()
        if not self._records.has_news():
            if self._is_late and id(callee) not in self._compiled and _holds_cells(callee):
                self._warn(
                    "the Cells inside a graph are not recorded if it was compiled before the "
                    "PrecisionDebugger was made"
                )
            return None
        if self._session.recorder.level == "mix":
            self._warn(
                'inside a compiled graph only Cells are recorded; level "L2" has its kernels'
            )
        self._session.guarded(self._records.write)
        self._session.guarded(self._await_gradients, result)
        return None

    def _await_gradients(self, result: Any) -> None:
        """So that they stand before the records of what follows in the backward pass."""

        def write(gradients: Any, _incoming: Any) -> None:
            self._session.guarded(self._write_after, gradients)

        for value in result if isinstance(result, tuple | list) else (result,):
            if (node := _internals.any_node_of(value)) is not None:
                node.register_hook(write)
                return

    def _write_after(self, gradients: Any) -> None:
        for gradient in gradients:
            if isinstance(gradient, _internals.TENSOR_BASE):
                _internals.data_ptr(gradient)  # It waits for the graph.
        self._records.write()


def _tap_cell(cell: Any, root: Any, with_call: bool, with_gradients: bool, taps: ExitStack) -> None:
    key = next(_keys)
    # They are read after the call, which may have changed those that are not trained.
    parameters = _internals.own_weights(cell)
    facts = [(name, value.dtype) for name, value in parameters.items()]
    _tapped[key] = Tapped(weakref.ref(cell), weakref.ref(root), facts)
    values = tuple(parameters.values())
    if with_call and _internals.is_plain_cell(cell):
        construct = _graph_taps.tapped_construct(key, values, cell.construct)
        vars(cell)["construct"] = MethodType(construct, cell)
        taps.callback(vars(cell).pop, "construct")
    elif with_call and not _internals.has_bprop(cell):
        # The compiler takes a hook only where the Cell is named as an attribute, and not in a loop.
        hooks = _internals.forward_hooks(cell)
        hooks[__name__] = _graph_taps.forward_hook(key, values)
        taps.callback(hooks.pop, __name__)
    for index, parameter in enumerate(values if with_gradients else ()):
        hook = _graph_taps.gradient_hook(key, -1 - index)
        taps.callback(_internals.on_gradient(parameter, hook))


def _models_in(holder: Any, depth: int = 0) -> Iterator[Any]:
    """The outermost Cells that a Cell or a function can call."""
    inner: list[object] = []
    if isinstance(holder, nn.Cell):
        if not is_scaffold(holder):
            yield holder
        elif not isinstance(holder, nn.Optimizer):
            for child in holder.cells():
                yield from _models_in(child, depth)
    elif isinstance(holder, MethodType):
        inner = [holder.__self__, holder.__func__]
    elif isinstance(holder, FunctionType):
        inner = [holder.__globals__.get(name) for name in holder.__code__.co_names]
        for variable in holder.__closure__ or ():
            try:
                inner.append(variable.cell_contents)
            except ValueError:
                continue
    for item in inner if depth < _DEEPEST_FUNCTION else ():
        yield from _models_in(item, depth + 1)


def _holds_cells(callee: Any) -> bool:
    return any(model is not callee or list(callee.cells()) for model in _models_in(callee))


def _name_of(callee: object) -> str:
    return getattr(callee, "__name__", type(callee).__name__)
