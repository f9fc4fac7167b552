"""Decides which calls are run again, and has their results judged."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tensorprobe import _core
from tensorprobe._capture.session import Session
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._free_benchmark import perturbations
from tensorprobe.pytorch._free_benchmark.perturbations import PERTURBATIONS
from tensorprobe.pytorch._free_benchmark.repair import repaired
from tensorprobe.pytorch._free_benchmark.rerun import change_between, rerun, unseen
from tensorprobe.pytorch._replay.invocation import Gradients, Invocation, Run
from tensorprobe.pytorch._replay.judgement import depends_on_dtype
from tensorprobe.pytorch._replay.layout import copy_of, is_inexact
from tensorprobe.pytorch._replay.live import device_of, invocation_of
from tensorprobe.pytorch._replay.nesting import tensors_in
from tensorprobe.pytorch._replay.operators import Operator, is_repeatable, own_function
from tensorprobe.pytorch._replay.refusal import LeftOut, first_line

_KNOWN = ("torch.ops.aten.", "torch.ops.npu.")
_COMMUNICATES = re.compile("all_?(reduce|gather|to_?all)|reduce_scatter|c10d|send|recv")


@functools.cache
def _name_if_repeatable(qualified: str) -> str | None:
    """A function of the user's may do anything, so only operators are run twice."""
    parts = qualified.split(".")
    if parts[:2] == ["torch", "ops"]:
        name, is_operator = parts[3], not _COMMUNICATES.search(qualified)
    else:
        name, is_operator = parts[-1], own_function(qualified) is not None
    return name if is_operator and is_repeatable(name) else None


def _computes(call: Invocation, run: Run) -> bool:
    """False for views, and for calls that give no tensor or change the form of an input."""
    written = call.shape.written if call.shape else []
    for at, (argument, tensor) in enumerate(zip(call.arguments, run.inputs, strict=True)):
        if at in written:
            if (tensor.shape, tensor.stride()) != (argument.values.shape, argument.values.stride()):
                return False
        elif any(_internals.shares_storage(tensor, output) for output in run.outputs):
            return False
    return bool(written or tensors_in(run.result))


def _changes(before: Gradients, after: Gradients) -> list[tuple[int, Tensor, float]]:
    return [
        (at, old, change_between(old, new))
        for at, (old, new) in enumerate(zip(before, after, strict=False))
        if old is not None and new is not None and is_inexact(old) and old.numel()
    ]


class FreeBenchmark:
    def __init__(self, session: Session) -> None:
        self._session, self._recorder = session, session.recorder
        self._options = session.recorder.free_benchmark
        self._judge = _core.FreeBenchmark(self._options)

    def begin_step(self, rank: int) -> None:
        self._judge.begin_step(self._recorder.folder, self._recorder.step, rank)

    def sum_up(self) -> None:
        self._judge.sum_up()

    def run(
        self,
        entry: _core.Entry,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any] | None,
    ) -> Any:
        record, guarded = entry.call, self._session.guarded
        is_backward = self._options.checks_backward
        is_wanted = record.is_selected
        if is_backward:
            is_wanted = record.wants_gradient and torch.is_grad_enabled()
        call = (
            guarded(self._invocation, record, function, args, kwargs or {}) if is_wanted else None
        )
        if call is not None and not is_backward:
            source = self._recorder.source_of(record)
            stand_in = guarded(self._check, call, record.name, source)
            function = stand_in or function
        result = self._recorder.run(entry, function, args, kwargs)
        if call is not None and is_backward:
            guarded(self._follow, call, record, result)
        return result

    def _invocation(
        self, record: _core.Call, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]
    ) -> Invocation | None:
        name, tensors = _name_if_repeatable(record.operator), tensors_in((args, kwargs))
        if name is None or not any(map(is_inexact, tensors)) or _internals.is_in_transform():
            return None
        is_custom = record.operator.startswith("torch.ops.") and not record.operator.startswith(
            _KNOWN
        )
        if is_custom and not any(word in record.name for word in self._recorder.listed):
            self._judge.miss(record.name, 'name it in "list" if it is safe to run it again')
            return None
        kind = device_of(tensors).type
        is_cast = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
        keep = copy_of if self._options.checks_backward else Tensor.detach
        with unseen():
            call = invocation_of(Operator(name, function, function, None), args, kwargs, keep)
        if call is None or depends_on_dtype(call):
            return None
        call.autocast = torch.get_autocast_dtype(kind) if is_cast else None
        return call

    def _follow(self, call: Invocation, record: _core.Call, result: object) -> None:
        name, source = (
            record.name.removesuffix("forward") + "backward",
            self._recorder.source_of(record),
        )
        outputs = tensors_in(result)

        def check(slots: list[int | None], gradients: Gradients) -> None:
            upstream = [None if slot is None else gradients[slot] for slot in slots]
            if self._recorder.is_on and not _internals.is_in_transform():
                self._session.guarded(
                    self._check, dataclasses.replace(call, upstream=upstream), name, source
                )

        for node in {output.grad_fn for output in outputs}:
            if node is not None:
                slots = [one.output_nr if one.grad_fn is node else None for one in outputs]
                node.register_prehook(functools.partial(check, slots))

    def _check(self, call: Invocation, name: str, source: str) -> Callable[..., Any] | None:
        """Returns what the job should call instead, if anything."""
        mode = self._options.perturbation
        with unseen():
            if (variant := PERTURBATIONS[mode](call)) is None:
                return None
            try:
                run, before = rerun(call, perturbations.unchanged(call))
            except Exception:
                return None  # It is random, or the job's own call raises too.
            if not _computes(call, run):
                return None
            stand_in = repaired(call, run, mode == "to_cpu") if self._options.fixes else None
            try:
                after = rerun(call, variant).results
                if mode == "change_value":
                    after = perturbations.where_due_to_stay(call, variant, before, after)
                changes = _changes(before, after)
                self._preheat(call, name, before, changes)
            except LeftOut:
                return None
            except Exception as error:
                self._judge.miss(name, first_line(error))
                return None
        for at, result, change in changes:
            dtype, shape = str(result.dtype), result.shape
            self._judge.judge(name, at, dtype, shape, change, variant.input_change, source)
        return stand_in

    def _preheat(
        self,
        call: Invocation,
        name: str,
        before: Gradients,
        changes: list[tuple[int, Tensor, float]],
    ) -> None:
        if not changes or not self._judge.takes_sample(name, dtype := str(changes[0][1].dtype)):
            return
        on_host = PERTURBATIONS["to_cpu"](call)
        errors = _changes(before, rerun(call, on_host).results) if on_host else []
        largest, error = (max((one[2] for one in side), default=0) for side in (changes, errors))
        self._judge.add_sample(name, dtype, largest, error)
