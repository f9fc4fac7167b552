"""Builds the values that check/call_request.cpp describes."""

from __future__ import annotations

import base64
import math
import os
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tensorprobe import _core
from tensorprobe._refusal import LeftOut, Unchecked, Unreadable, first_line
from tensorprobe.pytorch._host import view_of
from tensorprobe.pytorch._replay.invocation import HOST, Argument, Device
from tensorprobe.pytorch._replay.layout import laid_out

Message = dict[str, Any]

_DEVICE = re.compile(r"[A-Za-z]+(:(\d+|None))?")
_CONSTANTS = {
    "torch.dtype": torch.dtype,
    "torch.layout": torch.layout,
    "torch.memory_format": torch.memory_format,
}


def path_of(encoded: str) -> Path:
    return Path(os.fsdecode(base64.b64decode(encoded)))


def _walk(value: Message | None, on_tensor: Any, on_plain: Any) -> Any:
    if value is None:
        return None
    ((kind, content),) = value.items()
    if kind == "dict":
        return {key: _walk(item, on_tensor, on_plain) for key, item in content.items()}
    if kind in ("list", "tuple"):
        items = [_walk(item, on_tensor, on_plain) for item in content]
        return items if kind == "list" else tuple(items)
    return on_tensor(content) if kind == "tensor" else on_plain(content)


def arguments_of(request: Message, name: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """With an Argument for each tensor, and a Device for each device."""
    was_on_host = request["device"].lower() in ("", "cpu")

    def argument(tensor: Message) -> Argument:
        values = tensor_of(tensor)
        if strides := tensor.get("strides"):
            values = laid_out(values, strides, HOST)
        stays = not was_on_host and tensor["device"].lower() == "cpu"
        return Argument(values, tensor["requires_grad"], stays)

    def retargeted(value: Any, is_device: bool) -> Any:
        if isinstance(value, str) and is_device and _DEVICE.fullmatch(value):
            if value.startswith("meta"):
                raise LeftOut("It is on the meta device, which has no values.")
            return Device(is_host=value.lower().startswith("cpu") and not was_on_host)
        if isinstance(value, str) and name == "type":  # As in "torch.cuda.FloatTensor".
            return re.sub(r"^torch\.\w+\.", "torch.", value)
        return Device(is_host=False) if type(value) is int and is_device else value

    def plain(value: Message) -> Any:
        is_device = value.get("type") == "torch.device"
        return retargeted(str(value.get("value")), True) if is_device else _plain(value)

    args = _walk({"tuple": request["args"]}, argument, plain)
    kwargs = _walk({"dict": request["kwargs"]}, argument, plain)
    return (
        tuple(
            retargeted(value, name in ("to", "move_to") and isinstance(value, str))
            for value in args
        ),
        {key: retargeted(value, key == "device") for key, value in kwargs.items()},
    )


def results_of(values: list[Message | None]) -> list[Any]:
    """Tensors and numbers, and None for anything else."""

    def number(value: Message) -> Any:
        return _plain(value) if value.get("type") in ("bool", "int", "float") else None

    return [_walk(value, tensor_of, number) for value in values]


def tensors_described(values: list[Message | None]) -> list[Message]:
    tensors: list[Message] = []
    _walk({"list": values}, tensors.append, lambda _: None)
    return tensors


def _constant(kind: type, name: object) -> Any:
    found = vars(torch).get(str(name).removeprefix("torch."))
    if not isinstance(found, kind):
        raise Unchecked(f"This PyTorch has no {kind.__name__} {name}.")
    return found


def _plain(value: Message) -> Any:
    kind = str(value.get("type"))
    content: Any = value.get("value", value.get("format"))
    if kind == "mindspore.dtype":
        return _constant(torch.dtype, str(content).lower())
    if kind in _CONSTANTS:
        return _constant(_CONSTANTS[kind], content)
    try:
        if kind == "slice":
            return slice(*(None if part is None else int(part) for part in content))
        if kind == "torch.Size":
            return torch.Size(map(int, content))
        # NumPy's scalars go by names such as "float32".
        stem = kind.rstrip("0123456789_").removeprefix("u")
        if stem in ("bool", "int", "float", "complex", "str"):
            return {"bool": bool, "int": int, "float": float, "complex": complex, "str": str}[stem](
                content
            )
    except (TypeError, ValueError, OverflowError) as error:
        raise Unreadable(
            f"An argument of the type {kind} is broken ({first_line(error)})."
        ) from None
    if kind == "ellipsis":
        return ...
    raise Unchecked(f"An argument of the type {kind} cannot be rebuilt.")


def tensor_of(tensor: Message) -> Tensor:
    """A contiguous one, on the host."""
    dtype, shape = _constant(torch.dtype, tensor["dtype"]), tensor["shape"]
    if math.prod(shape) == 0:
        return torch.empty(shape, dtype=dtype)
    if "recipe" in tensor:
        values = torch.empty(shape, dtype=torch.float64)
        _core.rebuild(tensor["recipe"], view_of(values))
        return values.to(dtype)
    path = path_of(tensor["file"])
    try:
        if "position" in tensor:
            with path.open("rb") as file:
                file.seek(tensor["position"])
                content = file.read(tensor["size"])
            stored = dtype, shape
        else:
            stored_dtype, stored_shape, content = _core.read_pt(path)
            stored = _constant(torch.dtype, stored_dtype), stored_shape
    except (OSError, ValueError) as error:
        raise Unreadable(str(error)) from None
    # NumPy has no bfloat16 or fp8, so its files hold float32.
    is_widened = path.suffix == ".npy" and dtype.is_floating_point and dtype.itemsize < 4
    held = torch.float32 if is_widened and stored[0] == torch.float32 else dtype
    if stored != (held, shape) or len(content) != math.prod(shape) * held.itemsize:
        raise Unreadable(f"{path}: it holds {stored[0]} {stored[1]}, not {dtype} {shape}")
    return torch.frombuffer(bytearray(content), dtype=held).reshape(shape).to(dtype)
