"""Gets one call's results, from the recording or the device, and has them judged."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor

from tensorprobe._refusal import Side, Unchecked, first_line
from tensorprobe.pytorch._replay import dropout
from tensorprobe.pytorch._replay.devices import products_on
from tensorprobe.pytorch._replay.float64 import Float64, widest
from tensorprobe.pytorch._replay.invocation import (
    HOST,
    Argument,
    Gradients,
    Invocation,
    Run,
    outputs_in,
)
from tensorprobe.pytorch._replay.judgement import (
    BACKWARD,
    FORWARD,
    Judged,
    Results,
    dense,
    expected_of,
    judge,
    side_of,
    written_unseen,
)
from tensorprobe.pytorch._replay.layout import copy_of, is_inexact
from tensorprobe.pytorch._replay.operators import Operator
from tensorprobe.pytorch._replay.request import Message, arguments_of, results_of, tensors_described

_HALVES = {"torch.float16": torch.float16, "torch.bfloat16": torch.bfloat16}
_ONLY_ON_HOST = ("numpy", "_pack_padded_sequence", "_pad_packed_sequence")


def _invocation(request: Message, operator: Operator) -> Invocation:
    call = Invocation(operator, *arguments_of(request, operator.name))
    names = [tensor["dtype"] for tensor in tensors_described(request["outputs"])]
    call.output_dtypes = {_HALVES[name] for name in names if name in _HALVES}
    if request["operator"] is not None:
        call.autocast = _HALVES.get("torch." + (request["autocast"] or "").rpartition(":")[2])
    elif any(argument.values.dtype == torch.float32 for argument in call.arguments):
        # msprobe does not record autocast, but it shows in the dtypes.
        halves = call.output_dtypes or {one.values.dtype for one in call.arguments}
        call.autocast = next((dtype for dtype in _HALVES.values() if dtype in halves), None)
    if backward := request.get("backward"):
        call.upstream = [_tensor_or_none(value) for value in results_of(backward["upstream"])]
        twins = enumerate(backward.get("twins", []))
        call.twins = {at: first for at, first in twins if first != at}
    return call


def _tensor_or_none(value: object) -> Tensor | None:
    return value if isinstance(value, Tensor) else None


class Trial:
    """`on_stage` hears when the device starts on a direction, and, with "", when it has done."""

    def __init__(
        self,
        request: Message,
        operator: Operator,
        device: torch.device,
        on_stage: Callable[[str], None],
    ) -> None:
        self._request, self._on_stage = request, on_stage
        self.device = HOST if operator.name in _ONLY_ON_HOST else device
        self._kind = self.device.type
        self.call = _invocation(request, operator)
        self.sides: dict[str, Side] = {}
        self.judged: dict[str, list[Judged]] = {}
        self.has_raised = False
        self._parts = {FORWARD: request, BACKWARD: request.get("backward", {})}
        self._directions = [FORWARD] * request["judges_forward"]
        self._directions += [BACKWARD] * (self.call.upstream is not None)

    def check(self, is_thorough: bool = False) -> None:
        recorded = self._recorded()
        rate = dropout.rate_of(self.call)
        missing = [direction for direction in self._directions if direction not in recorded]
        if rate is not None and (missing or FORWARD not in recorded):
            recorded, missing = {}, self._directions  # Both directions need the same mask.
        if FORWARD not in recorded:
            self.call.written_unseen = written_unseen(self.call)
        found = (self._replayed(missing) if missing else {}) | recorded
        call, fault = self.call, _narrowing(self.call, found.get(FORWARD, []))
        if rate is not None and FORWARD in found:
            call, fault = dropout.with_mask(call, found, rate)
        if fault:
            evidence = self._evidence(FORWARD, FORWARD in recorded)
            self.sides[self._directions[0]] = {
                "result": "inaccurate",
                "message": fault,
                "evidence": evidence,
            }
            return
        if not any(direction in found for direction in self._directions):
            return
        if recorded:
            products = products_on(self._request["device"].lower(), self._request["settings"])
        else:
            products = products_on(self._kind)
        self.judged = judge(call, found, products, is_thorough)
        if call.twins and BACKWARD in recorded and not _passes(self.judged[BACKWARD]):
            # Two inputs may be equal without being one tensor.
            apart = dataclasses.replace(call, twins={})
            if _passes((judged := judge(apart, found, products, is_thorough))[BACKWARD]):
                self.call, self.judged = apart, judged
        for direction in self.judged.keys() & self._directions:
            evidence = self._evidence(direction, direction in recorded)
            self.sides[direction] = side_of(self.judged[direction], found[direction], evidence)

    def check_overflow(self) -> None:
        """Whether the device and the CPU, both in the recorded dtypes, agree on overflowing."""
        self.call.upstream, self._directions = None, [FORWARD]
        recorded = self._recorded()
        found = recorded or self._replayed([FORWARD])
        if not found:
            return
        if dropout.rate_of(self.call) is None:
            expected_of(self.call)  # It refuses what is random.
        run = Run(self.call, HOST, lambda argument: copy_of(argument.values))
        try:
            on_host = run.forward(self.call.operator.reference, self.call.autocast)
        except Exception as error:
            raise Unchecked(f"It does not run on the CPU ({first_line(error)}).") from error
        here, there = _overflows(found[FORWARD]), _overflows(list(on_host))
        side = {"result": "passed", "evidence": self._evidence(FORWARD, bool(recorded))}
        if here != there:
            places = ("the device", "the CPU") if here else ("the CPU", "the device")
            side |= {
                "result": "overflow",
                "message": "It overflows on {}, but not on {}.".format(*places),
            }
        self.sides[FORWARD] = side

    def _evidence(self, direction: str, is_recorded: bool) -> str:
        if is_recorded:
            return "recorded"
        return "replayed" if self._parts[direction]["has_inputs"] else "rebuilt"

    def _recorded(self) -> Results:
        found: Results = {}
        request, backward = self._request, self._parts[BACKWARD]
        is_whole = request["has_inputs"] and request["has_outputs"]
        if is_whole and (outputs := outputs_in(results_of(request["outputs"]))):
            found[FORWARD] = list(outputs)
        if BACKWARD in self._directions and backward["has_inputs"] and backward["has_outputs"]:
            gradients = [_tensor_or_none(value) for value in results_of(backward["gradients"])]
            ordered = self._of_inputs(gradients) if request["operator"] is None else gradients
            if ordered is not None:
                found[BACKWARD] = ordered
        return found

    def _of_inputs(self, gradients: Gradients) -> Gradients | None:
        """msprobe's gradients are those of the call's last autograd node, whatever that was."""
        pairs = zip(gradients, self.call.arguments, strict=False)
        if any(one is not None and one.shape != own.values.shape for one, own in pairs):
            return None
        run = Run(self.call, HOST, lambda own: own.values.to(widest(own.values.dtype), copy=True))
        try:
            with Float64():
                run.forward(self.call.operator.reference, None)
        except Exception:
            return None  # The judgement will say why.
        return gradients if run.is_one_node() else None

    def _replayed(self, directions: list[str]) -> Results:
        """The results as far as the device gets. The other directions get their sides."""
        call, kernel = self.call, self.call.operator.kernel
        if kernel is None:
            message = "Its results were not recorded, and this machine does not have its kernel."
            self.sides |= {direction: Unchecked(message).side() for direction in directions}
            return {}
        found: Results = {}
        run, stage = self._run_on_device(), FORWARD
        try:
            self._on_stage(stage)
            found[FORWARD] = [dense(output) for output in run.forward(kernel, call.autocast)]
            if BACKWARD in directions:
                self._on_stage(stage := BACKWARD)
                found[BACKWARD] = [None if one is None else dense(one) for one in run.backward()]
        except Exception as error:
            self._on_stage("")
            self.has_raised = True
            failed = stage if stage in directions else directions[0]
            self.sides[failed] = self._side_of_error(error, stage)
            if stage == BACKWARD:
                call.upstream = None
        self._on_stage("")
        return found

    def _run_on_device(self) -> Run:
        def place(argument: Argument) -> Tensor:
            return copy_of(argument.values, HOST if argument.stays_on_host else self.device)

        return Run(self.call, self.device, place)

    def _side_of_error(self, error: Exception, stage: str) -> Side:
        text, call = first_line(error), self.call
        dtypes = {one.values.dtype for one in call.arguments if is_inexact(one.values)}
        is_foreign = self._request["device"] != self.device.type
        if isinstance(error, NotImplementedError) or "not implemented for" in text:
            return Unchecked(f"{self.device} has no kernel for it ({text}).").side()
        if is_foreign and len(dtypes) > 1 and "type" in text.partition(":")[2]:
            return Unchecked(f"{self.device} does not take this mix of dtypes ({text}).").side()
        try:
            expected_of(call)
        except Unchecked:
            is_made_up = not self._request["has_inputs"] and not all(
                is_inexact(argument.values) for argument in call.arguments
            )
            if is_made_up or isinstance(error, TypeError) or text.startswith("_LinAlgError"):
                return Unchecked(f"It does not take the rebuilt arguments ({text}).").side()
        evidence = self._evidence(stage, False)
        return {"result": "crash", "message": f"It raises {text}.", "evidence": evidence}


def _narrowing(call: Invocation, found: list[Tensor | None]) -> str:
    """A result is judged by its own dtype, so that must not be coarser than is due."""
    given = {argument.values.dtype for argument in call.arguments}
    first = next(iter(found), None)
    if first is None or call.autocast or first.dtype not in set(_HALVES.values()) - given:
        return ""
    meta = torch.device("meta")
    try:
        run = Run(call, meta, lambda argument: argument.values.to(meta))
        due = run.forward(call.operator.reference, None)[0].dtype
    except Exception:
        return ""
    is_own = call.operator.reference is call.operator.kernel
    return (
        f"Its dtype is {first.dtype}, and should be {due}." if is_own and due != first.dtype else ""
    )


def _passes(judged: list[Judged]) -> bool:
    return all(one.judge.outcome()["result"] == "passed" for one in judged)


def _overflows(results: list[Tensor | None]) -> bool:
    floats = [one for one in results if one is not None and is_inexact(one)]
    return not all(one.to(widest(one.dtype)).isfinite().all() for one in floats)
