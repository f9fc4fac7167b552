"""msprobe's functions for comparing, as calls of the command."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

from tensorprobe._command import run_command
from tensorprobe._paths import StrPath

_MAPPINGS = ("data_mapping", "cell_mapping", "api_mapping", "layer_mapping")
# Stacks and colours are always there, and calls are never paired by their counters.
_WITHOUT_EFFECT = ("stack_mode", "fuzzy_match", "highlight", "is_print_compare_log")


def compare(
    input_param: Mapping[str, Any],
    output_path: StrPath,
    stack_mode: bool = False,
    auto_analyze: bool = True,
    fuzzy_match: bool = False,
    **options: Any,
) -> None:
    """Compare `input_param["npu_json_path"]` with its `"bench_json_path"`, and write the tables.

    The options are the four mappings, `suffix` and `first_diff_analyze`. Raises ValueError if the
    runs could not be judged.
    """
    paths = {
        side: input_param.get(f"{side}_json_path") or input_param.get(f"{side}_path")
        for side in ("npu", "bench", "stack")
    }
    if not paths["npu"] or not paths["bench"]:
        raise ValueError("input_param needs npu_json_path and bench_json_path")
    flags = [f"--stack_path={os.fspath(paths['stack'])}"] if paths["stack"] else []
    _run(paths["npu"], paths["bench"], output_path, flags, auto_analyze=auto_analyze, **options)


def compare_distributed(
    npu_dump_dir: StrPath, bench_dump_dir: StrPath, output_path: StrPath, **options: Any
) -> None:
    """As `compare`, for two step folders."""
    _run(npu_dump_dir, bench_dump_dir, output_path, [], **options)


def ms_graph_compare(inputs: Mapping[str, Any], outputs: StrPath) -> None:
    """As `compare`, for the dumps of two graphs: `inputs["npu_path"]` and its `"bench_path"`.

    The lists `"rank_id"` and `"step_id"` choose a part of them.
    """
    if not inputs.get("npu_path") or not inputs.get("bench_path"):
        raise ValueError("inputs needs npu_path and bench_path")
    flags = [f"--{key}={one}" for key in ("rank", "step") for one in inputs.get(f"{key}_id") or ()]
    _run(inputs["npu_path"], inputs["bench_path"], outputs, flags, auto_analyze=False)


def _run(
    target: StrPath,
    golden: StrPath,
    output: StrPath,
    flags: list[str],
    auto_analyze: bool = True,
    suffix: str = "",
    first_diff_analyze: bool = False,
    **options: Any,
) -> None:
    if unknown := sorted(options.keys() - {*_MAPPINGS, *_WITHOUT_EFFECT}):
        raise TypeError(f"compare takes no keyword {unknown[0]!r}")
    paths = {"target_path": target, "golden_path": golden, "output_path": output}
    paths |= {key: options[key] for key in _MAPPINGS if options.get(key) not in (None, True, False)}
    flags = [*flags, "--xlsx", *(f"--{key}={os.fspath(path)}" for key, path in paths.items())]
    flags += [f"--suffix={suffix}"] * bool(suffix) + ["--advisor"] * bool(auto_analyze)
    flags += ["--diff_analyze"] * bool(first_diff_analyze)
    sys.stdout.flush()
    if run_command(["compare", *flags], as_msprobe=True) != 0:
        raise ValueError(f"could not judge {target} against {golden}; the cause is printed above")


# A dump says itself which framework it is of, so msprobe's functions for MindSpore are the same.
ms_compare = compare
ms_compare_distributed = compare_distributed
