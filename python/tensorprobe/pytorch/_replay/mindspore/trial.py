"""A trial whose tested side is MindSpore."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from typing import Any

import torch

from tensorprobe._nesting import leaves
from tensorprobe._refusal import Side, Unchecked, first_line
from tensorprobe.pytorch._replay.invocation import HOST, Argument, Gradients, Invocation
from tensorprobe.pytorch._replay.judgement import BACKWARD, Results, expected_of
from tensorprobe.pytorch._replay.layout import is_inexact
from tensorprobe.pytorch._replay.mindspore.msprobe_primitives import constructor_options, in_order
from tensorprobe.pytorch._replay.nesting import tensors_in
from tensorprobe.pytorch._replay.operators import Operator
from tensorprobe.pytorch._replay.request import Message, results_of, tensors_described
from tensorprobe.pytorch._replay.trial import Trial

_CASTS = ("astype", "bfloat16", "copy_", "float", "half", "to", "type_as")
_NO_KERNEL = re.compile(
    r"(?i)unregistered|create kernelmod|select \w+ operator|unsupported|(not|only) (be )?support"
)


def _implied_cast(call: Invocation, request: Message) -> torch.dtype | None:
    """to_float() and auto_mixed_precision() cast a call's inputs on their way in."""
    is_asked = any(isinstance(leaf, torch.dtype) for leaf in leaves((call.args, call.kwargs)))
    given = {one.values.dtype for one in call.arguments if one.values.is_floating_point()}
    if is_asked or call.operator.name in _CASTS:
        return None
    if len(call.output_dtypes) == 1 and torch.float32 in given:
        return next(iter(call.output_dtypes))
    first = next(iter(tensors_described(request["outputs"])), {})
    is_widened = request["autocast"] and first.get("dtype") == "torch.float32"
    return torch.float32 if is_widened and given - {torch.float32} else None


class MindSporeTrial(Trial):
    """`open_device` gives the kind of MindSpore's device. It is None if nothing can be replayed."""

    def __init__(
        self,
        request: Message,
        operator: Operator,
        open_device: Callable[[], str] | None,
        on_stage: Callable[[str], None],
    ) -> None:
        super().__init__(request, operator, HOST, on_stage)
        self._open_device = open_device
        call, is_msprobes = self.call, request["operator"] is None
        call.autocast, call.is_mindspores = _implied_cast(call, request), True
        self._is_unordered = is_msprobes and request["subject"].startswith("Primitive.")
        self._knows_upstream = True
        if self._is_unordered:
            self._complete_primitive()
        # msprobe does not say which tensors want a gradient, nor MindSpore always inside grad().
        gradients = self._parts[BACKWARD].get("gradients", [])
        wants_all = is_msprobes and (self._is_unordered or not any(gradients))
        for at, argument in enumerate(call.arguments):
            argument.requires_grad |= wants_all or any(gradients[at : at + 1])
            argument.requires_grad &= at < (operator.differentiated or len(call.arguments))

    def _complete_primitive(self) -> None:
        request, call = self._request, self.call
        is_whole = request["has_inputs"] and request["has_outputs"]
        first = next(iter(tensors_in(results_of(request["outputs"][:1] * is_whole))), None)
        call.kwargs |= constructor_options(call, request["outputs"], first)
        if call.upstream is not None:
            kinds = [(one["dtype"], one["shape"]) for one in tensors_described(request["outputs"])]
            call.upstream, self._knows_upstream = in_order(call.upstream, kinds)

    def _recorded(self) -> Results:
        found = super()._recorded()
        # MindSpore has gradients for integers too.
        pairs = zip(found.get(BACKWARD, []), self.call.arguments, strict=False)
        wanted = [one if self.call.wants_gradient(own) else None for one, own in pairs]
        return found | {BACKWARD: wanted} if BACKWARD in found else found

    def _of_inputs(self, gradients: Gradients) -> Gradients | None:
        """msprobe has those of the tensors that are positional arguments, and in no list."""
        kinds = [(str(one.values.dtype), list(one.values.shape)) for one in self.call.arguments]
        if not tensors_in(gradients):
            return None
        if self._is_unordered:
            ordered, is_sure = in_order(gradients, kinds)
            return ordered if is_sure and self._knows_upstream else None
        bare = [value for value in self.call.args if isinstance(value, Argument)]
        pairs = list(zip(gradients, bare, self.call.arguments, strict=False))
        is_aligned = len(pairs) == len(gradients) and all(
            own is listed and (one is None or one.shape == own.values.shape)
            for one, own, listed in pairs
        )
        return gradients if is_aligned else None

    def _replayed(self, directions: list[str]) -> Results:
        call, source = self.call, self.call.operator.source
        if self._open_device is None:
            call.operator = call.operator._replace(kernel=None)
            return super()._replayed(directions)
        self._kind = self._open_device()
        if source is not None:
            from tensorprobe.mindspore._replay.kernels import kernel_named

            call.operator = call.operator._replace(kernel=kernel_named(source))
        is_made_up = not self._request["has_inputs"]
        if is_made_up and not all(is_inexact(argument.values) for argument in call.arguments):
            # An index may be out of range, which not every kernel checks.
            expected_of(dataclasses.replace(call, upstream=None))
        return super()._replayed(directions)

    def _run_on_device(self) -> Any:
        from tensorprobe.pytorch._replay.mindspore.run import MindSporeRun

        return MindSporeRun(self.call)

    def _side_of_error(self, error: Exception, stage: str) -> Side:
        text = first_line(error)
        if isinstance(error, NotImplementedError) or _NO_KERNEL.search(str(error)):
            return Unchecked(
                f"MindSpore has no kernel for it on this {self._kind} ({text})."
            ).side()
        # The CPU's kernels refuse much that an accelerator's take.
        is_foreign = self._kind == "cpu" and self._request["device"].lower() != "cpu"
        if is_foreign or isinstance(error, TypeError | ValueError):
            return Unchecked(f"MindSpore does not take its arguments here ({text}).").side()
        evidence = self._evidence(stage, False)
        return {"result": "crash", "message": f"It raises {text}.", "evidence": evidence}
