"""Tells the C++ side which modules to watch, and takes their features and call stacks."""

from __future__ import annotations

import traceback
from functools import partial
from typing import Any

from tensorprobe._monitor.features import KINDS, Feature
from tensorprobe._monitor.interfaces import Queue
from tensorprobe._monitor.members import Members

_CALL_MACHINERY = ("torch.nn.modules.module", "mindspore.nn.cell")


class Modules:
    def __init__(self, queue: Queue, members: Members, module_calls: Any) -> None:
        """`module_calls` is the chain that the calls of modules go through."""
        self._queue, self._monitor, self._module_calls = queue, queue.monitor, module_calls
        self._link: Any = self._monitor.on_module
        self.is_needed = self._is_armed = False
        self._features: list[Feature] = []
        self._taken: set[Feature] = set()
        self._monitor.forget_modules()
        if self._monitor.writes:
            self._choose(members)

    def _choose(self, members: Members) -> None:
        config, keys = self._monitor.config, members.module_keys
        has_tensors = config.activations or config.activation_gradients
        chosen = {kind: config.choose_for_feature(kind, keys) for kind in KINDS}
        for at, name in enumerate(config.choose_modules(keys)):
            member = members.modules[at]
            own = [
                Feature(self._queue, kind, member, known)
                for kind, names in chosen.items()
                if (known := names[at]) is not None
            ]
            own = [feature for feature in own if feature.suits()]
            self._features += own
            stack = [f"{member.chunk}:{name}"] if config.stacks and name is not None else []
            callback = partial(self._after_call, own, stack) if own or stack else None
            self._monitor.add_module(
                member.module, member.chunk, name if has_tensors else None, callback
            )
            self.is_needed |= callback is not None or (has_tensors and name is not None)

    def arm(self) -> None:
        self._taken.clear()
        if self.is_needed and not self._is_armed:
            self._is_armed = True
            self._module_calls.add(self._link)

    def disarm(self) -> None:
        if self._is_armed:
            self._is_armed = False
            self._module_calls.remove(self._link)

    def _weight_of(self, module: Any) -> Any:
        return getattr(module, "weight", None)

    def _take_weight(self, feature: Feature) -> None:
        if feature not in self._taken:
            self._taken.add(feature)
            feature.take_weight(self._weight_of(feature.member.module))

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
                self._take_weight(feature)
            else:
                feature.take_call([*args, *kwargs.values()], result, micro_step)


def program_frames() -> list[str]:
    """The call stack, outermost first, as `file[line] function`, without our frames."""
    frames = (
        f"{frame.f_code.co_filename}[{line}] {frame.f_code.co_name}"
        for frame, line in traceback.walk_stack(None)
        if not frame.f_globals.get("__name__", "").startswith("tensorprobe.")
        and frame.f_globals.get("__name__") not in _CALL_MACHINERY
    )
    return [*frames][::-1]
