"""A result in the terminal, and as a table."""

from __future__ import annotations

import collections
import itertools
import math
from pathlib import Path

from tensorprobe import _core
from tensorprobe.pytorch._compile_check.results import (
    BACKWARD_CHECKS,
    FAIL,
    FORWARD_CHECKS,
    LOSS,
    PASS,
    SKIP,
    WARN,
    CompareResult,
    TensorDiff,
)

_COLUMNS = """module_name check_type tensor_index status max_abs_diff mean_abs_diff max_rel_diff
    shape note tensor call step rank error allowed""".split()
_MOST_LINES = 40  # In a section, of calls that pass.
_STATUSES = (FAIL, WARN, PASS, SKIP)
_SUBJECTS = {
    "fwd_input": "In the whole run, the input {}",
    "fwd_output": "Its {}",
    "fwd_state": "What it leaves in {}",
    "grad_output": "In the whole run, the gradient of its {}",
    "grad_input": "The gradient of {}",
    "grad_param": "The gradient of {}",
    "loss": "The {}",
}


def _line(text: str, indent: str = "") -> str:
    return _core.paragraph(text, indent)


def _title(row: TensorDiff) -> str:
    return f"{row.module} (call {row.call})" if row.call else row.module


def _rank(row: TensorDiff) -> tuple[int, float]:
    """The worst comes first."""
    return _STATUSES.index(row.status), -row.error if row.error > 0 else 0


def _figures(row: TensorDiff) -> str:
    if row.max_abs == 0 and row.status == PASS:
        return "identical"
    if math.isnan(row.error):
        return f"{row.tensor}: {row.note}"
    return f"{row.tensor}: error {row.error:.1e}, allowed {row.allowed:.1e}"


def _section(heading: str, rows: list[TensorDiff]) -> str:
    """A line for each call, on its worst tensor."""
    worst = [min(group, key=_rank) for _, group in itertools.groupby(rows, _title)]
    shown = [row for at, row in enumerate(worst) if at < _MOST_LINES or row.status == FAIL]
    width = max((len(_title(row)) for row in shown), default=0)
    lines = [_line(f"{row.status}  {_title(row):{width}}  {_figures(row)}", "  ") for row in shown]
    if len(shown) < len(worst):
        lines.append(f"  and {len(worst) - len(shown)} more, none of which fails\n")
    return f"{heading}\n{''.join(lines)}\n" if lines else ""


def _notes(rows: list[TensorDiff]) -> str:
    names = collections.defaultdict(list)
    for row in sorted(rows, key=_rank):
        names[row.status, row.note].append(_title(row))
    lines = []
    for (status, note), titles in names.items():
        more = f" and {len(titles) - 3} more" if len(titles) > 3 else ""
        lines.append(_line(f"{status}  {', '.join(titles[:3])}{more}: {note}", "  "))
    return f"Not compared\n{''.join(lines)}\n" if lines else ""


def _calls(result: CompareResult, checks: tuple[str, ...]) -> int:
    return len({(row.module, row.call) for row in result.rows if row.check_type in checks})


def _verdict(result: CompareResult) -> str:
    forward = _calls(result, ("fwd_output", "fwd_state"))
    backward = _calls(result, ("grad_input", "grad_param"))
    coverage = f"Calls compared: {forward} forward, {backward} backward."
    if result.all_pass:
        how = "identical to" if result.verdict == "identical" else "within rounding of"
        return _line(f"RESULT: ALL PASS. Compiled code is {how} eager. {coverage}")
    if not result.failures:
        is_empty = not any(row.status == WARN for row in result.rows)
        reason = "Some calls could not be checked."
        if is_empty:
            reason = "No compiled module ran. Mark modules, then install, then run a step."
        return _line(f"RESULT: INCONCLUSIVE. {reason} {coverage}")
    first, *_ = result.failures
    way = "backward" if first.check_type in BACKWARD_CHECKS else "forward"
    text = _line(f"RESULT: FAIL. {_title(first)} departs from eager, {way}. {coverage}")
    text += _line(f"{_SUBJECTS[first.check_type].format(first.tensor)}: {first.note}", "  ")
    others = list({row.module: None for row in result.failures if row.module != first.module})
    if others:
        more = f" and {len(others) - 3} more" if len(others) > 3 else ""
        text += _line(f"Also: {', '.join(others[:3])}{more}.", "  ")
    return text


def _losses(result: CompareResult) -> str:
    losses = {"eager": result.loss_eager, "compiled": result.loss_compiled}
    return " ".join(f"{side}={loss:.6f}" for side, loss in losses.items() if not math.isnan(loss))


def answer(result: CompareResult) -> str:
    def of(*checks: str) -> list[TensorDiff]:
        return [row for row in result.rows if row.check_type in checks]

    losses = _losses(result)
    return (
        f"torch.compile check, step {result.step}, rank {result.rank}"
        + (f"; loss: {losses}\n\n" if losses else "\n\n")
        + _section("Forward", of(*FORWARD_CHECKS))
        + _section("Backward", of(*BACKWARD_CHECKS))
        + _notes(of("note"))
        + _verdict(result)
    )


def write_table(result: CompareResult, path: Path) -> None:
    """The first row has the verdict, as in msprobe's."""

    def cells(row: TensorDiff, index: int, shape: str) -> list[str | float | None]:
        figures = (row.max_abs, row.mean_abs, row.max_rel, row.error, row.allowed)
        known = [None if math.isnan(figure) else figure for figure in figures]
        place = (row.tensor, row.call, result.step, result.rank)
        start = (row.module, row.check_type, index, row.status)
        return [*start, *known[:3], shape, row.note, *place, *known[3:]]

    status = PASS if result.all_pass else FAIL if result.failures else WARN
    whole = TensorDiff(status, max_abs=result.loss_diff, note=result.verdict)
    whole.module, whole.check_type = LOSS, "loss"
    table = [cells(whole, 0, _losses(result))]
    counts: collections.Counter[tuple[str, int, str]] = collections.Counter({(LOSS, 0, "loss"): 1})
    for row in result.rows:
        key = (row.module, row.call, row.check_type)
        table.append(cells(row, counts[key], "" if row.shape is None else str(row.shape)))
        counts[key] += 1
    _core.write_csv(path, [_COLUMNS, *table])
