"""Save chosen tensors by hand, and compare them, as msprobe's classes of these names do."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from tensorprobe import _core
from tensorprobe._config_checker import ConfigChecker
from tensorprobe._msprobe_monitor import (
    CSV2DBConfig,
    GradComparator,
    csv2db,
    csv2tensorboard_by_step,
)
from tensorprobe._paths import StrPath

__all__ = [
    "CSV2DBConfig",
    "ConfigChecker",
    "GradComparator",
    "SingleComparator",
    "SingleSave",
    "csv2db",
    "csv2tensorboard_by_step",
]


class SingleSave:
    """One per process: a later construction returns the first, with the first's settings."""

    _instance: ClassVar[SingleSave | None] = None
    _saver: _core.SingleSaver
    _framework: Any

    def __new__(cls, dump_path: StrPath, fmk: str = "pytorch") -> SingleSave:
        if cls._instance is None:
            if fmk not in ("pytorch", "mindspore"):
                raise ValueError(f'fmk must be "pytorch" or "mindspore", not {fmk!r}')
            self = super().__new__(cls)
            self._framework = importlib.import_module(f"tensorprobe.{fmk}._host")
            self._saver = _core.SingleSaver(Path(dump_path))
            cls._instance = self
        return cls._instance

    @classmethod
    def save(cls, data: Mapping[str, object]) -> None:
        """Save each tag's tensor, or flat list, tuple or dict of them, as its next micro step."""
        self = cls._current()
        for tag, value in _items(data):
            self._save(tag, value, self._saver.next_micro_step(tag))

    @classmethod
    def save_ex(cls, data: Mapping[str, object], micro_batch: int | None = None) -> None:
        """As `save`, but for the given micro step, or for none."""
        for tag, value in _items(data):
            cls._current()._save(tag, value, micro_batch)

    @classmethod
    def save_config(cls, data: Mapping[str, object]) -> None:
        """Write configurations.json."""
        cls._current()._saver.save_config(dict(_items(data)))

    @classmethod
    def step(cls) -> None:
        """Go on to the next step, and count micro steps from 0 again."""
        cls._current()._saver.next_step()

    @classmethod
    def _current(cls) -> SingleSave:
        if cls._instance is None:
            raise RuntimeError("construct a SingleSave before calling its methods")
        return cls._instance

    def _save(self, tag: str, value: object, micro_step: int | None) -> None:
        if isinstance(value, Mapping):
            container, members = _core.Container.DICT, _items(value)
        elif isinstance(value, list | tuple):
            container, members = _core.Container.LIST, _items(dict(enumerate(value)))
        else:
            container, members = _core.Container.NONE, [("", value)]
        try:
            on_host = [(key, self._framework.on_host(tensor)) for key, tensor in members]
            views = [(key, self._framework.view_of(tensor)) for key, tensor in on_host]
            rank, _ = self._framework.place_in_job()
            self._saver.save(tag, rank, micro_step, container, views)
        except Exception as error:
            _core.warn(f"SingleSave: {tag!r} is not saved: {error}")


class SingleComparator:
    @classmethod
    def compare(
        cls,
        dir1: StrPath,
        dir2: StrPath,
        output_path: StrPath = "./msprobe_compare_output",
        num_processes: int = 8,
    ) -> None:
        """Write `<tag>.xlsx` for each tag that SingleSave saved in either folder.

        A tensor that is missing, broken or of another size gets a red row, and a warning.
        """
        for problem in _core.compare_saved(
            Path(dir1), Path(dir2), Path(output_path), num_processes
        ):
            _core.warn(f"SingleComparator: {problem}")


def _items(data: Mapping[Any, object]) -> list[tuple[str, object]]:
    if not isinstance(data, Mapping):
        raise TypeError(f"data must be a dict, not {type(data).__name__}")
    return [(str(key), value) for key, value in data.items()]
