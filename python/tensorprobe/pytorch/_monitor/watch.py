"""Puts the parts of a monitor together, and turns them on for the steps that are due."""

from __future__ import annotations

import atexit
import itertools
import multiprocessing.util
import os
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from tensorprobe import _core
from tensorprobe._capture.models import models_by_path
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._bridge import make_bridge
from tensorprobe.pytorch._host import place_in_job
from tensorprobe.pytorch._monitor.communication import Communication
from tensorprobe.pytorch._monitor.device import MonitorQueue
from tensorprobe.pytorch._monitor.follow_up import FollowUp
from tensorprobe.pytorch._monitor.holdings import Holdings
from tensorprobe.pytorch._monitor.members import Members
from tensorprobe.pytorch._monitor.modules import Modules
from tensorprobe.pytorch._monitor.spreads import Spreads
from tensorprobe.pytorch._monitor.steps import Steps, stepping_optimizers
from tensorprobe.pytorch._monitor.weights import Weights
from tensorprobe.pytorch._session import PYTORCH, Guard

_MEETINGS = itertools.count()


class Watch:
    def __init__(self, make_monitor: Callable[[object], _core.Monitor]) -> None:
        """`make_monitor` is given the bridge."""
        self._queue = queue = MonitorQueue()
        self.monitor = queue.monitor = make_monitor(make_bridge(queue))
        self.guard = queue.guard = Guard(self.monitor.note_gap)
        self._steps = Steps(self)
        self._communication = Communication(self.monitor, self.guard)
        self._models: list[nn.Module] = []
        self._parts: tuple[Weights, Modules] | None = None
        self._follow_up: FollowUp | None = None
        self._edition = 0
        self._is_armed = False
        self.rank = 0

    @property
    def is_on(self) -> bool:
        return bool(self._models)

    def start(
        self,
        model: object,
        optimizer: object,
        *,
        first_step: int = 0,
        reads_main_grad: bool = True,
        ends_steps: bool = True,
        tp_group: Any = None,
        dp_group: Any = None,
        pp_group: Any = None,
    ) -> None:
        """Unless it `ends_steps`, the optimizer is only read, and the program calls `step`."""
        models, optimizers = (
            list(models_by_path(model, PYTORCH).values()),
            stepping_optimizers(optimizer),
        )
        if not models:
            raise TypeError("model must be a torch.nn.Module or a list of them, not nothing")
        self.stop()
        self._models, self._edition, self._process = models, 0, os.getpid()
        self._reads_main_grad, self._spreads = reads_main_grad, Spreads(tp_group, dp_group)
        self._holdings = Holdings(optimizers, reads_main_grad)
        self.rank, world_size = place_in_job()
        stage = 0 if pp_group is None else max(dist.get_rank(pp_group), 0)
        store = self.guard.guarded(_store)
        self.monitor.begin(self.rank, world_size, stage, first_step, torch.get_num_threads(), store)
        if ends_steps:
            self._steps.follow(optimizers)
            self._steps.watch_others()
        atexit.register(self.at_exit)
        # A worker of `multiprocessing` may skip atexit.
        self._finalizer = multiprocessing.util.Finalize(None, self.at_exit, exitpriority=0)
        self.prepare()

    def meet(self, optimizer: torch.optim.Optimizer, is_first: bool) -> None:
        stepped = {id(one) for group in optimizer.param_groups for one in group["params"]}
        if not any(id(one) in stepped for model in self._models for one in model.parameters()):
            return
        if is_first:
            self._holdings = Holdings([optimizer], self._reads_main_grad)
            self._steps.follow([optimizer])
            if self._parts is not None:
                self._parts[0].use(self._holdings)
        else:
            self.monitor.warn_once(
                f"a {type(optimizer).__name__} that the monitor was not given steps the model; "
                "call set_monitor with it, or with a list of all optimizers"
            )

    def prepare(self) -> None:
        """Follow the config, and have the hooks in place only if this step is due."""
        is_due = self.is_on and self.monitor.is_due
        if self._is_armed and (not is_due or self._edition != self.monitor.edition):
            self._disarm()
        if is_due:
            self.guard.guarded(self._arm)

    def _arm(self) -> None:
        if self._edition != self.monitor.edition:
            self._edition, config = self.monitor.edition, self.monitor.config
            members = Members(self._models)
            for warning in config.unmet_targets(members.module_keys, members.parameter_keys):
                self.monitor.warn_once(warning)
            weights = Weights(self._queue, members, self._holdings, self._spreads)
            self._parts = weights, Modules(self._queue, members)
            self._takes_transfers = config.communication and self.monitor.writes
            self._communication.configure()
        self._is_armed = True
        for part in self._parts or ():
            part.arm()
        if self._takes_transfers:
            self._communication.install()
            self._communication.is_armed = True

    def _disarm(self) -> None:
        self._is_armed = self._communication.is_armed = False
        self._communication.forget()
        for part in self._parts or ():
            part.disarm()

    def before_update(self, optimizer: Any) -> None:
        if self._is_armed and self._parts is not None:
            self.guard.guarded(self._parts[0].before_update, optimizer)

    def after_update(self, optimizer: Any) -> None:
        if self._is_armed and self._parts is not None:
            self.guard.guarded(self._parts[0].after_update, optimizer)

    def end_step(self, is_skipped: bool) -> None:
        if self._follow_up is not None:
            self.guard.guarded(self._follow_up.end, True)
            self._follow_up = None
        if self._is_armed:
            self._settle()
        records = self.guard.guarded(self.monitor.end_step, is_skipped)
        self.prepare()
        if records:
            self._follow_up = self.guard.guarded(FollowUp, self.monitor, self._models)

    def step(self) -> None:
        """End a step that no optimizer ends."""
        self.before_update(None)
        self.after_update(None)
        self.end_step(False)

    def _settle(self) -> None:
        self.guard.guarded(self.monitor.flush_gradients)
        self._communication.end_step()
        self._queue.drain()

    def figures(self, kind: str) -> dict[str, dict[str, Any]]:
        self._queue.drain()
        return self.monitor.latest_figures(kind, self.rank)

    def take_gradients(self) -> None:
        if self._is_armed and self._parts is not None:
            self.guard.guarded(self._parts[0].take_gradients)

    def stop(self, is_exit: bool = False) -> None:
        if not self.is_on:
            return
        self._models = []
        atexit.unregister(self.at_exit)
        self._finalizer.cancel()
        if self._follow_up is not None:
            self.guard.guarded(self._follow_up.end, not hasattr(sys, "last_value"))
            self._follow_up = None
        self._settle()
        self._disarm()
        self._parts = None
        self._steps.remove()
        self._communication.uninstall()
        self.guard.guarded(self.monitor.close, is_exit)

    def at_exit(self) -> None:
        if self.is_on and os.getpid() == self._process:
            self.stop(is_exit=True)


def _store() -> object:
    """The job's key-value store, under a prefix that is the same for this monitor on each rank."""
    if not dist.is_available() or not dist.is_initialized() or dist.get_world_size() == 1:
        return None
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    return _internals.store_under(f"tensorprobe/{attempt}/{next(_MEETINGS)}")
