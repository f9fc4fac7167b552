"""Takes the parameters, their gradients and the optimizer's moments."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from tensorprobe import _core
from tensorprobe._monitor import formulas
from tensorprobe._monitor.interfaces import Held, Holdings, Queue
from tensorprobe._monitor.members import Members, ParameterMember


class Weight:
    def __init__(self, monitor: _core.Monitor, member: ParameterMember, name: str) -> None:
        self._monitor, self.member, self.name = monitor, member, name
        self._series: dict[str, int] = {}
        self.is_followed = False  # It has been trainable, so it is news if it stops changing.
        self.hooked: Callable[[], object] = bool  # A weak reference to the tensor with our hook.
        self.accumulations = 0
        self.has_gradient = False

    def series(self, kind: str) -> int:
        if kind not in self._series:
            self._series[kind] = self._monitor.series(kind, self.member.chunk, self.name)
        return self._series[kind]


class Weights:
    def __init__(self, queue: Queue, members: Members, holdings: Holdings) -> None:
        self._queue, self._monitor, self._guard = queue, queue.monitor, queue.guard
        self._holdings, self._arrays = holdings, queue.arrays
        self._config = config = self._monitor.config
        names = config.choose_parameters(members.parameter_keys)
        self._weights = [
            Weight(self._monitor, member, name)
            for member, name in zip(members.parameters, names, strict=True)
            if name is not None
        ]
        self._removers: list[Callable[[], object]] = []
        self._takes_local = config.weight_gradients and not config.is_probe
        self._shares: dict[int, list[Weight]] | None = None  # By the id of their optimizer.

    def use(self, holdings: Holdings) -> None:
        self._holdings, self._shares = holdings, None

    def arm(self) -> None:
        """Before each step that is due."""
        self._shares = None
        for weight in self._weights:
            weight.accumulations = 0
            weight.is_followed |= weight.member.parameter.requires_grad

    def disarm(self) -> None:
        while self._removers:
            self._removers.pop()()
        for weight in self._weights:
            weight.hooked = bool

    def _take_local(self, weight: Weight, gradient: Any, spread: _core.Spread | None) -> None:
        """`gradient` is the sum of the micro-steps so far."""
        # Without a micro-step, each sum replaces the one before.
        micro_step = weight.accumulations if self._config.each_micro_step else -1
        weight.accumulations += 1
        self._monitor.take(weight.series("grad_unreduced"), gradient, spread, micro_step)

    def _take_probe(self, weight: Weight, gradient: Any) -> None:
        raise NotImplementedError

    def _stepped_by(self, optimizer: Any) -> list[Weight]:
        """None stands for all optimizers."""
        if self._shares is None:
            self._shares = defaultdict(list)
            self._guard.guarded(self._holdings.refresh)
            for weight in self._weights:
                if weight.is_followed or weight.member.parameter.requires_grad:
                    owner = self._holdings.optimizer_of(weight.member.parameter)
                    for key in {id(owner), id(None)}:
                        self._shares[key].append(weight)
        return self._shares[id(optimizer)]

    def _for_each(self, optimizer: Any, take: Callable[[Weight], None]) -> None:
        with self._arrays.unseen():
            for weight in self._stepped_by(optimizer):
                self._guard.guarded(take, weight)

    def _spread(self, weight: Weight, held: Held) -> _core.Spread | None:
        """How it lies across the ranks."""
        return None

    def _take(self, kind: str, weight: Weight, held: Held) -> None:
        spread = self._spread(weight, held)
        self._monitor.take(weight.series(kind), held.tensor, spread, -1, weight.has_gradient)

    def take_gradients(self, optimizer: Any = None) -> None:
        self._for_each(optimizer, self._take_gradient)

    def before_update(self, optimizer: Any) -> None:
        self.take_gradients(optimizer)
        if self._config.parameters:
            self._for_each(optimizer, partial(self._take_value, "param_origin"))
        if self._config.moments and not self._config.is_second:
            self._for_each(optimizer, self._take_moments)
        if self._config.direction:
            self._for_each(optimizer, self._take_direction)

    def after_update(self, optimizer: Any) -> None:
        if self._config.parameters:
            self._for_each(optimizer, partial(self._take_value, "param_updated"))
        if self._config.moments and self._config.is_second:
            self._for_each(optimizer, self._take_moments)
        if self._config.adam_updates:
            self._for_each(optimizer, self._take_adam_update)

    def _take_gradient(self, weight: Weight) -> None:
        held = self._holdings.gradient(weight.member.parameter)
        weight.has_gradient = held.tensor is not None
        if self._config.is_probe and held.tensor is not None:
            self._take_probe(weight, held.tensor)
        elif self._config.weight_gradients:
            self._take("grad_reduced", weight, held)

    def _take_value(self, kind: str, weight: Weight) -> None:
        self._take(kind, weight, self._holdings.value(weight.member.parameter))

    def _take_moments(self, weight: Weight) -> None:
        for key in ("exp_avg", "exp_avg_sq"):
            self._take(key, weight, self._holdings.moment(weight.member.parameter, key))

    def _take_direction(self, weight: Weight) -> None:
        held = self._holdings.gradient(weight.member.parameter)
        gradient = self._arrays.of(held.tensor)
        moment = self._holdings.moment(weight.member.parameter, "exp_avg").tensor
        count = 0 if gradient is None else math.prod(gradient.shape)
        series, spread = weight.series("mg_direction"), self._spread(weight, held)

        def add(totals: list[Any]) -> None:
            figures = {"mg_direction": (totals[0] / count + 1) / 2} if count else {}
            self._monitor.add(series, figures, count, spread)

        if gradient is None or moment is None:
            add([count])
        elif (total := self._monitor.sign_agreement(held.tensor, moment)) is not None:
            add([total])
        else:
            moment = self._arrays.of(moment)
            self._queue.defer(formulas.sign_agreement(self._arrays, gradient, moment), add)

    def _take_adam_update(self, weight: Weight) -> None:
        parameter = weight.member.parameter
        held = self._holdings.moment(parameter, "exp_avg")
        mean = self._arrays.of(held.tensor)
        squares = self._arrays.of(self._holdings.moment(parameter, "exp_avg_sq").tensor)
        settings = self._holdings.adam_settings(parameter)
        update = ratio = None
        if mean is not None and squares is not None and settings is not None:
            update, ratio = formulas.adam_update(self._arrays, mean, squares, settings)
        for kind, array in (("adam_update", update), ("adam_ratio", ratio)):
            tensor = None if array is None else self._arrays.tensor_of(array)
            self._monitor.take(weight.series(kind), tensor, self._spread(weight, held))
