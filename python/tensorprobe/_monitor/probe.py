"""The gradient probe: the monitor, as the debugger's task "grad_probe" presets it."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

from tensorprobe import _core
from tensorprobe._monitor.watch import Layout, MakeWatch
from tensorprobe._service import Config


class GradientProbe:
    """It stands in for the debugger's capture, and takes no notice of `start`, `stop` or `step`."""

    def __init__(self, config: _core.MonitorConfig, make_watch: MakeWatch) -> None:
        self._watch = make_watch(partial(_core.Monitor, config))

    def watch_gradients(self, model: Any, optimizer: Any) -> None:
        self._watch.start(model, optimizer, Layout())

    def config(self) -> Config:
        return Config("grad_probe", "L1", str(self._watch.monitor.config.output))

    def move_to(self, dump_path: Path) -> None:
        self._watch.monitor.warn_once("the gradient probe keeps its first dump_path")

    def close(self, finished: bool) -> None:
        self._watch.at_exit()

    def _ignore(self, *_args: Any, **_kwargs: Any) -> None:
        pass

    start = stop = step = abandon = give_steps_to_program = _ignore
    set_default_model = save = wrap_api = unwrap_api = _ignore
