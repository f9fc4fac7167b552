"""Answers the requests of check/checker.cpp and cli/repro_command.cpp."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import runpy
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

from tensorprobe._refusal import Refusal, Unreadable, first_line
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._replay.devices import open_device
from tensorprobe.pytorch._replay.judgement import BACKWARD, FORWARD
from tensorprobe.pytorch._replay.operators import Operators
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


def _stamp_of_code(imports: list[str]) -> str:
    """Changes with any module or library that is loaded. Finished work is reused until then."""
    files = {*imports, *torch.ops.loaded_libraries}
    for module in list(sys.modules.values()):
        # Some modules make up any attribute that they are asked for.
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str):
            files.add(file)
    digest = hashlib.sha256()
    for file in sorted(files):
        with contextlib.suppress(OSError):
            status = Path(file).stat()
            digest.update(repr((file, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


def _fails(side: Message) -> bool:
    results = {output["result"] for output in side.get("outputs", [side])}
    return bool(results - {"passed", "left_out", "unchecked", "unreadable"})


class Worker:
    def __init__(self, greeting: Message, on_stage: Callable[[str], None]) -> None:
        """Raises ValueError if the greeting asks for what there is not."""
        warnings.simplefilter("ignore")
        torch.set_num_threads(greeting["threads"])
        self._on_stage = on_stage
        device, note = self._open(greeting)
        before = _internals.dispatcher_operators()
        for name in greeting["imports"]:
            _import(name)
        self._operators = Operators(_internals.dispatcher_operators() - before)
        unknown = [name for name in greeting["names"] if not self._knows(name)]
        self.welcome = {"device": device, "unknown": unknown, "note": note}
        if greeting["local_rank"] is not None:
            self.welcome["code"] = _stamp_of_code(greeting["imports"])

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
        trial = self._trial(request)
        torch.manual_seed(request["seed"])
        if job == "overflow":
            trial.check_overflow()
        elif job != "repro_of_crash":
            trial.check(is_thorough=job == "repro")
        # After an error on an accelerator, the process cannot be trusted with more.
        answer: Message = {
            **trial.sides,
            "retires": trial.has_raised and self._is_on_accelerator(),
        }
        failing = [
            way for way in (FORWARD, BACKWARD) if way in trial.sides and _fails(trial.sides[way])
        ]
        if job.startswith("repro"):
            last = FORWARD if trial.call.upstream is None or job == "repro" else BACKWARD
            direction = request["direction"] or next(iter(failing), last)
            if trial.judged.get(direction) or direction in failing or job != "repro":
                answer["script"] = self._write_script(
                    path_of(request["save_as"]), request["name"], trial, direction
                )
        elif "save_as" in request:
            for direction in failing:
                self._save_tensors(path_of(request["save_as"]), trial, direction)
                self._write_script(path_of(request["save_as"]), request["name"], trial, direction)
        return answer

    # The rest is what another framework's worker does otherwise.

    def _open(self, greeting: Message) -> tuple[str, str]:
        """The device's name, and a note for the user."""
        self._device, note = open_device(
            greeting["device"], greeting["compiles"], greeting["local_rank"] or 0
        )
        return str(self._device), note

    def _knows(self, name: str) -> bool:
        return self._operators.knows(name)

    def _trial(self, request: Message) -> Trial:
        operator = self._operators.find(
            request["operator"], request["subject"], request["has_insides"]
        )
        return Trial(request, operator, self._device, self._on_stage)

    def _is_on_accelerator(self) -> bool:
        return self._device.type != "cpu"

    def _write_script(self, stem: Path, name: str, trial: Trial, direction: str) -> str:
        return write_script(stem, name, trial, direction)

    def _save_tensors(self, stem: Path, trial: Trial, direction: str) -> None:
        save_tensors(stem, trial, direction)
