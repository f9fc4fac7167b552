"""Keeps what the taps in a graph show, and makes records of it when the graph has run."""

from __future__ import annotations

import itertools
import weakref
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import mindspore
import numpy as np

from tensorprobe._capture.session import Session, qualified_name
from tensorprobe._core import Call, Kind
from tensorprobe.mindspore import _graph_taps


class Tapped(NamedTuple):
    cell: weakref.ref[Any]
    root: weakref.ref[Any]
    parameters: list[tuple[str, Any]]  # The name and dtype of each.


@dataclass(eq=False)
class _CellCall:
    key: int
    input_form: Any
    output_form: Any
    arrays: list[Any] = field(default_factory=list)  # Results, then inputs, then parameters.
    path: str = ""
    parent: _CellCall | None = None
    record: Call | None = None
    results: list[tuple[Any, Any]] = field(default_factory=list)  # The shape and dtype of each.
    has_gradient: set[int] = field(default_factory=set)


class GraphRecords:
    def __init__(
        self, session: Session, were_given: Callable[[], bool], tapped: dict[int, Tapped]
    ) -> None:
        self._recorder, self._were_given, self._tapped = session.recorder, were_given, tapped
        self._calls: dict[int, _CellCall] = {}
        self._tokens = itertools.count()
        self._gradients: list[tuple[int, int, Any]] = []
        self._arrays: dict[object, Any] = {}
        self._tensors: dict[tuple[int, Any], Any] = {}
        self._written: dict[int, list[_CellCall]] = defaultdict(list)

    # The graph's threads call these three, and must not be kept waiting for MindSpore.

    def open(self, site: int) -> int:
        token = next(self._tokens)
        self._calls[token] = _CellCall(*_graph_taps.sites[site])
        return token

    def value(self, token: int, index: int, array: Any) -> None:
        if token in self._calls:
            self._calls[token].arrays.append(self._kept(array))

    def gradient(self, key: int, index: int, array: Any) -> None:
        self._gradients.append((key, index, self._kept(array)))

    def has_news(self) -> bool:
        return bool(self._calls or self._gradients)

    def has_calls(self) -> bool:
        return bool(self._written) or self.has_news()

    def forget(self) -> None:
        self._release()
        self._written.clear()

    def write(self) -> None:
        scope = self._recorder.scope
        try:
            calls = self._placed(list(self._calls.values()))
            for call in calls:
                self._write_call(call, scope)
            self._recorder.set_scope(scope)
            self._write_gradients()
        finally:
            self._recorder.set_scope(scope)
            self._release()

    def _release(self) -> None:
        for call in self._calls.values():
            call.arrays = []
        self._calls, self._gradients = {}, []
        self._arrays, self._tensors = {}, {}

    def _kept(self, array: Any) -> Any:
        """One copy for all taps that show the same values. The array itself is the graph's."""
        copy = np.array(array, order="C")
        earlier = self._arrays.setdefault((copy.shape, copy.dtype, zlib.crc32(copy.data)), copy)
        is_same = earlier is copy or np.array_equal(earlier, copy, equal_nan=True)
        return earlier if is_same else copy

    def _tensor(self, array: Any, dtype: Any) -> Any:
        key = id(array), dtype
        if key not in self._tensors:
            tensor = mindspore.Tensor(array)
            self._tensors[key] = tensor if tensor.dtype == dtype else tensor.astype(dtype)
        return self._tensors[key]

    def _path_of(self, key: int) -> str | None:
        recorder, cell, root = self._recorder, self._tapped[key].cell(), self._tapped[key].root()
        if cell is None or root is None:
            return None
        if not self._were_given() and not recorder.knows(cell):
            recorder.adopt(root, type(root).__name__ if recorder.has_models else "")
        return recorder.path_of(cell)

    def _placed(self, calls: list[_CellCall]) -> list[_CellCall]:
        """Those to record, each with the call around it, which has ended later."""
        kept: list[_CellCall] = []
        latest: dict[int, _CellCall] = {}
        for call in calls:
            if (path := self._path_of(call.key)) is None:
                continue
            call.path = path
            shapes = (array.shape for array in call.arrays)
            call.results = list(zip(shapes, _dtypes(call.output_form), strict=False))
            # MindSpore adds a Cell's hook once for each place in the source that names the Cell.
            before = latest.get(call.key)
            if before is None or list(map(id, before.arrays)) != list(map(id, call.arrays)):
                kept.append(call)
            latest[call.key] = call
            self._written[call.key].append(call)
        following: dict[str, _CellCall] = {}
        for call in reversed(kept):
            path = call.path
            while path and call.parent is None:
                path = path.rpartition(".")[0]
                call.parent = following.get(path)
            following[call.path] = call
        return kept

    def _begin(self, call: _CellCall, scope: Call | None) -> Call:
        if call.record is None:
            recorder, tapped = self._recorder, self._tapped[call.key]
            recorder.set_scope(self._begin(call.parent, scope) if call.parent else scope)
            kind = type(tapped.cell())
            site = kind.__name__, qualified_name(kind), call.path
            if tapped.cell() is tapped.root() and recorder.scope is None:
                given = recorder.begin(Kind.INPUTS, *site)
                args, kwargs = self._values(call)[1]
                recorder.add_inputs(given, args, kwargs or {})
                recorder.finish(given)
            call.record = recorder.begin(Kind.MODULE, *site)
        return call.record

    def _values(self, call: _CellCall) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        arrays = iter(call.arrays)
        output = self._rebuilt(call.output_form, arrays)
        inputs = self._rebuilt(call.input_form, arrays)
        parameters = {
            name: mindspore.Parameter(self._tensor(array, dtype), name)
            for (name, dtype), array in zip(self._tapped[call.key].parameters, arrays, strict=True)
        }
        return output, inputs, parameters

    def _rebuilt(self, form: Any, arrays: Iterator[Any]) -> Any:
        if form[0] == _graph_taps.TENSOR:
            return self._tensor(next(arrays), form[1])
        if form[0] == _graph_taps.SEQUENCE:
            return tuple(self._rebuilt(item, arrays) for item in form[1])
        if form[0] == _graph_taps.MAPPING:
            return dict(zip(form[1], self._rebuilt(form[2], arrays), strict=True))
        return form[1]

    def _write_call(self, call: _CellCall, scope: Call | None) -> None:
        record = self._begin(call, scope)
        output, (args, kwargs), parameters = self._values(call)
        self._recorder.add_inputs(record, args, kwargs or {})
        self._recorder.add_parameters(record, parameters)
        self._recorder.add_outputs(record, output if isinstance(output, tuple) else (output,), [])
        self._recorder.finish(record)

    def _write_gradients(self) -> None:
        recorder = self._recorder
        records: dict[_CellCall, Call] = {}
        of_parameters: dict[int, dict[str, Any]] = defaultdict(dict)
        for key, index, array in self._gradients:
            if index < 0:
                name, dtype = self._tapped[key].parameters[-1 - index]
                of_parameters[key][name] = self._tensor(array, dtype)
            elif (call := self._awaiting(key, index, array.shape)) and call.record is not None:
                if call not in records:
                    records[call] = recorder.begin_gradient(call.record, len(call.results), 0)
                    recorder.leave_out_outputs(records[call])
                gradient = self._tensor(array, call.results[index][1])
                recorder.set_gradient(records[call], False, index, gradient)
        for record in records.values():
            recorder.finish(record)
        for key, gradients in of_parameters.items():
            if (path := self._path_of(key)) is not None:
                name = type(self._tapped[key].cell()).__name__
                record = recorder.begin(Kind.PARAMETER_GRADIENTS, name, "", path)
                recorder.add_parameters(record, gradients)
                recorder.finish(record)

    def _awaiting(self, key: int, index: int, shape: Any) -> _CellCall | None:
        """A gradient does not say which call it is of, but they come in the reverse order."""
        for call in reversed(self._written.get(key, ())):
            fits = index < len(call.results) and call.results[index][0] == shape
            if fits and index not in call.has_gradient:
                call.has_gradient.add(index)
                return call
        return None


def _dtypes(form: Any) -> Iterator[Any]:
    if form[0] == _graph_taps.TENSOR:
        yield form[1]
    elif form[0] == _graph_taps.MAPPING:
        yield from _dtypes(form[2])
    elif form[0] == _graph_taps.SEQUENCE:
        for item in form[1]:
            yield from _dtypes(item)
