"""Decides which of MindSpore's calls are run again, and how."""

from __future__ import annotations

import collections
import functools
import inspect
import re
from contextlib import AbstractContextManager
from numbers import Number
from typing import Any

import mindspore

from tensorprobe import _core
from tensorprobe._capture.free_benchmark import FreeBenchmark, Function, OnHost, Results
from tensorprobe._capture.session import Session
from tensorprobe._mindspore_names import COMMUNICATES, RANDOM, UNINITIALISED
from tensorprobe._nesting import leaves
from tensorprobe._refusal import LeftOut
from tensorprobe.mindspore import _internals, _naming
from tensorprobe.mindspore._free_benchmark.perturbations import in_float64, variant_of
from tensorprobe.mindspore._free_benchmark.repair import repaired
from tensorprobe.mindspore._free_benchmark.rerun import Invocation, Variant, copy_of, rerun
from tensorprobe.mindspore._replay.arrays import (
    Tensor,
    is_inexact,
    is_tensor,
    tensors_in,
    with_tensors,
)
from tensorprobe.mindspore._replay.run import Run
from tensorprobe.mindspore._tensors import on_host, view_of

_MOST_WAITING_BYTES = 2**30
_OPERATORS = ("Functional.", "Mint.", "MintFunctional.", "Primitive.", "Tensor.", "Torch.")
# They run a kernel of the user's, mean something else in another dtype, or manage memory.
_NOT_OPERATORS = frozenset(
    """
    Custom CustomOpBuilder Morph MoveTo PyExecute PyFunc copy_ move_to nan_to_num nextafter
    pin_memory resize set_ stop_gradient_ to_ view __getitem__ __setitem__
    """.split()
)
# To find out by trying would change the run: see _AFTER_ERROR.
_HAVE_FLOAT64 = frozenset(
    """
    __add__ __matmul__ __mul__ __sub__ __truediv__ abs add addmm addn amax amin baddbmm bmm cumsum
    dense div exp gather gelu l1_loss linear log log_softmax logsumexp matmul max mean min mm
    mse_loss mul neg nll_loss pow prod reduce_mean reduce_sum relu rsqrt sigmoid silu softmax sqrt
    square std sub sum tanh var Add AddN BatchMatMul BiasAdd CumSum Dense Div Gather GeLU LayerNorm
    LogSoftmax MatMul Mul ReLU RealDiv ReduceMax ReduceMean ReduceSum Softmax Sub
    """.split()
)
# Their kernels refuse some values, and to do so in one of MindSpore's threads aborts the process.
_REFUSES_VALUES = re.compile(
    r"(?i)binary_?cross_?entropy(grad)?|matrix_?power|.*(cholesky|solve|mvlgamma).*"
)
_AFTER_ERROR = (
    "free benchmark: a call raised when it was run again. MindSpore may then restart the "
    "generators inside its kernels, so the run's random numbers may differ from here on"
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
    return _internals.has_values(leaf) if is_tensor(leaf) else isinstance(leaf, _STATELESS)


class MindSporeBenchmark(FreeBenchmark):
    def __init__(self, session: Session) -> None:
        super().__init__(session, "pert_type")
        self._waiting: collections.deque[tuple[Invocation, str, str]] = collections.deque()
        self._waiting_bytes = 0
        self._has_raised = False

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
        with self._unseen():  # The job may change them before they are needed.
            distinct = {id(tensor): tensor for tensor in tensors}
            copies = {key: copy_of(tensor) for key, tensor in distinct.items()}
        args, kwargs = with_tensors((args, kwargs), [copies[id(tensor)] for tensor in tensors])
        name = record.operator.rpartition(".")[2]
        return Invocation(name, function, args, kwargs, wanted, _internals.current_casts())

    def _submit(self, call: Invocation, name: str, source: str) -> Function | None:
        """An operator that raises makes MindSpore forget a graph that awaits its backward pass.

        A second run may raise where the job's does not, so it waits for the end of the step.
        """
        is_in_backward = call.upstream is not None and not _internals.is_inside_grad()
        if self._options.fixes or is_in_backward:
            return self._check(call, name, source)
        self._waiting.append((call, name, source))
        self._waiting_bytes += sum(tensor.nbytes for tensor in call.tensors)
        is_due = self._waiting_bytes > _MOST_WAITING_BYTES
        if is_due and not _internals.is_inside_grad() and not _internals.is_inside_to_float():
            self.flush()
        return None

    def flush(self) -> None:
        self._waiting_bytes = 0
        while self._waiting:
            self._session.guarded(self._check, *self._waiting.popleft())

    def forget(self) -> None:
        self._waiting.clear()

    def _variant(self, call: Invocation, mode: str) -> Variant | None:
        return variant_of(call, mode)

    def _rerun(self, call: Invocation, variant: Variant) -> tuple[Run, Results]:
        if variant.changes_values and _REFUSES_VALUES.fullmatch(call.name):
            raise NotImplementedError("its kernel may abort the job on a changed input")
        try:
            return rerun(call, variant)
        except LeftOut:
            raise
        except Exception:
            if not self._has_raised:
                _core.warn(_AFTER_ERROR)
            self._has_raised = True
            raise

    def _exact(self, call: Invocation, variant: Variant) -> Results:
        if call.name not in _HAVE_FLOAT64:
            raise NotImplementedError("it is not known to have a float64 kernel")
        return self._rerun(call, in_float64(variant))[1]

    def _computes(self, call: Invocation, run: Run) -> bool:
        given = {tensor.untyped_storage().data_ptr() for tensor in run.inputs}
        is_view = any(output.untyped_storage().data_ptr() in given for output in run.outputs)
        writes = _naming.may_write(call.name) or call.name.startswith(("Assign", "Inplace"))
        return bool(run.outputs) and (writes or not is_view)

    def _repaired(self, call: Invocation, run: Run, to_host: bool) -> Function:
        return repaired(call, run, to_host)

    def _on_host(self, tensor: Tensor) -> OnHost | None:
        if not is_inexact(tensor) or not tensor.size:
            return None
        return OnHost(values := on_host(tensor), view_of(values))

    def _origins(self, result: object) -> list[tuple[Any, int]]:
        return [_internals.origin_of(output) for output in tensors_in(result)]

    def _is_differentiating(self) -> bool:
        return _internals.SHOWS_GRAPH and _internals.is_grad_enabled()

    def _unseen(self) -> AbstractContextManager[object]:
        return _internals.own_operations()
