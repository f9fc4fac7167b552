"""Tells the C++ side which modules to watch, and takes their features and call stacks."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._monitor import features
from tensorprobe.pytorch._monitor.device import MonitorQueue
from tensorprobe.pytorch._monitor.features import Feature
from tensorprobe.pytorch._monitor.members import Members, ModuleMember, is_fsdp2, is_of
from tensorprobe.pytorch._shared_hooks import module_calls


class Modules:
    def __init__(self, queue: MonitorQueue, members: Members) -> None:
        self._queue, self._monitor = queue, queue.monitor
        self._link = self._monitor.on_module
        self._is_needed = self._is_armed = False
        self._gathering: list[tuple[Any, Feature]] = []
        self._removers: list[Callable[[], None]] = []
        self._taken: set[Feature] = set()
        self._monitor.forget_modules()
        if self._monitor.writes:
            self._choose(members)

    def _choose(self, members: Members) -> None:
        config, keys = self._monitor.config, members.module_keys
        has_tensors = config.activations or config.activation_gradients
        chosen = {kind: config.choose_for_feature(kind, keys) for kind in features.KINDS}
        for at, name in enumerate(config.choose_modules(keys)):
            member = members.modules[at]
            own = [
                Feature(self._queue, kind, member, known)
                for kind, names in chosen.items()
                if (known := names[at]) is not None
            ]
            own = [feature for feature in own if feature.suits()]
            if is_fsdp2(member.module):
                self._gathering += [(member.module, one) for one in own if one.is_of_weights]
            stack = [f"{member.chunk}:{name}"] if config.stacks and name is not None else []
            callback = partial(self._after_call, own, stack) if own or stack else None
            self._monitor.add_module(
                member.module, member.chunk, name if has_tensors else None, callback
            )
            self._is_needed |= callback is not None or (has_tensors and name is not None)
        if self._is_needed and any(map(_is_compiled, members.modules)):
            self._monitor.warn_once("the monitor does not see the modules inside compiled code")

    def arm(self) -> None:
        self._taken.clear()
        if self._is_needed and not self._is_armed:
            self._is_armed = True
            module_calls.add(self._link)
            for module, feature in self._gathering:
                hook = module.register_forward_pre_hook(partial(self._on_gathered, feature))
                self._removers.append(hook.remove)

    def disarm(self) -> None:
        if self._is_armed:
            self._is_armed = False
            module_calls.remove(self._link)
        while self._removers:
            self._removers.pop()()

    @_internals.not_compiled
    def _on_gathered(self, feature: Feature, _module: object, _args: object) -> None:
        """A module that FSDP2 shards by itself has its whole weight only inside its call."""
        if not _internals.is_tracing():
            self._queue.guard.guarded(self._take_weights, feature)

    def _take_weights(self, feature: Feature) -> None:
        if feature not in self._taken:
            self._taken.add(feature)
            feature.take_weights()

    def _after_call(
        self,
        own: list[Feature],
        stack: list[str],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        result: Any,
        micro_step: int,
    ) -> None:
        if stack:
            self._monitor.add_stack(stack.pop(), "\n".join(program_frames()))
        for feature in own:
            if feature.is_of_weights:
                self._take_weights(feature)
            else:
                feature.take_call([*args, *kwargs.values()], result, micro_step)


def _is_compiled(member: ModuleMember) -> bool:
    is_in_place = vars(member.module).get("_compiled_call_impl") is not None
    return is_in_place or is_of(member.module, "torch._dynamo.eval_frame", "OptimizedModule")


def program_frames() -> list[str]:
    """The call stack, outermost first, as `file[line] function`, without our frames."""
    frames = (
        f"{frame.f_code.co_filename}[{line}] {frame.f_code.co_name}"
        for frame, line in traceback.walk_stack(None)
        if not frame.f_globals.get("__name__", "").startswith("tensorprobe.")
        and frame.f_globals.get("__name__") != "torch.nn.modules.module"
    )
    return [*frames][::-1]
