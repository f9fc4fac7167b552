"""Runs the selected calls again on changed inputs, and has their results judged.

An adapter says how a call is kept, changed and run. See docs/free-benchmark.md.
"""

from __future__ import annotations

import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from tensorprobe import _core
from tensorprobe._capture.session import Session
from tensorprobe._refusal import LeftOut, first_line

Function = Callable[..., Any]
Results = Sequence[Any]  # Tensors or None: the outputs, or in a backward check the gradients.


class OnHost(NamedTuple):
    owner: Any  # It keeps the memory alive.
    view: tuple[int, str, Sequence[int], Sequence[int]]  # Address, dtype, shape and strides.


class _Change(NamedTuple):
    place: int
    dtype: str
    shape: Sequence[int]
    size: float


class FreeBenchmark(ABC):
    """A `call` is a dataclass with the field `upstream`, and a `variant` has `input_change`."""

    def __init__(self, session: Session, mode_title: str) -> None:
        self._session, self._recorder = session, session.recorder
        self._options = session.recorder.free_benchmark
        self._judge = _core.FreeBenchmark(self._options, mode_title)

    @abstractmethod
    def _invocation(
        self, record: _core.Call, function: Function, args: Any, kwargs: dict[str, Any]
    ) -> Any:
        """The call with its arguments, or None if it is not to be run again."""

    @abstractmethod
    def _variant(self, call: Any, mode: str) -> Any:
        """One way to run it, or None if that mode would change nothing."""

    @abstractmethod
    def _rerun(self, call: Any, variant: Any) -> tuple[Any, Results]:
        """On copies. Raises LeftOut if it draws random numbers, and whatever the call raises."""

    @abstractmethod
    def _exact(self, call: Any, variant: Any) -> Results:
        """The results in float64."""

    @abstractmethod
    def _computes(self, call: Any, run: Any) -> bool:
        """False for views, and for calls that give no tensor or change the form of an input."""

    @abstractmethod
    def _repaired(self, call: Any, run: Any, to_host: bool) -> Function:
        """A stand-in for the call's function, which gives the more precise result."""

    @abstractmethod
    def _on_host(self, tensor: Any) -> OnHost | None:
        """None for an exact or empty tensor."""

    @abstractmethod
    def _origins(self, result: object) -> list[tuple[Any, int]]:
        """For each of its tensors, the autograd node or None, and its place among the outputs."""

    @abstractmethod
    def _is_differentiating(self) -> bool: ...

    @abstractmethod
    def _unseen(self) -> AbstractContextManager[object]: ...

    def begin_step(self, rank: int) -> None:
        self._judge.begin_step(self._recorder.folder, self._recorder.step, rank)

    def sum_up(self) -> None:
        self._judge.sum_up()

    def run(
        self,
        entry: _core.Entry,
        function: Function,
        args: tuple[Any, ...],
        kwargs: dict[str, Any] | None,
    ) -> Any:
        record, guarded = entry.call, self._session.guarded
        is_backward = self._options.checks_backward
        is_wanted = record.is_selected
        if is_backward:
            is_wanted = record.wants_gradient and self._is_differentiating()
        call = (
            guarded(self._invocation, record, function, args, kwargs or {}) if is_wanted else None
        )
        if call is not None and not is_backward:
            source = self._recorder.source_of(record)
            stand_in = guarded(self._submit, call, record.name, source)
            function = stand_in or function
        result = self._recorder.run(entry, function, args, kwargs)
        if call is not None and is_backward:
            guarded(self._follow, call, record, result)
        return result

    def _follow(self, call: Any, record: _core.Call, result: object) -> None:
        name = record.name.removesuffix("forward") + "backward"
        source, origins = self._recorder.source_of(record), self._origins(result)

        def check(slots: list[int | None], gradients: Results) -> None:
            upstream = [None if slot is None else gradients[slot] for slot in slots]
            if self._recorder.is_on:
                self._session.guarded(
                    self._submit, dataclasses.replace(call, upstream=upstream), name, source
                )

        for node in {node: None for node, _ in origins if node is not None}:
            slots = [slot if own is node else None for own, slot in origins]
            node.register_prehook(functools.partial(check, slots))

    def _submit(self, call: Any, name: str, source: str) -> Function | None:
        """An adapter may put the check off."""
        return self._check(call, name, source)

    def _check(self, call: Any, name: str, source: str) -> Function | None:
        """Returns what the job should call instead, if anything."""
        mode, stand_in = self._options.perturbation, None
        with self._unseen():
            if (variant := self._variant(call, mode)) is None:
                return None
            unchanged, is_running = self._variant(call, "no_change"), call.upstream is not None
            try:
                run, before = self._rerun(call, unchanged)
                is_running = True
                if not self._computes(call, run):
                    return None
                if self._options.fixes:
                    stand_in = self._repaired(call, run, mode == "to_cpu")
                sides = [before, self._rerun(call, variant)[1]]
                if mode == "change_value":
                    sides += [self._exact(call, unchanged), self._exact(call, variant)]
                changes = self._changes(*sides)
                self._preheat(call, name, before, changes)
            except LeftOut:
                return None
            except Exception as error:
                if is_running:  # Else the job's own call is about to raise too.
                    self._judge.miss(name, first_line(error))
                return None
        for change in changes:
            self._judge.judge(name, *change, variant.input_change, source)
        return stand_in

    def _changes(self, *sides: Results) -> list[_Change]:
        """Of the results before and after, and perhaps of the same two in float64."""
        changes = []
        for at, tensors in enumerate(zip(*sides, strict=False)):
            held = [None if tensor is None else self._on_host(tensor) for tensor in tensors]
            views = [one.view for one in held if one is not None]
            if len(views) == len(sides) == 2:
                size = _core.largest_change(*views)
            elif len(views) == 4 and len({tuple(view[2]) for view in views}) == 1:
                size = _core.largest_undue_change(*views)
            else:
                continue
            changes.append(_Change(at, views[0][1], views[0][2], size))
        return changes

    def _preheat(self, call: Any, name: str, before: Results, changes: list[_Change]) -> None:
        if not changes or not self._judge.takes_sample(name, changes[0].dtype):
            return
        on_host = self._variant(call, "to_cpu")
        errors = self._changes(before, self._rerun(call, on_host)[1]) if on_host else []
        largest, error = (max((one.size for one in side), default=0) for side in (changes, errors))
        self._judge.add_sample(name, changes[0].dtype, largest, error)
