"""Answers the requests of check/checker.cpp and cli/repro_command.cpp."""

from __future__ import annotations

import importlib
import runpy
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._replay.devices import open_device
from tensorprobe.pytorch._replay.judgement import BACKWARD, FORWARD
from tensorprobe.pytorch._replay.operators import Operators
from tensorprobe.pytorch._replay.refusal import Refusal, Unreadable, first_line
from tensorprobe.pytorch._replay.request import Message, path_of
from tensorprobe.pytorch._replay.script import save_tensors, write_script
from tensorprobe.pytorch._replay.trial import Trial

# What the user's files define stays alive: a torch.library.Library ends its work with its life.
_imported: list[object] = []


def _import(name: str) -> None:
    try:
        if name.endswith(".py"):
            sys.path.append(str(Path(name).resolve().parent))
            _imported.append(runpy.run_path(name, run_name=Path(name).stem))
        else:
            sys.path.append(str(Path.cwd()))
            importlib.import_module(name)
    except Exception as error:
        raise ValueError(f"{name}: it cannot be imported: {first_line(error)}") from None


def _fails(side: Message) -> bool:
    results = {output["result"] for output in side.get("outputs", [side])}
    return bool(results - {"passed", "left_out", "unchecked", "unreadable"})


class Worker:
    def __init__(self, greeting: Message, on_stage: Callable[[str], None]) -> None:
        """Raises ValueError if the greeting asks for what there is not."""
        warnings.simplefilter("ignore")
        torch.set_num_threads(greeting["threads"])
        self._on_stage = on_stage
        self._device, note = open_device(greeting["device"], greeting["compiles"])
        before = _internals.dispatcher_operators()
        for name in greeting["imports"]:
            _import(name)
        self._operators = Operators(_internals.dispatcher_operators() - before)
        unknown = [name for name in greeting["names"] if not self._operators.knows(name)]
        self.welcome = {"device": str(self._device), "unknown": unknown, "note": note}

    def answer(self, request: Message) -> Message:
        try:
            return self._answer(request)
        except Refusal as refusal:
            side = refusal.side()
        except Exception as error:
            side = Unreadable(f"It could not be prepared ({first_line(error)}).").side()
        return {FORWARD if request["judges_forward"] else BACKWARD: side}

    def _answer(self, request: Message) -> Message:
        job = request["job"]
        operator = self._operators.find(
            request["operator"], request["subject"], request["has_insides"]
        )
        trial = Trial(request, operator, self._device, self._on_stage)
        torch.manual_seed(request["seed"])
        if job == "overflow":
            trial.check_overflow()
        elif job != "repro_of_crash":
            trial.check(is_thorough=job == "repro")
        # After an error on an accelerator, the process cannot be trusted with more.
        answer: Message = {
            **trial.sides,
            "retires": trial.has_raised and self._device.type != "cpu",
        }
        failing = [
            way for way in (FORWARD, BACKWARD) if way in trial.sides and _fails(trial.sides[way])
        ]
        if job.startswith("repro"):
            last = FORWARD if trial.call.upstream is None or job == "repro" else BACKWARD
            direction = request["direction"] or next(iter(failing), last)
            if trial.judged.get(direction) or direction in failing or job != "repro":
                answer["script"] = write_script(
                    path_of(request["save_as"]), request["name"], trial, direction
                )
        elif "save_as" in request:
            for direction in failing:
                save_tensors(path_of(request["save_as"]), trial, direction)
                write_script(path_of(request["save_as"]), request["name"], trial, direction)
        return answer
