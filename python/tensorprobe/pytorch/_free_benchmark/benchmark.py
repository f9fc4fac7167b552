"""Decides which of PyTorch's calls are run again, and how."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from tensorprobe import _core
from tensorprobe._capture.free_benchmark import FreeBenchmark, OnHost
from tensorprobe._capture.session import Session
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._free_benchmark.perturbations import PERTURBATIONS, exact
from tensorprobe.pytorch._free_benchmark.repair import repaired
from tensorprobe.pytorch._free_benchmark.rerun import Rerun, Variant, rerun, unseen
from tensorprobe.pytorch._host import view_of
from tensorprobe.pytorch._replay.invocation import Gradients, Invocation, Run
from tensorprobe.pytorch._replay.judgement import dense, depends_on_dtype
from tensorprobe.pytorch._replay.layout import copy_of, is_inexact
from tensorprobe.pytorch._replay.live import device_of, invocation_of
from tensorprobe.pytorch._replay.nesting import tensors_in
from tensorprobe.pytorch._replay.operators import Operator, is_repeatable, own_function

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


class TorchBenchmark(FreeBenchmark):
    def __init__(self, session: Session) -> None:
        super().__init__(session, "pert_mode")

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

    def _variant(self, call: Invocation, mode: str) -> Variant | None:
        return None if _internals.is_in_transform() else PERTURBATIONS[mode](call)

    def _rerun(self, call: Invocation, variant: Variant) -> Rerun:
        return rerun(call, variant)

    def _exact(self, call: Invocation, variant: Variant) -> Gradients:
        return exact(call, variant)

    def _computes(self, call: Invocation, run: Run) -> bool:
        written = call.shape.written if call.shape else []
        for at, (argument, tensor) in enumerate(zip(call.arguments, run.inputs, strict=True)):
            given = argument.values
            if at in written:
                if (tensor.shape, tensor.stride()) != (given.shape, given.stride()):
                    return False
            elif any(_internals.shares_storage(tensor, output) for output in run.outputs):
                return False
        return bool(written or tensors_in(run.result))

    def _repaired(self, call: Invocation, run: Run, to_host: bool) -> Callable[..., Any]:
        return repaired(call, run, to_host)

    def _on_host(self, tensor: Tensor) -> OnHost | None:
        if not is_inexact(tensor) or not tensor.numel():
            return None
        return OnHost(values := dense(tensor), view_of(values))

    def _origins(self, result: object) -> list[tuple[Any, int]]:
        return [(output.grad_fn, output.output_nr) for output in tensors_in(result)]

    def _is_differentiating(self) -> bool:
        return torch.is_grad_enabled()

    def _unseen(self) -> AbstractContextManager[object]:
        return unseen()
