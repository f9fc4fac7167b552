"""The monitor's two public classes, with msprobe's signatures."""

from __future__ import annotations

import importlib
import os
import sys
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from tensorprobe import _core
from tensorprobe._debugger import whole_number
from tensorprobe._monitor.watch import Layout, MakeMonitor, Watch
from tensorprobe._paths import StrPath

Metrics = dict[str, dict[str, Any]]

_FRAMEWORKS = {
    **dict.fromkeys(("pytorch", "torch", "pt"), "pytorch"),
    **dict.fromkeys(("mindspore", "ms"), "mindspore"),
}


def _watch_for(framework: str, make_monitor: MakeMonitor) -> Watch:
    adapter = importlib.import_module(f"tensorprobe.{framework}._monitor")
    watch: Watch = adapter.make_watch(make_monitor)
    return watch


class TrainerMon:
    """Watches a training run step by step, and reports anomalies. docs/monitor.md has the config.

    monitor = TrainerMon("monitor.json")
    monitor.set_monitor(model, optimizer)
    """

    _framework: ClassVar[str]
    _default_format: ClassVar[str] = "sqlite"

    def __init__(
        self,
        config_file_path: StrPath,
        process_group: Any = None,
        params_have_main_grad: bool = True,
        opt_ty: str | None = None,
    ) -> None:
        """Read the config. Raises ValueError, naming the file and the cause, if it cannot be used.

        `process_group` is the pipeline's, by which anomalies are ordered. A parameter's `main_grad`
        is read if it has one, unless `params_have_main_grad` is false. `opt_ty` is not needed.
        """
        file = Path(os.fspath(config_file_path))
        self._watch = _watch_for(
            self._framework, partial(_core.Monitor, file, False, self._default_format)
        )
        self._pipeline, self._reads_main_grad = process_group, bool(params_have_main_grad)
        self._optimizer: object = None
        self._checks: Counter[tuple[int, int]] = Counter()

    def set_monitor(
        self,
        model: Any,
        optimizer: Any = None,
        grad_acc_steps: int = 1,
        tp_group: Any = None,
        dp_group: Any = None,
        start_iteration: int = 0,
    ) -> None:
        """Start to watch a model, or a list of pipeline chunks. Each update ends a step.

        `optimizer` may be a list. Without one, the first that steps the model is taken. Micro-steps
        are counted, so `grad_acc_steps` is not needed. Megatron's layouts need the two groups.
        """
        self._watch.start(
            model,
            self._optimizer if optimizer is None else optimizer,
            Layout(self._reads_main_grad, tp_group, dp_group, self._pipeline),
            first_step=whole_number(start_iteration, "start_iteration"),
        )

    monitor_gnorm_with_ad = set_monitor

    def set_wrapped_optimizer(self, optimizer: Any) -> None:
        """Name the optimizer for a later `set_monitor` that is given none."""
        self._optimizer = optimizer

    def stop(self) -> None:
        """Take all hooks away and close the files. The end of the process does that too."""
        self._watch.stop()

    def generate_xy_metrics(self) -> tuple[Metrics, Metrics]:
        """The figures of activations and of their gradients, by tag: this step's, or the last's."""
        return self._watch.figures("actv"), self._watch.figures("actv_grad")

    def generate_wgrad_metrics(self, post_grad_dict: object = None) -> tuple[Metrics, Metrics]:
        """The same for the weights' gradients, after reduction and before it."""
        if self._watch.monitor.has_samples:
            self._watch.take_gradients()
        return self._watch.figures("grad_reduced"), self._watch.figures("grad_unreduced")

    @property
    def ops(self) -> list[str]:
        """The config's "ops". New ones hold from the next step that has not begun."""
        return self._watch.monitor.config.ops

    @ops.setter
    def ops(self, ops: Sequence[str]) -> None:
        self._override("ops", ops)

    def reload_xy(self, xy_distribution: bool = False) -> None:
        """Turn activations and their gradients on or off."""
        self._override("xy_distribution", bool(xy_distribution))

    def _override(self, key: str, value: object) -> None:
        edition = self._watch.monitor.edition
        self._watch.monitor.override(key, value)
        if edition != self._watch.monitor.edition:
            self._watch.prepare()

    def adhoc_check(
        self,
        target_tensor: Any,
        module_name: str,
        tensor_name: str,
        rank_list: Sequence[int] | None = None,
        ops_list: Sequence[str] | None = None,
    ) -> None:
        """Follow any tensor, such as the loss, as the series `<module_name>.<tensor_name>`."""
        watch, monitor = self._watch, self._watch.monitor
        if not (watch.is_on and monitor.is_due) or (rank_list and watch.rank not in rank_list):
            return
        series = monitor.series("adhoc", 0, f"{module_name}.{tensor_name}")
        if any(step != monitor.step for step, _ in self._checks):
            self._checks.clear()
        count = self._checks[monitor.step, series]
        self._checks[monitor.step, series] += 1
        watch.guard.guarded(
            monitor.take, series, target_tensor, None, count, True, list(ops_list or ())
        )


class TrainerMonitorV2:
    """The same monitor, for the config of msprobe's second."""

    _framework: ClassVar[str | None] = None  # Without one, `fr` or the config chooses.
    _default_format: ClassVar[str] = "sqlite"

    def __init__(self, config_path: StrPath, fr: str | None = None) -> None:
        file = Path(os.fspath(config_path))
        named = _core.monitor_framework(file) if fr is None else fr
        if named is not None and named not in _FRAMEWORKS:
            raise ValueError(f'fr must be "pytorch" or "mindspore", not {fr!r}')
        framework = self._framework or _loaded_framework() if named is None else _FRAMEWORKS[named]
        if self._framework not in (None, framework):
            origin = f'{file}: "framework"' if fr is None else "fr"
            raise ValueError(
                f"{origin} cannot be {named!r} for the monitor of tensorprobe.{self._framework}; "
                f"use that of tensorprobe.{framework}"
            )
        self._watch = _watch_for(
            framework, partial(_core.Monitor, file, True, self._default_format)
        )
        self._steps_by_itself = False

    def start(self, model: Any = None, optimizer: Any = None, **context: Any) -> None:
        """Start to watch. Of `context`, `tp_group` and `dp_group` are read."""
        wish = self._watch.monitor.config.steps_by_itself
        self._steps_by_itself = optimizer is not None and wish is not False
        layout = Layout(tp_group=context.get("tp_group"), dp_group=context.get("dp_group"))
        self._watch.start(model, optimizer, layout, ends_steps=self._steps_by_itself)

    def step(self) -> None:
        """End a step, unless the optimizer does."""
        if self._watch.is_on and not self._steps_by_itself:
            self._watch.step()

    def stop(self) -> None:
        """Take all hooks away and close the files."""
        self._watch.stop()


def _loaded_framework() -> str:
    return "mindspore" if "mindspore" in sys.modules and "torch" not in sys.modules else "pytorch"
