"""Decides which of MindSpore's calls are run again, and how."""

from __future__ import annotations

import functools
import inspect
from contextlib import AbstractContextManager
from numbers import Number
from typing import Any

import mindspore

from tensorprobe import _core
from tensorprobe._capture.free_benchmark import FreeBenchmark, Function, OnHost, Results
from tensorprobe._capture.session import Session
from tensorprobe._mindspore_names import COMMUNICATES, RANDOM, UNINITIALISED
from tensorprobe._nesting import leaves
from tensorprobe.mindspore import _internals
from tensorprobe.mindspore._free_benchmark.perturbations import in_float64, variant_of
from tensorprobe.mindspore._free_benchmark.repair import repaired
from tensorprobe.mindspore._free_benchmark.rerun import Invocation, Variant, copy_of, rerun
from tensorprobe.mindspore._replay.arrays import Tensor, is_inexact, is_tensor, tensors_in
from tensorprobe.mindspore._replay.run import Run
from tensorprobe.mindspore._tensors import on_host, view_of

_OPERATORS = ("Functional.", "Mint.", "MintFunctional.", "Primitive.", "Tensor.", "Torch.")
# They run a kernel of the user's, mean something else in another dtype, or manage memory.
_NOT_OPERATORS = frozenset(
    """
    Custom CustomOpBuilder Morph MoveTo PyExecute PyFunc copy_ move_to nan_to_num nextafter
    pin_memory resize set_ stop_gradient_ to_ view
    """.split()
)
# Anything else, such as a generator or a function, may have a state that a second run would change.
_STATELESS = (type(None), type(...), Number, str, slice, range, mindspore.Type)


@functools.cache
def _is_repeatable(qualified: str) -> bool:
    name = qualified.rpartition(".")[2]
    is_excluded = any(names.fullmatch(name) for names in (COMMUNICATES, RANDOM, UNINITIALISED))
    is_frameworks = qualified.startswith(("mindspore.", "torch."))
    return is_frameworks and not is_excluded and name not in _NOT_OPERATORS


def _keeps_state(function: Function) -> bool:
    inner = getattr(function, "function", function)
    return inspect.ismethod(inner) and _internals.has_hidden_effect(inner.__self__)


def _can_copy(leaf: Any) -> bool:
    return leaf.init is None if is_tensor(leaf) else isinstance(leaf, _STATELESS)


class MindSporeBenchmark(FreeBenchmark):
    def __init__(self, session: Session) -> None:
        super().__init__(session, "pert_type")

    def _invocation(
        self, record: _core.Call, function: Function, args: Any, kwargs: dict[str, Any]
    ) -> Invocation | None:
        tensors = tensors_in((args, kwargs))
        is_safe = record.name.startswith(_OPERATORS) and _is_repeatable(record.operator)
        if not is_safe or _keeps_state(function) or not any(map(is_inexact, tensors)):
            return None
        if not all(map(_can_copy, leaves((args, kwargs)))):
            return None
        wanted = [_internals.has_gradient(tensor) for tensor in tensors]
        call = Invocation(function, args, kwargs, wanted, _internals.current_casts())
        if self._options.checks_backward:  # The job may change them before then.
            with self._unseen():
                copies = {id(tensor): copy_of(tensor) for tensor in tensors}
            call.args, call.kwargs = call.arguments_with([copies[id(one)] for one in tensors])
        return call

    def _variant(self, call: Invocation, mode: str) -> Variant | None:
        return variant_of(call, mode)

    def _rerun(self, call: Invocation, variant: Variant) -> tuple[Run, Results]:
        return rerun(call, variant)

    def _exact(self, call: Invocation, variant: Variant) -> Results:
        return rerun(call, in_float64(variant))[1]

    def _computes(self, call: Invocation, run: Run) -> bool:
        given = {one.untyped_storage().data_ptr(): one for one in run.inputs}
        views = (given.get(one.untyped_storage().data_ptr(), one) is not one for one in run.outputs)
        return bool(run.outputs) and not any(views)

    def _repaired(self, call: Invocation, run: Run, to_host: bool) -> Function:
        return repaired(call, run, to_host)

    def _on_host(self, tensor: Tensor) -> OnHost | None:
        if not is_inexact(tensor) or not tensor.size:
            return None
        return OnHost(values := on_host(tensor), view_of(values))

    def _origins(self, result: object) -> list[tuple[Any, int]]:
        return [_internals.origin_of(output) for output in tensors_in(result)]

    def _is_differentiating(self) -> bool:
        return _internals.is_grad_enabled()

    def _unseen(self) -> AbstractContextManager[object]:
        return _internals.own_operations()
