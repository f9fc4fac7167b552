"""A monitor's parts for PyTorch."""

from __future__ import annotations

import itertools
import os
from typing import Any

import torch
import torch.distributed as dist

from tensorprobe._capture.models import models_by_path
from tensorprobe._capture.session import Guard
from tensorprobe._debugger import Capture
from tensorprobe._monitor.members import Members
from tensorprobe._monitor.modules import Modules
from tensorprobe._monitor.watch import MakeMonitor, Place, Watch
from tensorprobe._monitor.weights import Weights
from tensorprobe.pytorch import _gradient_buffers, _internals
from tensorprobe.pytorch._bridge import make_bridge
from tensorprobe.pytorch._capture import TorchCapture
from tensorprobe.pytorch._host import place_in_job
from tensorprobe.pytorch._monitor.communication import Communication
from tensorprobe.pytorch._monitor.device import MonitorQueue
from tensorprobe.pytorch._monitor.holdings import TorchHoldings
from tensorprobe.pytorch._monitor.members import members_of
from tensorprobe.pytorch._monitor.modules import TorchModules
from tensorprobe.pytorch._monitor.spreads import Spreads
from tensorprobe.pytorch._monitor.steps import TorchSteps, stepping_optimizers
from tensorprobe.pytorch._monitor.weights import TorchWeights
from tensorprobe.pytorch._session import PYTORCH

_MEETINGS = itertools.count()


class TorchWatch(Watch):
    def __init__(self, make_monitor: MakeMonitor) -> None:
        _gradient_buffers.allow_hooks()
        queue = MonitorQueue()
        queue.monitor = make_monitor(make_bridge(queue))
        queue.guard = Guard(queue.monitor.note_gap, PYTORCH.hidden)
        super().__init__(queue, TorchSteps(self))
        self._communication = Communication(self._traffic, self.guard)

    def _checked(self, model: object, optimizer: object) -> tuple[list[Any], list[Any]]:
        models = list(models_by_path(model, PYTORCH).values())
        optimizers = stepping_optimizers(optimizer)
        if not models:
            raise TypeError("model must be a torch.nn.Module or a list of them, not nothing")
        return models, optimizers

    def _place(self) -> Place:
        pipeline = self._layout.pp_group
        stage = 0 if pipeline is None else max(dist.get_rank(pipeline), 0)
        return Place(*place_in_job(), stage, torch.get_num_threads(), self.guard.guarded(_store))

    def _arm(self) -> None:
        if obstacle := _internals.obstacle():
            raise RuntimeError(obstacle)
        super()._arm()

    def _holdings_of(self, optimizers: list[Any]) -> TorchHoldings:
        return TorchHoldings(optimizers, self._layout.reads_main_grad)

    def _members(self) -> Members:
        return members_of(self._models)

    def _make_parts(self, members: Members) -> tuple[Weights, Modules]:
        spreads = Spreads(self._layout.tp_group, self._layout.dp_group)
        weights = TorchWeights(self._queue, members, self._holdings, spreads)
        return weights, TorchModules(self._queue, members)

    def _parameters_of(self, optimizer: Any) -> list[Any]:
        return [one for group in optimizer.param_groups for one in group["params"]]

    def _make_capture(self, settings: dict[str, object]) -> Capture:
        return TorchCapture(None, settings)

    def _watch_traffic(self, is_on: bool) -> None:
        if is_on:
            return self._communication.install()
        self._communication.forget()
        # Its kernels are slow to change, so they stay between the steps that are due.
        return None if self.is_on else self._communication.uninstall()

    def _settle_traffic(self) -> None:
        self._communication.end_step()


def _store() -> object:
    """The job's key-value store, under a prefix that is the same for this monitor on each rank."""
    if not dist.is_available() or not dist.is_initialized() or dist.get_world_size() == 1:
        return None
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    return _internals.store_under(f"tensorprobe/{attempt}/{next(_MEETINGS)}")
