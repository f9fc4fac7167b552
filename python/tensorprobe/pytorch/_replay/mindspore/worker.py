"""The workers for recordings of MindSpore and of MindTorch."""

from __future__ import annotations

import importlib.util
from pathlib import Path

from tensorprobe._refusal import Unchecked, Unreadable
from tensorprobe.pytorch._replay.mindspore import operators, script
from tensorprobe.pytorch._replay.mindspore.trial import MindSporeTrial
from tensorprobe.pytorch._replay.request import Message
from tensorprobe.pytorch._replay.trial import Trial
from tensorprobe.pytorch._replay.worker import Worker


class MindSporeWorker(Worker):
    def _open(self, greeting: Message) -> tuple[str, str]:
        self._wanted: str | None = greeting["device"]
        self._local_rank: int | None = greeting["local_rank"]
        self._device_name = ""  # Until MindSpore is needed.
        self._is_installed = importlib.util.find_spec("mindspore") is not None
        if not greeting["replays"]:
            return self._wanted or "MindSpore's device", ""
        if not self._is_installed:
            return "nothing", "MindSpore is not installed, so no call can be replayed."
        note = self._open_mindspore()
        return self._device_name, note

    def _open_mindspore(self) -> str:
        from tensorprobe.mindspore._replay.kernels import open_device

        self._device_name, note = open_device(self._wanted, self._local_rank)
        return note

    def _device_kind(self) -> str:
        if not self._device_name:
            self._open_mindspore()
        return self._device_name.partition(":")[0].lower()

    def _knows(self, name: str) -> bool:
        return operators.knows(name)

    def _trial(self, request: Message) -> Trial:
        device_kind = self._device_kind if self._is_installed else None
        return MindSporeTrial(request, operators.find(request), device_kind, self._on_stage)

    def _is_on_accelerator(self) -> bool:
        return bool(self._device_name) and self._device_kind() != "cpu"

    def _write_script(self, stem: Path, name: str, trial: Trial, direction: str) -> str:
        return script.write_script(stem, name, trial, direction)

    def _save_tensors(self, stem: Path, trial: Trial, direction: str) -> None:
        script.save_tensors(stem, trial, direction)


class MindTorchWorker(MindSporeWorker):
    """Its torch and the real one cannot be in one process, so only recorded results are judged."""

    def _open(self, greeting: Message) -> tuple[str, str]:
        self._device_name = ""
        note = 'The calls of MindTorch cannot be replayed: record them with the task "tensor".'
        return "nothing", note if greeting["replays"] else ""

    def _knows(self, name: str) -> bool:
        return self._operators.knows(name)

    def _trial(self, request: Message) -> Trial:
        qualified, subject = request["operator"], request["subject"]
        if subject.startswith("Primitive.") or (qualified or "").startswith("mindspore."):
            found = operators.find(request)
        else:
            try:
                found = self._operators.find(qualified, subject, request["has_insides"])
            except Unreadable as error:  # Its tensors have MindSpore's methods too.
                raise Unchecked(str(error)) from None
        return MindSporeTrial(request, found._replace(source=None), None, self._on_stage)
