"""Takes gradients as autograd accumulates them, and knows which tensors are shards."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from tensorprobe import _core
from tensorprobe._monitor.interfaces import Held, Holdings, Queue
from tensorprobe._monitor.members import Members
from tensorprobe._monitor.weights import Weight, Weights
from tensorprobe.pytorch import _host, _internals
from tensorprobe.pytorch._monitor.holdings import TorchHoldings
from tensorprobe.pytorch._monitor.members import is_fsdp1, is_fsdp2
from tensorprobe.pytorch._monitor.spreads import Spreads


class TorchWeights(Weights):
    _holdings: TorchHoldings

    def __init__(
        self, queue: Queue, members: Members, holdings: Holdings, spreads: Spreads
    ) -> None:
        super().__init__(queue, members, holdings)
        self._spreads = spreads
        self._has_gather_hooks = False

    def arm(self) -> None:
        super().arm()
        if not self._takes_local:
            return
        gathered: dict[nn.Module, list[Weight]] = defaultdict(list)
        for weight in self._weights:
            member = weight.member
            if is_fsdp2(member.wrapper):
                gathered[member.wrapper].append(weight)
            elif not is_fsdp1(member.wrapper):
                self._hook(weight, member.parameter)
        if not self._has_gather_hooks:
            self._has_gather_hooks = True
            for module, weights in gathered.items():
                hook = module.register_forward_pre_hook(partial(self._on_gathered, weights))
                self._removers.append(hook.remove)

    def disarm(self) -> None:
        super().disarm()
        self._has_gather_hooks = False

    @_internals.not_compiled
    def _on_gathered(self, weights: list[Weight], _module: object, _args: object) -> None:
        """FSDP2 differentiates a stand-in, which is on the module only while that runs."""
        if _internals.is_tracing():
            return
        for weight in weights:
            stand_in = getattr(weight.member.owner, weight.member.attribute)
            if stand_in is not weight.member.parameter:
                self._guard.guarded(self._hook, weight, stand_in)

    def _hook(self, weight: Weight, tensor: Any) -> None:
        if weight.hooked() is tensor or not tensor.requires_grad or nn.parameter.is_lazy(tensor):
            return
        hook: Callable[[Tensor], None] = partial(self._on_gradient, weight)
        is_whole = self._spreads.of(weight.member, tensor, is_reduced=False) is None
        if is_whole and type(tensor) is nn.Parameter and not self._config.each_micro_step:
            hook = self._monitor.gradient_hook(weight.series("grad_unreduced"), hook)
        place = _internals.add_parameter_hook(tensor, hook, True)
        if place is None:
            return
        hooks, key = place
        # Ours goes first, since the others may reduce the gradient, or move it away.
        for other in [other for other in hooks if other != key]:
            hooks[other] = hooks.pop(other)
        is_own = tensor is weight.member.parameter
        weight.hooked = (lambda: tensor) if is_own else weakref.ref(tensor)
        self._removers.append(partial(hooks.pop, key, None))

    @_internals.not_compiled
    def _on_gradient(self, weight: Weight, parameter: Tensor) -> None:
        if not _internals.is_tracing():
            self._guard.guarded(self._take_sum, weight, parameter)

    def _take_sum(self, weight: Weight, parameter: Tensor) -> None:
        with _internals.own_operations():
            gradient = self._holdings.local_gradient(parameter)
        spread = self._spreads.of(weight.member, gradient, is_reduced=False)
        self._take_local(weight, gradient, spread)

    def _spread(self, weight: Weight, held: Held) -> _core.Spread | None:
        return self._spreads.of(weight.member, held.tensor, flat_group=held.flat_group)

    def _take_probe(self, weight: Weight, gradient: Tensor) -> None:
        values = _host.on_host(gradient)
        self._monitor.add_to_probe(weight.name, _host.view_of(values))
        self._monitor.take(weight.series("grad_reduced"), values)
