"""Takes the gradients of parameters, which MindSpore returns and does not keep."""

from __future__ import annotations

from functools import partial
from typing import Any

from tensorprobe._monitor.weights import Weight, Weights
from tensorprobe.mindspore import _internals, _tensors
from tensorprobe.mindspore._monitor.holdings import MindSporeHoldings
from tensorprobe.mindspore._shared_hooks import on_parameter_gradient


class MindSporeWeights(Weights):
    _holdings: MindSporeHoldings
    _sums: dict[Weight, Any]

    def arm(self) -> None:
        super().arm()
        self._sums = {}
        for weight in self._weights if self._takes_local else ():
            parameter = weight.member.parameter
            takes_hook = parameter.requires_grad and _internals.has_values(parameter)
            if takes_hook and weight.hooked() is False:
                hook = partial(self._on_gradient, weight)
                self._removers.append(on_parameter_gradient(parameter, hook))
                weight.hooked = object

    def disarm(self) -> None:
        super().disarm()
        self._sums = {}

    def _on_gradient(self, weight: Weight, gradient: Any) -> None:
        self._guard.guarded(self._take_sum, weight, gradient)

    def _take_sum(self, weight: Weight, gradient: Any) -> None:
        total = self._sums[weight] = _tensors.added(self._sums.get(weight), gradient)
        self._take_local(weight, total, None)

    def _take_gradient(self, weight: Weight) -> None:
        # A gradient that was out of sight must not pass for a missing one.
        if self._holdings.has_seen_gradient(weight.member.parameter):
            self._sums.pop(weight, None)
            super()._take_gradient(weight)
        else:
            weight.has_gradient = False

    def _take_direction(self, weight: Weight) -> None:
        if self._holdings.has_seen_gradient(weight.member.parameter):
            super()._take_direction(weight)

    def _take_probe(self, weight: Weight, gradient: Any) -> None:
        values = _tensors.on_host(gradient)
        self._monitor.add_to_probe(weight.name, _tensors.view_of(values))
        self._monitor.take(weight.series("grad_reduced"), values)
