"""What FSDP2 and torch.compile mean for the modules that a monitor watches."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tensorprobe._monitor.features import Feature
from tensorprobe._monitor.interfaces import Queue
from tensorprobe._monitor.members import Members
from tensorprobe._monitor.modules import Modules
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._monitor.members import is_distributed, is_fsdp2
from tensorprobe.pytorch._shared_hooks import module_calls


class TorchModules(Modules):
    def __init__(self, queue: Queue, members: Members) -> None:
        super().__init__(queue, members, module_calls)
        self._removers: list[Callable[[], None]] = []
        if self.is_needed and any(_internals.is_compiled(one.module) for one in members.modules):
            self._monitor.warn_once("the monitor does not see the modules inside compiled code")

    def arm(self) -> None:
        for feature in () if self._is_armed else self._features:
            module = feature.member.module
            if feature.is_of_weights and is_fsdp2(module):
                hook = module.register_forward_pre_hook(partial(self._on_gathered, feature))
                self._removers.append(hook.remove)
        super().arm()

    def disarm(self) -> None:
        super().disarm()
        while self._removers:
            self._removers.pop()()

    def _weight_of(self, module: Any) -> Any:
        weight = super()._weight_of(module)
        return None if is_distributed(weight) else weight

    @_internals.not_compiled
    def _on_gathered(self, feature: Feature, _module: object, _args: object) -> None:
        """A module that FSDP2 shards by itself has its whole weight only inside its call."""
        if not _internals.is_tracing():
            self._queue.guard.guarded(self._take_weight, feature)
