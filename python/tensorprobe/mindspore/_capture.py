"""Puts the parts of the capture together, and turns them on and off."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import mindspore

from tensorprobe import _core
from tensorprobe._capture.base import Host, RecordingCapture, Stepper
from tensorprobe._capture.session import Session
from tensorprobe.mindspore import _host, _internals
from tensorprobe.mindspore._bridge import make_bridge
from tensorprobe.mindspore._calls import Calls
from tensorprobe.mindspore._cells import Cells
from tensorprobe.mindspore._collectives import Collectives
from tensorprobe.mindspore._datasets import hide_datasets
from tensorprobe.mindspore._dialect import current_dialect
from tensorprobe.mindspore._free_benchmark.benchmark import MindSporeBenchmark
from tensorprobe.mindspore._graph_cells import GraphCells
from tensorprobe.mindspore._optimizers import OptimizerCalls
from tensorprobe.mindspore._stepping import CellSteps


class MindSporeCapture(RecordingCapture):
    def __init__(self, config_file: Path | None, arguments: dict[str, object]) -> None:
        self._dialect = dialect = current_dialect()
        recorder = _core.Recorder(config_file, arguments, make_bridge(dialect))
        session = Session(recorder, dialect.framework())
        super().__init__(session)
        self._cells = Cells(session, self.models, dialect)
        self._graph_cells = GraphCells(session, lambda: self._given)
        self._calls = Calls(session, dialect)
        self._optimizers = OptimizerCalls(session)
        self._collectives = Collectives(session)
        self._free_benchmark = MindSporeBenchmark(session)
        self._resume_threads: Callable[[], None] = lambda: None
        hide_datasets()
        if recorder.enable_dataloader:
            self._warn("enable_dataloader has no effect in MindSpore; use MsprobeStep, or step()")

    def watch_outermost(self, callback: Callable[[object, bool], None] | None) -> None:
        self._cells.on_outermost = callback
        self._cells.update()

    def close(self, finished: bool) -> None:
        super().close(finished)
        self._free_benchmark.sum_up()
        self._graph_cells.close()

    def _begin_step(self, rank: int) -> None:
        if self._recorder.task == "free_benchmark":
            self._free_benchmark.begin_step(rank)

    def _model_steps(self) -> Stepper:
        return CellSteps(self, self._dialect)

    def _host(self) -> Host:
        threads, settings = _host.thread_count(), _host.numerical_settings()
        return Host(mindspore.__version__, *_host.place_in_job(), threads, settings)

    def _turn_on(self) -> None:
        recorder = self._recorder
        if recorder.is_on:
            return
        recorder.is_on = True
        if not _internals.SHOWS_GRAPH:
            self._warn(
                "MindSpore before 2.8 is not supported: the gradients of calls and Cells are not "
                "recorded, and the figures of some tensors are wrong"
            )
        recorder.run_collective = self._collectives.run
        if recorder.task == "free_benchmark":
            recorder.run_listed = self._free_benchmark.run
        self._optimizers.turn_on()
        self._resume_threads = _internals.run_operators_at_once()
        self._cells.update()
        self._graph_cells.turn_on()
        self._calls.turn_on()

    def _turn_off(self) -> None:
        if not self._recorder.is_on:
            return
        self._recorder.is_on = False
        self._calls.turn_off()
        self._graph_cells.turn_off()
        self._cells.update()
        self._resume_threads()
        self._optimizers.turn_off()

    def _flush(self) -> None:
        self._free_benchmark.flush()
        self._graph_cells.flush()
        self._session.guarded(self._recorder.flush_gradients)

    def _forget_step(self) -> None:
        self._collectives.forget()
        self._free_benchmark.forget()
        self._graph_cells.forget()
        super()._forget_step()
