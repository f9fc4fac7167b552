"""What a check has found. docs/compile-check.md describes each member."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

import torch

from tensorprobe import _core

PASS, FAIL, SKIP, WARN = "PASS", "FAIL", "SKIP", "WARN"


class CallId(NamedTuple):
    module: str
    call: int = 0


class Key(NamedTuple):
    """A tensor of a call. `tensor` is the expression that leads to it."""

    which: CallId
    check_type: str
    tensor: str = ""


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

    def __post_init__(self) -> None:
        self.shape = None if self.shape is None else tuple(self.shape)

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
    verdict: str = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        whole = in_core(self)
        self.rows, self.verdict = [TensorDiff(**row) for row in whole.rows], whole.verdict

    @property
    def loss_diff(self) -> float:
        return abs(self.loss_eager - self.loss_compiled)

    @property
    def all_pass(self) -> bool:
        return self.verdict in ("identical", "within_noise")

    @property
    def failures(self) -> list[TensorDiff]:
        return [row for row in self.rows if row.status == FAIL]

    @property
    def diffs(self) -> list[ModuleDiff]:
        calls: dict[CallId, ModuleDiff] = {}
        for row in (row for row in self.rows if row.check_type != "loss"):
            new = ModuleDiff(row.module, call=row.call)
            own = calls.setdefault(CallId(row.module, row.call), new)
            if row.check_type == "note":
                own.note = f"{own.note} {row.note}".lstrip()
            else:
                setattr(own, row.check_type, [*(getattr(own, row.check_type) or ()), row])
        return list(calls.values())


def in_core(result: CompareResult) -> _core.CompileResult:
    return _core.CompileResult(vars(result) | {"rows": [vars(row) for row in result.rows]})


def row_on(key: Key, **members: Any) -> TensorDiff:
    members.update(key.which._asdict(), check_type=key.check_type, tensor=key.tensor)
    return TensorDiff(**members)


def note_on(which: CallId, status: str, note: str) -> TensorDiff:
    return row_on(Key(which, "note"), status=status, note=note)
