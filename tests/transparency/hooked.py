"""What each module's records should say, found with plain autograd hooks in a run of its own."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

import torch
from torch import Tensor, nn

Figures = dict[str, float]
# By record, side and the tensor's place on that side: what was seen there, each time.
Expected = dict[tuple[str, str, int | str], list[Figures]]


def figures(tensor: Tensor) -> Figures | None:
    """In float64, or None for a tensor that has no plain values."""
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    is_plain = type(tensor) in (Tensor, nn.Parameter) and not is_wrapped
    if not is_plain or tensor.is_meta or tensor.is_nested or tensor.numel() == 0:
        return None
    values = tensor.detach().to_dense()
    values = (values.abs() if values.is_complex() else values).double()
    found = values.max(), values.min(), values.mean(), values.norm()
    return dict(zip(("Max", "Min", "Mean", "Norm"), map(float, found), strict=True))


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)
    elif is_dataclass(value):
        yield from tensors_in([getattr(value, field.name) for field in fields(value)])


class Hooks:
    """Gives each module an alias of each input, whose gradient is that module's share alone."""

    def __init__(self, model: nn.Module) -> None:
        self._stems = {
            id(module): ".".join(filter(None, ("Module", path, type(module).__name__)))
            for path, module in model.named_modules()
        }
        self._seen: Expected = defaultdict(list)
        self._calls: Counter[str] = Counter()
        for module in model.modules():
            for name, parameter in module.named_parameters(recurse=False):
                record = f"{self._stems[id(module)]}.parameters_grad.0"
                self._watch(parameter, (record, name, 0))
        call = nn.Module.__call__

        def hooked(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or id(module) not in self._stems:
                return call(module, *args, **kwargs)
            return self._call(call, module, args, kwargs)

        nn.Module.__call__ = hooked

    def take_step(self) -> Expected:
        seen, self._seen = dict(self._seen), defaultdict(list)
        self._calls.clear()
        return seen

    def _note(self, key: tuple[str, str, int], tensor: Tensor | None) -> None:
        if tensor is not None and (found := figures(tensor)):
            self._seen[key].append(found)

    def _watch(self, tensor: Tensor, key: tuple[str, str, int]) -> None:
        if tensor.requires_grad and figures(tensor):
            tensor.register_hook(lambda gradient: self._note(key, gradient))

    def _call(self, call: Any, module: nn.Module, args: tuple, kwargs: dict) -> Any:
        stem = self._stems[id(module)]
        forward, backward = (f"{stem}.{way}.{self._calls[stem]}" for way in ("forward", "backward"))
        self._calls[stem] += 1
        aliases = {
            id(value): value.view_as(value)
            for value in (*args, *kwargs.values())
            if isinstance(value, Tensor) and value.requires_grad and figures(value)
        }
        for place, tensor in enumerate(tensors_in([args, kwargs])):
            self._note((forward, "input", place), tensor)
            if id(tensor) in aliases:
                self._watch(aliases[id(tensor)], (backward, "output", place))
        result = call(
            module,
            *(aliases.get(id(value), value) for value in args),
            **{key: aliases.get(id(value), value) for key, value in kwargs.items()},
        )
        for place, tensor in enumerate(tensors_in(result)):
            self._note((forward, "output", place), tensor)
            if not any(tensor is alias for alias in aliases.values()):
                self._watch(tensor, (backward, "input", place))
        return result


def entries_in(node: object) -> Iterator[dict[str, Any]]:
    """Every description of a tensor inside a record."""
    if isinstance(node, dict) and "dtype" in node and "shape" in node:
        yield node
    elif isinstance(node, dict | list):
        for item in node.values() if isinstance(node, dict) else node:
            yield from entries_in(item)


def agrees(entry: dict[str, Any] | None, expected: Figures, floor: float = 0) -> bool:
    """Aliases change the order of sums, so gradients may differ in their last bits."""
    if entry is None or entry["Max"] is None:
        return False
    is_narrow = "16" in entry["dtype"] and "float" in entry["dtype"]
    size = expected["Norm"] if math.isfinite(expected["Norm"]) else 0
    for key, value in expected.items():
        found = abs(entry[key]) if key == "Norm" else float(entry[key])
        is_close = abs(found - value) <= (2e-2 if is_narrow else 1e-4) * size + floor
        if not (is_close or found == value or (math.isnan(found) and math.isnan(value))):
            return False
    return True


def check(records: dict[str, Any], expected: Expected) -> tuple[int, list[str]]:
    """How many tensors were checked, and which are wrong."""
    count, wrong = 0, []
    for (name, side, place), seen in expected.items():
        # What happens twice gets two records, and a module inside compiled code none.
        if len(seen) > 1 or name not in records:
            continue
        record = records[name]
        if ".forward." in name:
            parts = (
                record["output"]
                if side == "output"
                else [record["input_args"], record["input_kwargs"]]
            )
            entries = list(entries_in(parts))
        else:
            entries = record.get(side, [])
        count += 1
        # The gradient of a key's bias, for one, is nothing but rounding.
        floor = 0 if ".forward." in name else 1e-7
        if place >= len(entries) or not agrees(entries[place], seen[0], floor):
            wrong.append(f"{name} {side} {place}")
    return count, wrong
