"""Runs each recorded call again, on its saved inputs, and differentiates it with plain autograd."""

from __future__ import annotations

import contextlib
import functools
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hooked import agrees, entries_in, figures, tensors_in


class NotReplayable(Exception):
    pass


class Replay:
    def __init__(self, folder: Path, record: dict[str, Any]) -> None:
        self._folder = folder
        self._own = record["tensorprobe"]
        self.inputs: list[Tensor] = []
        self._args = self._value(record["input_args"], "input")
        self._kwargs = self._value(record["input_kwargs"], "kwargs")

    def load(self, entry: dict[str, Any]) -> Tensor:
        if (
            entry["type"] != "torch.Tensor"
            or "data_name" not in entry
            or "components" in entry["tensorprobe"]
        ):
            raise NotReplayable
        return torch.load(self._folder / entry["data_name"], weights_only=True)

    def run(self) -> list[Tensor]:
        function = functools.reduce(getattr, self._own["operator"].split(".")[1:], torch)
        dtype = (self._own["autocast"] or "").partition(":")[2]
        autocast = (
            torch.autocast("cpu", getattr(torch, dtype)) if dtype else contextlib.nullcontext()
        )
        generator = torch.get_rng_state()
        with autocast, torch.set_grad_enabled(self._own["grad_enabled"]):
            result = (function if callable(function) else function.__get__)(
                *self._args, **self._kwargs
            )
        if not torch.equal(generator, torch.get_rng_state()):
            raise NotReplayable
        return list(tensors_in(self._args[:1] if result is None else result))

    def _value(self, stored: Any, slot: str) -> Any:
        if isinstance(stored, list):
            items = [self._value(item, f"{slot}.{at}") for at, item in enumerate(stored)]
            return tuple(items) if slot in self._own.get("tuples", ()) else items
        if stored is None:
            return None
        if not isinstance(stored.get("type"), str):
            return {key: self._value(item, f"{slot}.{key}") for key, item in stored.items()}
        if "shape" in stored:
            self.inputs.append(self.load(stored).requires_grad_(bool(stored.get("requires_grad"))))
            return self.inputs[-1].clone()  # The call may change it.
        kind, value = stored["type"], stored.get("value", stored.get("format"))
        if kind in ("torch.dtype", "torch.layout", "torch.memory_format"):
            return getattr(torch, value.removeprefix("torch."))
        if kind == "torch.device":
            return torch.device(value.removesuffix(":None"))
        return slice(*value) if kind == "slice" else ... if kind == "ellipsis" else value


def is_same(found: Tensor, recorded: Tensor, floor: float, is_autocast: bool) -> bool:
    """Saved tensors are contiguous, so a kernel may round otherwise than it did."""
    if found.shape != recorded.shape or found.dtype != recorded.dtype:
        return False
    tolerance = 2e-2 if found.element_size() < 4 or is_autocast else 1e-4
    wide = torch.complex128 if found.is_complex() else torch.float64
    found, recorded = (tensor.detach().to_dense().to(wide) for tensor in (found, recorded))
    size = float(recorded.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(found, recorded, rtol=0, atol=tolerance * size + floor, equal_nan=True)


def check_call(folder: Path, record: dict[str, Any], gradients: list[dict[str, Any]]) -> list[bool]:
    replay = Replay(folder, record)
    outputs, is_autocast = replay.run(), bool(record["tensorprobe"]["autocast"])
    recorded = [replay.load(entry) for entry in entries_in(record["output"])]
    verdicts = [
        is_same(found, saved, 0, is_autocast)
        for found, saved in zip(outputs, recorded, strict=False)
    ]
    # A later pass may bring second-order terms, through the graph that the first one built.
    for backward in gradients[:1]:
        pairs = [(y, replay.load(g)) for y, g in zip(outputs, backward["input"], strict=False) if g]
        floor = 1e-7 * max(figures(gradient)["Norm"] for _, gradient in pairs)
        shares = [x for x in replay.inputs if x.requires_grad]
        floor = floor if math.isfinite(floor) else 0
        results, incoming = zip(*pairs, strict=True)
        found = torch.autograd.grad(results, shares, incoming, retain_graph=True, allow_unused=True)
        by_input = dict(zip(map(id, shares), found, strict=True))
        stored = list(entries_in([record["input_args"], record["input_kwargs"]]))
        places = [(folder / entry["data_name"]).stat().st_ino for entry in stored]
        for x, place, entry in zip(replay.inputs, places, backward["output"], strict=True):
            if entry is None:
                continue
            # An input that is given twice has one gradient, which is recorded in both places.
            twins = [
                by_input.get(id(other))
                for other, at in zip(replay.inputs, places, strict=True)
                if at == place
            ]
            candidates = [
                by_input.get(id(x)),
                sum(share.to_dense() for share in twins if share is not None)
                if len(twins) > 1
                else None,
            ]
            saved = replay.load(entry)
            verdicts.append(
                any(
                    isinstance(one, Tensor) and is_same(one, saved, floor, is_autocast)
                    for one in candidates
                )
            )
    return verdicts


def check(folder: Path, records: dict[str, Any]) -> tuple[int, list[str]]:
    """How many tensors were checked, and which records are wrong."""
    count, wrong = 0, []
    gradients: dict[str, list[dict[str, Any]]] = {}
    for name, record in records.items():
        gradients.setdefault(record.get("tensorprobe", {}).get("forward"), []).append(record)
        for entry in entries_in(record):
            saved = "data_name" in entry and torch.load(folder / entry["data_name"])
            if saved is not False and not agrees(entry, figures(saved)):
                wrong.append(f"{name}: the figures of {entry['data_name']}")
    for name, record in records.items():
        own = record.get("tensorprobe", {})
        is_call = name.startswith(("Functional.", "Torch.", "Tensor.")) and name.endswith("forward")
        if not is_call or "empty" in own["operator"] or {"raised", "opaque"} & set(own):
            continue
        with contextlib.suppress(NotReplayable):
            verdicts = check_call(folder, record, gradients.get(name, []))
            count += len(verdicts)
            wrong += [] if all(verdicts) else [f"{name}: {verdicts}"]
    return count, wrong
