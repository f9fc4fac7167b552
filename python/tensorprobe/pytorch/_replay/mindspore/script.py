"""Writes a call's tensors, and a script that shows its error with MindSpore alone.

Whatever comes from the recording enters the script as a literal.
"""

from __future__ import annotations

import inspect
import tempfile
import textwrap
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tensorprobe import _core
from tensorprobe._nesting import leaves
from tensorprobe.pytorch._host import view_of
from tensorprobe.pytorch._references.mindspore.spelling import parameters_of
from tensorprobe.pytorch._replay import dropout
from tensorprobe.pytorch._replay.invocation import Device, Invocation
from tensorprobe.pytorch._replay.judgement import BACKWARD
from tensorprobe.pytorch._replay.layout import axes_in_memory
from tensorprobe.pytorch._replay.script import (
    check_of,
    heading,
    literal,
    parameters_text,
    tensors_by_slot,
)
from tensorprobe.pytorch._replay.trial import Trial

_HEAD = '''\
"""Holds one MindSpore call against its float64 result. It needs only the .npz file beside it.

Without an argument it judges the result that was first seen, and that of this machine.
With a device, such as Ascend:0, it judges that alone. It exits with 1 if a result is wrong.
"""

import sys
from pathlib import Path

import numpy as np

data = np.load(Path(__file__).with_suffix(".npz"))
'''

_LOAD = '''\
def load(name, dtype, order=None):
    """`order` is that of its axes in memory."""
    if order is None:
        return mindspore.Tensor(data[name]).astype(dtype)
    stored = mindspore.Tensor(data[name].transpose(order).copy()).astype(dtype)
    return stored.permute(*np.argsort(order).tolist())


def listed(result):
    return list(result) if isinstance(result, (list, tuple)) else [result]


def array(value):
    if not isinstance(value, mindspore.Tensor):
        return np.asarray(value)
    return (value.float() if value.dtype == mindspore.bfloat16 else value).asnumpy()
'''

_JUDGE = '''\
def is_right(place, results):
    """`limit` is the most that rounding explains in an element, and `usual` what is typical."""
    verdicts = []
    for index, name, most_spread in checks:
        title, result = f"{place}, {name}", results[index]
        expected, limit, usual = (data[f"{key}{index}"] for key in ("expected", "limit", "usual"))
        if result.shape != expected.shape:
            print(f"{title}: WRONG: shape {list(result.shape)}, not {list(expected.shape)}")
            return False
        with np.errstate(all="ignore"):
            is_equal = result == expected.astype(result.dtype)
            is_equal |= np.isnan(result) & np.isnan(expected)
            wide = np.promote_types(expected.dtype, np.int64)
            error = np.where(is_equal, 0, np.abs(result.astype(wide) - expected.astype(wide)))
            ratios = np.nan_to_num(error / usual, nan=0)[expected != 0]
            spread = np.sqrt(np.square(ratios).sum() / max(ratios.size, 1))
            excess = np.where(is_equal, 0, error / limit)
        wrong = int((~(error <= limit)).sum())
        verdicts.append(wrong == 0 and not spread > most_spread)
        print(f"{title}: {'right' if verdicts[-1] else 'WRONG'}")
        if not verdicts[-1]:
            worst = excess.argmax()
            print(f"  {wrong} of {error.size} elements are beyond rounding")
            print(f"  the errors are {spread:.3g} times the usual")
            print(f"  element {worst} is {result.flat[worst]}, not {expected.flat[worst]}")
    return all(verdicts)


verdicts = []
if len(sys.argv) == 1 and checks:
    verdicts.append(is_right("as first seen", {at: data[f"seen{at}"] for at, _, _ in checks}))
'''

_RERUN = """\
if len(sys.argv) > 1:
    target, _, number = sys.argv[1].partition(":")
    if number or target != mindspore.get_context("device_target"):
        mindspore.set_device(target, int(number) if number else None)
device = mindspore.get_context("device_target")
try:
    results = [array(result) for result in run(device)]
except Exception as error:
    if not verdicts:
        raise
    print(f"here on {device}: it does not run: {str(error).splitlines()[0]}")
else:
    verdicts.append(is_right(f"here on {device}", results))
"""

_END = "sys.exit(0 if verdicts and all(verdicts) else 1)\n"


def _dtype_text(dtype: torch.dtype) -> str:
    return "mindspore.bool_" if dtype == torch.bool else str(dtype).replace("torch", "mindspore")


def _call_text(call: Invocation, names: dict[int, str]) -> str:
    source = str(call.operator.source)
    place, _, name = source.rpartition(".")
    if source == "mindspore.Tensor.T":
        return f"{literal(call.args[0], names)}.T"
    if place != "mindspore.ops" or not name[0].isupper():
        return f"{source}({parameters_text(call.args, call.kwargs, names)})"
    kinds = {key: one.kind for key, one in parameters_of(call.operator.reference).items()}
    # A reference that takes any keyword hands it to the constructor, if that takes some.
    other = (
        inspect.Parameter.KEYWORD_ONLY if inspect.Parameter.KEYWORD_ONLY in kinds.values() else None
    )
    options = {
        key: value
        for key, value in call.kwargs.items()
        if kinds.get(key, other) is inspect.Parameter.KEYWORD_ONLY
    }
    of_call = {key: value for key, value in call.kwargs.items() if key not in options}
    constructor = f"getattr(mindspore.ops, {name!r}, None) or mindspore.ops.auto_generate.{name}"
    made = f"({constructor})({parameters_text((), options, names)})"
    return f"{made}({parameters_text(call.args, of_call, names)})"


def _run_text(call: Invocation, direction: str) -> str:
    arguments = call.arguments
    names = {id(one): f"x{call.twins.get(at, at)}" for at, one in enumerate(arguments)}
    for leaf in leaves((call.args, call.kwargs)):
        if isinstance(leaf, torch.dtype):
            names[id(leaf)] = _dtype_text(leaf)
        elif isinstance(leaf, Device) and leaf.is_host:
            names[id(leaf)] = '"CPU"'
    lines = []
    for at, one in enumerate(arguments):
        values = one.values
        order = axes_in_memory(values)
        layout = "" if values.is_contiguous() else f", {order}"
        loaded = f'x{at} = load("x{at}", {_dtype_text(values.dtype)}{layout})'
        lines += [f"{loaded}  # {list(values.shape)}"] * (at not in call.twins)
    casts = {
        id(one): f"{names[id(one)]}.astype({_dtype_text(call.autocast)})"
        for one in arguments
        if call.autocast and one.values.is_floating_point() and one.values.dtype != call.autocast
    }
    result = f"listed({_call_text(call, names | casts)})"
    if call.operator.name == "__setitem__":
        result = f"{result} and [x0]"
    if direction != BACKWARD:
        lines.append(f"return {result}")
    else:
        wanted = {
            at: names[id(one)] for at, one in enumerate(arguments) if call.wants_gradient(one)
        }
        inputs = ", ".join(dict.fromkeys(wanted.values()))
        lines += [
            "",
            f"def weighted({inputs}):",
            f"    outputs = {result}",
            '    given = [at for at in range(len(outputs)) if f"upstream{at}" in data]',
            '    terms = [outputs[at] * load(f"upstream{at}", outputs[at].dtype) for at in given]',
            "    return tuple(terms)",
            "",
            f"{inputs}, = mindspore.ops.GradOperation(get_all=True)(weighted)({inputs})",
            f"return [{', '.join(wanted.get(at, 'None') for at in range(len(arguments)))}]",
        ]
    return "def run(device):\n" + textwrap.indent("\n".join(lines), "    ")


def _write_arrays(path: Path, tensors: dict[str, Tensor]) -> None:
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(path, "w") as archive:
        for name, tensor in tensors.items():
            _core.write_npy(file := Path(folder, "one.npy"), view_of(tensor))
            archive.write(file, f"{name}.npy")


def write_script(stem: Path, name: str, trial: Trial, direction: str) -> str:
    """Returns what the script's name adds to `stem`."""
    call, checks = trial.call, []
    data = {f"x{at}": one.values for at, one in enumerate(call.arguments)}
    for at, gradient in enumerate(call.fitted_upstream() if direction == BACKWARD else []):
        if gradient is not None and gradient.is_floating_point() and gradient.any():
            data[f"upstream{at}"] = gradient
    for judged in trial.judged.get(direction, []):
        check: dict[str, Any] = check_of(judged, direction) | {"seen": judged.result}
        data |= {
            f"{key}{judged.index}": check[key] for key in ("expected", "limit", "usual", "seen")
        }
        checks.append((judged.index, check["name"], check["most_spread"]))
    title = heading(name, trial, direction, "against PyTorch in float64")
    title += f"\nchecks = {literal(checks, {})}"
    if call.operator.source is None or dropout.rate_of(call) is not None:
        reason = "It is random" if call.operator.source else "Its kernel is no part of MindSpore"
        judge = _JUDGE.replace("len(sys.argv) == 1 and ", "")
        parts = [_HEAD, f"{title}\n# {reason}, so it is not run again.\n", judge + _END]
    else:
        head = _HEAD.replace("import numpy", "import mindspore\nimport numpy")
        run = f"{title}\n\n\n{_run_text(call, direction)}\n"
        parts = [head, _LOAD, run, _JUDGE + _RERUN + _END]
    stem.parent.mkdir(parents=True, exist_ok=True)
    _write_arrays(Path(f"{stem}.{direction}.npz"), data)
    Path(f"{stem}.{direction}.py").write_text("\n\n".join(parts), encoding="utf-8")
    return f".{direction}.py"


def save_tensors(stem: Path, trial: Trial, direction: str) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    for slot, tensor in tensors_by_slot(trial, direction).items():
        _core.write_npy(Path(f"{stem}.{direction}.{slot}.npy"), view_of(tensor))
