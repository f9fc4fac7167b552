"""Writes a call's tensors, and a script that shows its error with PyTorch alone.

Whatever comes from the recording enters the script as a literal.
"""

from __future__ import annotations

import keyword
import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tensorprobe.pytorch._replay import dropout
from tensorprobe.pytorch._replay.invocation import Device, Invocation, Shape
from tensorprobe.pytorch._replay.judgement import BACKWARD, Judged
from tensorprobe.pytorch._replay.trial import Trial

_HEAD = '''\
"""Holds one PyTorch call against its float64 result. It needs only the .pt file beside it.

Without an argument it judges the result that was first seen, and that of this machine.
With a device, such as cuda:0, it judges that alone. It exits with 1 if a result is wrong.
"""

import sys
from pathlib import Path

import torch

data = torch.load(Path(__file__).with_suffix(".pt"), weights_only=True)


def load(name, device):
    """An input, with the strides that it had."""
    tensor = data[name]
    memory = tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.itemsize], [1], 0)
    return memory.to(device, copy=True).as_strided(tensor.shape, tensor.stride()).detach()
'''

_TAIL = '''\
def is_right(place, results):
    """`limit` is the most that rounding explains in an element, and `usual` what is typical."""
    verdicts = []
    for check in data["checks"]:
        title, expected = f"{place}, {check['name']}", check["expected"]
        result = torch.as_tensor(results[check["index"]]).detach().cpu()
        if result.shape != expected.shape:
            print(f"{title}: WRONG: shape {list(result.shape)}, not {list(expected.shape)}")
            return False
        is_equal = (result == expected.to(result.dtype)) | (result.isnan() & expected.isnan())
        wide = torch.promote_types(expected.dtype, torch.int64)
        error = (result.to(wide) - expected.to(wide)).abs().double().masked_fill(is_equal, 0)
        wrong = int((~(error <= check["limit"])).sum())
        spread = float((error / check["usual"]).nan_to_num(0)[expected != 0].square().mean().sqrt())
        verdicts.append(wrong == 0 and not spread > check["most_spread"])
        print(f"{title}: {'right' if verdicts[-1] else 'WRONG'}")
        if not verdicts[-1]:
            worst = (error / check["limit"]).masked_fill(is_equal, 0).argmax()
            found, due = result.flatten()[worst].item(), expected.flatten()[worst].item()
            print(f"  {wrong} of {error.numel()} elements are beyond rounding")
            print(f"  the errors are {spread:.3g} times the usual")
            print(f"  element {worst} is {found}, not {due}")
    return all(verdicts)


verdicts = []
if len(sys.argv) == 1 and data["checks"]:
    verdicts.append(is_right("as first seen", data["seen"]))
'''

_END = "sys.exit(0 if verdicts and all(verdicts) else 1)\n"


def literal(value: Any, names: dict[int, str]) -> str:
    """`names` has the text for tensors, and for whatever else has no literal, by their ids."""
    if id(value) in names:
        return names[id(value)]
    if isinstance(value, Device):
        return '"cpu"' if value.is_host else "device"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k!r}: {literal(v, names)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(literal(item, names) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        return f"{type(value).__name__}({str(value)!r})"
    return repr(value)


def parameters_text(args: Sequence[Any], kwargs: dict[str, Any], names: dict[int, str]) -> str:
    parts = [literal(value, names) for value in args]
    for key, value in kwargs.items():
        is_name = key.isascii() and key.isidentifier() and not keyword.iskeyword(key)
        parts.append(
            f"{key}={literal(value, names)}" if is_name else "**" + literal({key: value}, names)
        )
    return ", ".join(parts)


def _call_text(call: Invocation, names: dict[int, str]) -> str:
    source = str(call.operator.source)
    if source.startswith("torch.Tensor.") and not callable(getattr(Tensor, source[13:])):
        return f"{literal(call.args[0], names)}.{source[13:]}"
    args, kwargs = (
        (call.args[:1], {}) if source == "torch.Tensor.clone" else (call.args, call.kwargs)
    )
    return f"{source}({parameters_text(args, kwargs, names)})"


def _outputs_text(shape: Shape | None) -> str:
    """An expression that lists the tensors of the call's result."""
    if shape is None:
        return "result if isinstance(result, (list, tuple)) else [result]"
    returned = (
        "[one for one in result if torch.is_tensor(one)]" if shape.returns is list else "[result]"
    )
    changed = "[" + ", ".join(f"x{at}" for at in shape.unreturned) + "]"
    if shape.returns is type(None):
        return changed
    return f"{returned} + {changed}" if shape.unreturned else returned


def _run_text(trial: Trial, direction: str) -> str:
    call, shape = trial.call, trial.call.shape
    arguments = call.arguments
    names = {id(one): f"x{call.twins.get(at, at)}" for at, one in enumerate(arguments)}
    lines, gradients = [], []
    for at, one in enumerate(arguments):
        name = leaf = names[id(one)]
        first = call.twins.get(at, at)
        wants_gradient = direction == BACKWARD and call.wants_gradient(one)
        if wants_gradient and (shape is None or first in shape.written):
            leaf = f"leaf{first}"
        gradients.append(f"{leaf}.grad")
        if at == first:
            loaded = f'load("{name}", {literal(Device(one.stays_on_host), names)})'
            loaded += ".requires_grad_()" * wants_gradient
            lines.append(f"{leaf} = {loaded}  # {one.values.dtype}, {list(one.values.shape)}")
            lines += [f"{name} = {leaf}.clone()"] * (leaf != name)
    if call.autocast:
        lines.append(f"with torch.autocast(torch.device(device).type, {call.autocast}):")
    lines.append("    " * bool(call.autocast) + f"result = {_call_text(call, names)}")
    if direction == BACKWARD:
        lines += [
            f'for output, upstream in zip({_outputs_text(shape)}, data["upstream"]):',
            "    if upstream is not None and output.requires_grad:",
            "        output.backward(upstream.to(output), retain_graph=True)",
            f"return [{', '.join(gradients)}]",
        ]
    else:
        lines.append(f"return {_outputs_text(shape)}")
    return "def run(device):\n" + textwrap.indent("\n".join(lines), "    ")


def check_of(judged: Judged, direction: str) -> dict[str, Any]:
    def per_element(content: bytearray) -> Tensor:
        if not content:
            return torch.zeros(judged.expected.shape, dtype=torch.float64)
        values = torch.frombuffer(content, dtype=torch.float64).nan_to_num(0, math.inf)
        # Complex ones have two parts.
        return values.view(*judged.expected.shape, -1).square().sum(-1).sqrt()

    return {
        "index": judged.index,
        "name": f"gradient of x{judged.index}"
        if direction == BACKWARD
        else f"output {judged.index}",
        "expected": judged.expected,
        "limit": per_element(judged.judge.limits()).masked_fill(~judged.expected.isfinite(), 0),
        "usual": per_element(judged.judge.deviations()),
        "most_spread": judged.judge.spread_limit,
    }


def heading(name: str, trial: Trial, direction: str, circumstance: str) -> str:
    """A comment that says what was found."""
    side = trial.sides.get(direction, {})
    messages = [part.get("message", "") for part in side.get("outputs", [side])]
    title = f"{name.removesuffix('.forward')}, {direction}, {circumstance}."
    text = " ".join([title, *filter(None, messages[:4])])
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.fill(printable, 100, initial_indent="# ", subsequent_indent="# ")


def write_script(stem: Path, name: str, trial: Trial, direction: str) -> str:
    """Returns what the script's name adds to `stem`."""
    call, judged = trial.call, trial.judged.get(direction, [])
    data: dict[str, Any] = {f"x{at}": one.values for at, one in enumerate(call.arguments)}
    data["upstream"] = call.fitted_upstream() if direction == BACKWARD else []
    data["checks"] = [check_of(one, direction) for one in judged]
    data["seen"] = {one.index: one.result for one in judged}
    parts = [_HEAD, heading(name, trial, direction, f"with PyTorch {torch.__version__}")]
    source = call.operator.source
    if source is None or dropout.rate_of(call) is not None:
        reason = "It is random" if source else "Its kernel is no part of PyTorch"
        parts[-1] += f"\n# {reason}, so it is not run again.\n"
        parts[-1] += _TAIL.replace("len(sys.argv) == 1 and ", "") + _END
    else:
        condition = ""
        if not source.startswith("torch.ops.aten") and source.startswith(
            ("torch.ops.", "torch_npu")
        ):
            parts[-1] += f"\n# Import what defines {source} here, to run it again."
            condition = _condition_for(source)
        parts[-1] += "\n" + _run_text(trial, direction) + "\n"
        parts.append(_TAIL + _rerun_text(trial.device, condition) + _END)
    stem.parent.mkdir(parents=True, exist_ok=True)
    torch.save(data, f"{stem}.{direction}.pt")
    Path(f"{stem}.{direction}.py").write_text("\n\n".join(parts), encoding="utf-8")
    return f".{direction}.py"


def _condition_for(source: str) -> str:
    if source.startswith("torch_npu"):
        return '"torch_npu" in globals()'
    _, _, space, name = source.split(".")[:4]
    return f"hasattr(torch.ops.{space}, {name!r})"


def _rerun_text(device: torch.device, condition: str) -> str:
    default = '"cpu"'
    if device.type != "cpu":
        is_there = f'hasattr(torch, "{device.type}") and torch.{device.type}.is_available()'
        default = f'("{device.type}" if {is_there} else "cpu")'
    rerun = 'verdicts.append(is_right(f"here on {device}", run(device)))\n'
    choice = f"device = sys.argv[1] if len(sys.argv) > 1 else {default}\n"
    return choice + (f"if {condition}:\n    {rerun}" if condition else rerun)


def tensors_by_slot(trial: Trial, direction: str) -> dict[str, Tensor]:
    """Under msprobe's names."""
    call = trial.call
    inputs = [argument.values for argument in call.arguments]
    files = dict(enumerate(call.fitted_upstream() if direction == BACKWARD else inputs))
    named = {f"input.{at}": tensor for at, tensor in files.items() if tensor is not None}
    for one in trial.judged.get(direction, []):
        named |= {
            f"output.bench.{one.index}": one.expected,
            f"output.device.{one.index}": one.result,
        }
    return named


def save_tensors(stem: Path, trial: Trial, direction: str) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    for slot, tensor in tensors_by_slot(trial, direction).items():
        torch.save(tensor, f"{stem}.{direction}.{slot}.pt")
