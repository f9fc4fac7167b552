"""Level L2: MindSpore's own dumper writes the inputs and outputs of each kernel of a graph."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import mindspore
from mindspore import nn

from tensorprobe import _core
from tensorprobe._debugger import Start
from tensorprobe._service import Config
from tensorprobe._warn_once import WarnOnce
from tensorprobe.mindspore import _host, _internals

_VARIABLE = "MINDSPORE_DUMP_CONFIG"


class KernelDump:
    """The dumper reads its settings once. Later it can only be told which step has come."""

    def __init__(self, config_file: Path | None, arguments: dict[str, object]) -> None:
        self._settings = settings = _core.DumperSettings(config_file, arguments)
        self._output: _core.DumperOutput | None = None
        self._step = 0
        self._is_on = self._has_started = self._has_selected = False
        self._counts_steps = False  # Else MindSpore does, and takes each run of a graph for one.
        self._warn = WarnOnce()
        if _internals.has_compiled():
            self._warn(
                'level "L2" records nothing: MindSpore\'s dumper cannot be turned on once a graph '
                "has been compiled; make the PrecisionDebugger earlier"
            )
            return
        rank = _host.place_in_job()[0]
        if not settings.has_rank(rank):
            return
        device = mindspore.get_context("device_target")
        has_engine = device == "Ascend" and mindspore.get_context("jit_level") == "O2"
        self._output = _core.DumperOutput(settings, device, has_engine, rank)
        if os.environ.get(_VARIABLE):
            self._warn(f"the debugger's settings take the place of those in {_VARIABLE}")
        os.environ[_VARIABLE] = str(self._output.settings_file)

    def config(self) -> Config:
        return Config(self._settings.task, "L2", str(self._settings.dump_path))

    def move_to(self, dump_path: Path) -> None:
        if dump_path.resolve() != self._settings.dump_path.resolve():
            self._warn('at level "L2" the dump_path cannot be changed')

    def set_default_model(self, model: Any) -> None:
        """Only a Cell that is compiled itself gives names to those inside it."""
        if isinstance(model, nn.Cell) and self._output is not None and not self._has_started:
            model.generate_scope()

    def start(self, start: Start) -> None:
        if start.token_range is not None or start.rank is not None:
            self._warn('at level "L2", start() has no use for token_range and rank_id')
        self.set_default_model(start.model)
        self._is_on = True
        self._has_selected |= self._settings.has_step(self._step)
        # As in msprobe, one start() at the top of a program, before its model, may be all.
        if self._counts_steps or _internals.has_cells():
            self._tell_dumper()
        self._has_started = True

    def stop(self) -> None:
        was_on, self._is_on = self._is_on, False
        was_counting = self._counts_steps
        if was_on or not was_counting:
            self._tell_dumper()
        if was_on and self._output is not None:
            self._output.reduce(self._step if was_counting else None)

    def step(self, to: int | None = None) -> None:
        if to is None:
            self.stop()
            self._step += 1
        elif to != self._step:
            was_on = self._is_on and not self._counts_steps
            self.stop()
            self._step = to
            if was_on:
                self.start(Start())

    def close(self, finished: bool) -> None:
        output = self._output
        if output is None:
            return
        self._has_selected |= not self._counts_steps and self._is_on
        self.stop()
        output.close()
        self._output = None
        if not finished or output.has_kernels():
            return
        if not self._has_selected:
            self._warn('nothing was dumped: start() was not called in a step that "step" names')
        elif not _internals.has_compiled():
            self._warn(
                'nothing was dumped: level "L2" sees only compiled graphs, and this program ran in '
                'PyNative mode; use GRAPH_MODE or mindspore.jit, or else the level "mix"'
            )
        elif self._settings.task in ("statistics", "tensor"):
            self._warn('nothing was dumped: no kernel ran that "step" and "list" select')

    def abandon(self) -> None:
        self._output = None

    def find_steps(self) -> None:
        """MindSpore counts them."""
        self._is_on = self._has_started = True

    def give_steps_to_program(self) -> None:
        pass

    def save(self, variable: object, name: str, with_gradient: bool) -> None:
        self._warn('save() does nothing at level L2; set "level" to "debug"')

    def wrap_api(self, owner: object, name: str, prefix: str) -> None:
        self._warn('at level "L2" only kernels are recorded, and no function of the program\'s')

    def unwrap_api(self, owner: object, name: str) -> None:
        pass

    def _tell_dumper(self) -> None:
        if self._output is None:
            return
        _internals.wait_for_graphs()
        if not self._counts_steps and not self._has_started:
            self._output.discard()
        self._counts_steps = True
        # The dumper's own switches, _dump_start and _dump_stop, do nothing on the CPU.
        is_dumped = self._is_on and self._settings.has_step(self._step)
        _internals.set_dump_iteration(self._step if is_dumped else _core.IDLE_ITERATION)
