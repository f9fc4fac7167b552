"""What a check has found. docs/compile-check.md describes each member."""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

import torch

PASS, FAIL, SKIP, WARN = "PASS", "FAIL", "SKIP", "WARN"
FORWARD_CHECKS = ("fwd_input", "fwd_output", "fwd_state")
BACKWARD_CHECKS = ("grad_output", "grad_input", "grad_param")
LOSS = "LOSS"

# The type of a check, and the expression that leads to its tensor.
Key = tuple[str, str]


class CallId(NamedTuple):
    module: str
    call: int = 0


@dataclasses.dataclass
class TensorDiff:
    """One compiled tensor against eager's, or a note on a module."""

    status: str
    shape: tuple[int, ...] | None = None
    max_abs: float = math.nan
    mean_abs: float = math.nan
    max_rel: float = math.nan
    error: float = math.nan
    allowed: float = math.nan
    note: str = ""
    module: str = ""
    call: int = 0
    check_type: str = "note"
    tensor: str = ""

    @property
    def allclose(self) -> bool:
        return self.status == PASS


@dataclasses.dataclass
class ModuleDiff:
    """One call of a module. What was not compared is None."""

    name: str
    fwd_input: list[TensorDiff] | None = None
    fwd_output: list[TensorDiff] | None = None
    grad_input: list[TensorDiff] | None = None
    grad_output: list[TensorDiff] | None = None
    note: str = ""
    fwd_state: list[TensorDiff] | None = None
    grad_param: list[TensorDiff] | None = None
    call: int = 0


@dataclasses.dataclass
class CompareResult:
    loss_eager: float
    loss_compiled: float
    rows: list[TensorDiff]
    cast_dtype: torch.dtype | None = None
    step: int = 0
    rank: int = 0

    @property
    def loss_diff(self) -> float:
        return abs(self.loss_eager - self.loss_compiled)

    @property
    def diffs(self) -> list[ModuleDiff]:
        calls: dict[CallId, ModuleDiff] = {}
        for row in self.rows:
            if row.check_type == "loss":
                continue
            own = calls.setdefault(
                CallId(row.module, row.call), ModuleDiff(row.module, call=row.call)
            )
            if row.check_type == "note":
                own.note = f"{own.note} {row.note}".lstrip()
            else:
                setattr(own, row.check_type, [*(getattr(own, row.check_type) or ()), row])
        return list(calls.values())

    @property
    def failures(self) -> list[TensorDiff]:
        return [row for row in self.rows if row.status == FAIL]

    @property
    def verdict(self) -> str:
        if self.failures:
            return "diverged"
        compared = [row for row in self.rows if row.status == PASS]
        has_results = any(row.check_type in ("fwd_output", "fwd_state", "grad_input", "grad_param") for row in compared)
        if not has_results or any(row.status == WARN for row in self.rows):
            return "inconclusive"
        return "identical" if all(row.max_abs == 0 for row in compared) else "within_noise"

    @property
    def all_pass(self) -> bool:
        return self.verdict in ("identical", "within_noise")


def rows_of(call: CallId, diffs: dict[Key, TensorDiff]) -> list[TensorDiff]:
    order = (*FORWARD_CHECKS, *BACKWARD_CHECKS, "loss")
    return [
        dataclasses.replace(diff, module=call.module, call=call.call, check_type=kind, tensor=path)
        for (kind, path), diff in sorted(diffs.items(), key=lambda item: order.index(item[0][0]))
    ]


def note_on(call: CallId, status: str, note: str) -> TensorDiff:
    return TensorDiff(status, note=note, module=call.module, call=call.call)
