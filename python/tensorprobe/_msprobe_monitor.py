"""msprobe's readers of the monitor's and the gradient probe's files, as calls of the command."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tensorprobe._command import run_command
from tensorprobe._paths import StrPath


@dataclass
class CSV2DBConfig:
    """The arguments of `csv2db`. `process_num` and `step_partition` have no effect."""

    monitor_path: StrPath
    time_start: str | None = None
    time_end: str | None = None
    process_num: int = 1
    data_type_list: Sequence[str] | None = None
    output_dirpath: StrPath | None = None
    step_partition: int = 500


def csv2db(config: CSV2DBConfig) -> None:
    """Write the series to monitor_metrics.db. Raises ValueError unless all could be read."""
    _convert("csv2db", config)


def csv2tensorboard_by_step(
    monitor_path: StrPath,
    time_start: str | None = None,
    time_end: str | None = None,
    process_num: int = 1,
    data_type_list: Sequence[str] | None = None,
    output_dirpath: StrPath | None = None,
) -> None:
    """Write the series as TensorBoard's events. Raises ValueError unless all could be read.

    The times, such as "Dec25_13-14-57", choose among the ranks' folders.
    """
    choice = (monitor_path, time_start, time_end, process_num, data_type_list, output_dirpath)
    _convert("csv2tensorboard_by_step", CSV2DBConfig(*choice))


class GradComparator:
    """Compares the signs of the gradients that two runs of the gradient probe saved."""

    @classmethod
    def compare_distributed(cls, path1: StrPath, path2: StrPath, output_dir: StrPath) -> None:
        """Write rank<R>/similarities.csv and trend.html. Raises ValueError without signs."""
        summary = Path(output_dir, "summary.json")
        summary.unlink(missing_ok=True)
        runs = [os.fspath(path1), os.fspath(path2)]
        _run(["trend", f"--output_path={os.fspath(output_dir)}", "--", *runs])
        if not summary.exists() or not json.loads(summary.read_bytes())["similarities"]:
            raise ValueError(f"{runs[0]} and {runs[1]} have no signs of a common rank and step")


def _convert(command: str, config: CSV2DBConfig) -> None:
    names = ("monitor_path", "time_start", "time_end", "output_dirpath")
    flags = [f"--{name}={os.fspath(value)}" for name in names if (value := getattr(config, name))]
    kinds = config.data_type_list or ()
    flags += [f"--data_type={kind}" for kind in ([kinds] if isinstance(kinds, str) else kinds)]
    if _run([command, *flags]) != 0:
        raise ValueError(f"could not convert {config.monitor_path}; the cause is printed above")


def _run(arguments: Sequence[str]) -> int:
    sys.stdout.flush()
    return run_command(arguments)
