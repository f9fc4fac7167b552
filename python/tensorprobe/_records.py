"""A recording and a comparison as lists of flat dicts, which `pandas.DataFrame` takes."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tensorprobe import _core
from tensorprobe._paths import StrPath

Row = dict[str, Any]


class Comparison(NamedTuple):
    """The members of summary.json, and the rows of the table."""

    verdict: str
    findings: list[Row]
    coverage: dict[str, int]
    problems: list[str]
    notes: list[str]
    rows: list[Row]

    def __repr__(self) -> str:
        causes = [finding["name"] for finding in self.findings]
        return f"<Comparison {self.verdict}, findings {causes}, {len(self.rows)} rows>"


def read(
    path: StrPath,
    *,
    name: str = "",
    module: str = "",
    step: int | None = None,
    rank: int | None = None,
) -> list[Row]:
    """A row for each tensor and argument of a recording, ours or msprobe's.

    The keywords select as those of `tensorprobe show` do. Each file that is missing or broken gives
    a warning. Raises ValueError if that leaves no row.
    """
    rows, problems = _core.read_rows(Path(path), name, module, step, rank)
    if problems and not rows:
        raise ValueError("\n".join(problems))
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    return rows


def compare(
    target: StrPath,
    golden: StrPath,
    *,
    exact: bool = False,
    noise: StrPath | None = None,
    ignore: str | Iterable[str] = (),
    tolerance: float | Mapping[str, float] | None = None,
    data_mapping: StrPath | None = None,
    cell_mapping: StrPath | None = None,
    api_mapping: StrPath | None = None,
    layer_mapping: StrPath | None = None,
) -> Comparison:
    """What `tensorprobe compare` finds, with its options. It writes and prints nothing.

    A recording that cannot be read makes the verdict "inconclusive". Raises ValueError for an
    option or a mapping file that cannot be used.
    """
    if exact and (noise is not None or tolerance is not None):
        raise ValueError("exact excludes noise and tolerance")
    patterns, tolerances = option_texts(ignore, tolerance)
    mappings = map(_path, (data_mapping, cell_mapping, api_mapping, layer_mapping))
    summary, rows = _core.compare_rows(
        Path(target), Path(golden), exact, _path(noise), patterns, tolerances, *mappings
    )
    return Comparison._make([*(summary[key] for key in Comparison._fields[:-1]), rows])


def option_texts(
    ignore: str | Iterable[str], tolerance: float | Mapping[str, float] | None
) -> tuple[list[str], list[str]]:
    """The values of `--ignore` and of `--tolerance`."""
    if isinstance(tolerance, Mapping):
        tolerances = [f"{pattern}={error}" for pattern, error in tolerance.items()]
    else:
        tolerances = [] if tolerance is None else [str(tolerance)]
    return [ignore] if isinstance(ignore, str) else list(ignore), tolerances


def _path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)
