"""A monitor's parts for MindSpore."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from mindspore import communication, nn

from tensorprobe._capture.chain import ModuleCall
from tensorprobe._debugger import Capture
from tensorprobe._monitor.members import Contents, Members
from tensorprobe._monitor.modules import Modules
from tensorprobe._monitor.watch import MakeMonitor, Place, Watch
from tensorprobe._monitor.weights import Weights
from tensorprobe.mindspore import _host, _internals
from tensorprobe.mindspore._bridge import make_bridge
from tensorprobe.mindspore._capture import MindSporeCapture
from tensorprobe.mindspore._dialect import current_dialect
from tensorprobe.mindspore._monitor.arrays import HostQueue
from tensorprobe.mindspore._monitor.communication import Communication
from tensorprobe.mindspore._monitor.holdings import MindSporeHoldings
from tensorprobe.mindspore._monitor.modules import Cells, GradMode
from tensorprobe.mindspore._monitor.steps import MindSporeSteps, gradients_in
from tensorprobe.mindspore._monitor.weights import MindSporeWeights
from tensorprobe.mindspore._shared_hooks import OPTIMIZER_TYPES, optimizer_calls


class MindSporeWatch(Watch):
    _holdings: MindSporeHoldings

    def __init__(self, make_monitor: MakeMonitor) -> None:
        bridge = make_bridge(current_dialect())
        bridge.is_grad_enabled = self._grad_mode = GradMode()
        queue = HostQueue(make_monitor(bridge))
        super().__init__(queue, MindSporeSteps(self, queue.guard))
        self._communication = Communication(self._traffic, self.guard)
        self._is_reading = False

    def _checked(self, model: object, optimizer: object) -> tuple[list[Any], list[Any]]:
        models, optimizers = _listed(model), _listed(optimizer)
        if not models or not all(isinstance(one, nn.Cell) for one in models):
            raise TypeError(
                f"model must be a mindspore.nn.Cell or a list of them, not {type(model).__name__}"
            )
        for one in optimizers:
            if not isinstance(one, OPTIMIZER_TYPES):
                raise TypeError(f"optimizer must be one of MindSpore's, not {type(one).__name__}")
        return models, optimizers

    def _place(self) -> Place:
        pipeline = self._layout.pp_group
        stage = 0 if pipeline is None else communication.get_rank(pipeline)
        return Place(*_host.place_in_job(), stage, _host.thread_count(), None)

    def _holdings_of(self, optimizers: list[Any]) -> MindSporeHoldings:
        return MindSporeHoldings(optimizers)

    def _members(self) -> Members:
        return Members(self._models, _contents_of)

    def _make_parts(self, members: Members) -> tuple[Weights, Modules]:
        weights = MindSporeWeights(self._queue, members, self._holdings)
        return weights, Cells(self._queue, members, self._grad_mode)

    def _parameters_of(self, optimizer: Any) -> list[Any]:
        return list(optimizer.parameters)

    def _make_capture(self, settings: dict[str, object]) -> Capture:
        return MindSporeCapture(None, settings)

    def _watch_traffic(self, is_on: bool) -> None:
        (self._communication.install if is_on else self._communication.uninstall)()

    def _settle_traffic(self) -> None:
        self._communication.end_step()

    def _read_optimizers(self) -> None:
        self._is_reading = True
        optimizer_calls.add(self._on_read_optimizer)

    def _on_read_optimizer(
        self, call: ModuleCall, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """The program ends the step, and by then the gradients are gone."""
        self.guard.guarded(self.hand_over, optimizer, gradients_in(args, kwargs))
        return call(optimizer, args, kwargs)

    def stop(self, is_exit: bool = False) -> None:
        if self._is_reading:
            self._is_reading = False
            optimizer_calls.remove(self._on_read_optimizer)
        super().stop(is_exit)

    def hand_over(self, optimizer: Any, gradients: Iterable[Any]) -> None:
        if self._is_armed:
            self._holdings.hand_over(optimizer, gradients)

    def after_update(self, optimizer: Any) -> None:
        self._holdings.note_update()
        super().after_update(optimizer)

    def note_compiled_update(self, shows_gradients: bool, count: int) -> None:
        if shows_gradients:
            self.take_gradients()
        elif self._is_armed and _wants_gradients(self.monitor.config):
            self.monitor.warn_once(
                "the optimizer runs inside compiled code, so the monitor sees no gradients; "
                "call it from Python, or give TrainOneStepCell return_grad=True"
            )
        if count > 1:
            self.monitor.warn_once(
                f"one call of compiled code makes {count} updates, as with dataset_sink_mode; "
                "the monitor takes them for one step"
            )


def _wants_gradients(config: Any) -> bool:
    return bool(config.weight_gradients or config.direction or config.is_probe)


def _listed(given: object) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given] * (given is not None)


def _contents_of(cell: Any) -> Contents:
    if isinstance(cell, OPTIMIZER_TYPES):  # The probe is given nothing else.
        return {one.name: one for one in cell.parameters}, {}
    # A Cell that keeps a tuple of its descendants' parameters lists them under their paths.
    parameters = {
        name: one for name, one in _internals.own_parameters(cell).items() if "." not in name
    }
    children = _internals.children_of(cell).items()
    return parameters, {name: one for name, one in children if not isinstance(one, OPTIMIZER_TYPES)}
