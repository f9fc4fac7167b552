"""Puts the parts of a monitor together, and turns them on for the steps that are due."""

from __future__ import annotations

import atexit
import multiprocessing.util
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from tensorprobe import _core
from tensorprobe._debugger import Capture
from tensorprobe._monitor.communication import Traffic
from tensorprobe._monitor.follow_up import FollowUp
from tensorprobe._monitor.interfaces import Holdings, Queue
from tensorprobe._monitor.members import Members
from tensorprobe._monitor.modules import Modules
from tensorprobe._monitor.steps import Steps
from tensorprobe._monitor.weights import Weights

# It is given the framework's bridge.
MakeMonitor = Callable[[object], _core.Monitor]
MakeWatch = Callable[[MakeMonitor], "Watch"]


class Layout(NamedTuple):
    """What the program has said of its parallelism."""

    reads_main_grad: bool = True
    tp_group: Any = None
    dp_group: Any = None
    pp_group: Any = None


class Place(NamedTuple):
    rank: int
    world_size: int
    stage: int
    threads: int
    store: object  # Where the ranks meet, or None.


class Watch(ABC):
    def __init__(self, queue: Queue, steps: Steps) -> None:
        self._queue, self.monitor, self.guard = queue, queue.monitor, queue.guard
        self._steps = steps
        self._traffic = Traffic(self.monitor)
        self._models: list[Any] = []
        self._parts: tuple[Weights, Modules] | None = None
        self._follow_up: FollowUp | None = None
        self._edition = 0
        self._is_armed = False
        self.rank = 0

    @abstractmethod
    def _checked(self, model: object, optimizer: object) -> tuple[list[Any], list[Any]]:
        """The lists of both. Raises TypeError for what the framework does not have."""

    @abstractmethod
    def _place(self) -> Place: ...

    @abstractmethod
    def _holdings_of(self, optimizers: list[Any]) -> Holdings: ...

    @abstractmethod
    def _members(self) -> Members: ...

    @abstractmethod
    def _make_parts(self, members: Members) -> tuple[Weights, Modules]: ...

    @abstractmethod
    def _parameters_of(self, optimizer: Any) -> list[Any]: ...

    @abstractmethod
    def _make_capture(self, settings: dict[str, object]) -> Capture: ...

    @abstractmethod
    def _watch_traffic(self, is_on: bool) -> None: ...

    @abstractmethod
    def _settle_traffic(self) -> None: ...

    def _read_optimizers(self) -> None:  # noqa: B027
        """They end no steps, but may show what nothing else does."""

    @property
    def is_on(self) -> bool:
        return bool(self._models)

    def start(
        self,
        model: object,
        optimizer: object,
        layout: Layout,
        *,
        first_step: int = 0,
        ends_steps: bool = True,
    ) -> None:
        """Unless it `ends_steps`, the optimizer is only read, and the program calls `step`."""
        models, optimizers = self._checked(model, optimizer)
        self.stop()
        self._models, self._edition, self._process = models, 0, os.getpid()
        self._layout = layout
        self._holdings = self._holdings_of(optimizers)
        self.rank, world_size, stage, threads, store = self._place()
        self.monitor.begin(self.rank, world_size, stage, first_step, threads, store)
        if ends_steps:
            self._steps.follow(optimizers)
            self._steps.watch_others()
        else:
            self._read_optimizers()
        atexit.register(self.at_exit)
        # A worker of `multiprocessing` may skip atexit.
        self._finalizer = multiprocessing.util.Finalize(None, self.at_exit, exitpriority=0)
        self.prepare()

    def meet(self, optimizer: Any, is_first: bool) -> None:
        stepped = set(map(id, self._parameters_of(optimizer)))
        if not any(id(one.parameter) in stepped for one in self._members().parameters):
            return
        if is_first:
            self._holdings = self._holdings_of([optimizer])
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
            members = self._members()
            for warning in config.unmet_targets(members.module_keys, members.parameter_keys):
                self.monitor.warn_once(warning)
            self._parts = self._make_parts(members)
            self._takes_transfers = config.communication and self.monitor.writes
            self._traffic.configure()
        self._is_armed = True
        for part in self._parts or ():
            part.arm()
        if self._takes_transfers:
            self._watch_traffic(True)
            self._traffic.is_armed = True

    def _disarm(self) -> None:
        self._is_armed = self._traffic.is_armed = False
        self._watch_traffic(False)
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
            self._follow_up = self.guard.guarded(
                FollowUp, self.monitor, self._models, self._make_capture
            )

    def step(self) -> None:
        """End a step that no optimizer ends."""
        self.before_update(None)
        self.after_update(None)
        self.end_step(False)

    def _settle(self) -> None:
        self.guard.guarded(self.monitor.flush_gradients)
        self._settle_traffic()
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
        self.guard.guarded(self.monitor.close, is_exit)

    def at_exit(self) -> None:
        if self.is_on and os.getpid() == self._process:
            self.stop(is_exit=True)
