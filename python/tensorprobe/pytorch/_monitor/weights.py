"""Takes the parameters, their gradients and the optimizer's moments."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from tensorprobe import _core
from tensorprobe.pytorch import _host, _internals, _tensors
from tensorprobe.pytorch._monitor.device import MonitorQueue
from tensorprobe.pytorch._monitor.holdings import Held, Holdings
from tensorprobe.pytorch._monitor.members import Members, ParameterMember, is_fsdp1, is_fsdp2
from tensorprobe.pytorch._monitor.spreads import Spreads


class _Weight:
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
    def __init__(
        self, queue: MonitorQueue, members: Members, holdings: Holdings, spreads: Spreads
    ) -> None:
        self._queue, self._monitor, self._guard = queue, queue.monitor, queue.guard
        self._holdings, self._spreads = holdings, spreads
        self._config = config = self._monitor.config
        names = config.choose_parameters(members.parameter_keys)
        self._weights = [
            _Weight(self._monitor, member, name)
            for member, name in zip(members.parameters, names, strict=True)
            if name is not None
        ]
        self._removers: list[Callable[[], object]] = []
        self._has_gather_hooks = False
        self._shares: dict[int, list[_Weight]] | None = None  # By the id of their optimizer.

    def use(self, holdings: Holdings) -> None:
        self._holdings, self._shares = holdings, None

    def arm(self) -> None:
        """Before each step that is due."""
        self._shares = None
        takes_local = self._config.weight_gradients and not self._config.is_probe
        gathered: dict[nn.Module, list[_Weight]] = defaultdict(list)
        for weight in self._weights:
            member = weight.member
            weight.accumulations = 0
            weight.is_followed |= member.parameter.requires_grad
            if is_fsdp2(member.wrapper):
                gathered[member.wrapper].append(weight)
            elif takes_local and not is_fsdp1(member.wrapper):
                self._hook(weight, member.parameter)
        if takes_local and not self._has_gather_hooks:
            self._has_gather_hooks = True
            for module, weights in gathered.items():
                hook = module.register_forward_pre_hook(partial(self._on_gathered, weights))
                self._removers.append(hook.remove)

    def disarm(self) -> None:
        while self._removers:
            self._removers.pop()()
        self._has_gather_hooks = False
        for weight in self._weights:
            weight.hooked = bool

    @_internals.not_compiled
    def _on_gathered(self, weights: list[_Weight], _module: object, _args: object) -> None:
        """FSDP2 differentiates a stand-in, which is on the module only while that runs."""
        if _internals.is_tracing():
            return
        for weight in weights:
            stand_in = getattr(weight.member.owner, weight.member.attribute)
            if stand_in is not weight.member.parameter:
                self._guard.guarded(self._hook, weight, stand_in)

    def _hook(self, weight: _Weight, tensor: Any) -> None:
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
    def _on_gradient(self, weight: _Weight, parameter: Tensor) -> None:
        if not _internals.is_tracing():
            self._guard.guarded(self._take_local, weight, parameter)

    def _take_local(self, weight: _Weight, parameter: Tensor) -> None:
        with _internals.own_operations():
            gradient = self._holdings.local_gradient(parameter)
        spread = self._spreads.of(weight.member, gradient, is_reduced=False)
        # Without a micro-step, each sum replaces the one before.
        micro_step = weight.accumulations if self._config.each_micro_step else -1
        weight.accumulations += 1
        self._monitor.take(weight.series("grad_unreduced"), gradient, spread, micro_step)

    def _stepped_by(self, optimizer: Any) -> list[_Weight]:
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

    def _for_each(self, optimizer: Any, take: Callable[[_Weight], None]) -> None:
        with _internals.own_operations():
            for weight in self._stepped_by(optimizer):
                self._guard.guarded(take, weight)

    def _spread(self, weight: _Weight, held: Held) -> _core.Spread | None:
        return self._spreads.of(weight.member, held.tensor, flat_group=held.flat_group)

    def _take(self, kind: str, weight: _Weight, held: Held) -> None:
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

    def _take_gradient(self, weight: _Weight) -> None:
        held = self._holdings.gradient(weight.member.parameter)
        weight.has_gradient = held.tensor is not None
        if self._config.is_probe and held.tensor is not None:
            values = _host.on_host(held.tensor)
            self._monitor.add_to_probe(weight.name, _host.view_of(values))
            self._monitor.take(weight.series("grad_reduced"), values)
        elif self._config.weight_gradients:
            self._take("grad_reduced", weight, held)

    def _take_value(self, kind: str, weight: _Weight) -> None:
        self._take(kind, weight, self._holdings.value(weight.member.parameter))

    def _take_moments(self, weight: _Weight) -> None:
        for key in ("exp_avg", "exp_avg_sq"):
            self._take(key, weight, self._holdings.moment(weight.member.parameter, key))

    def _take_direction(self, weight: _Weight) -> None:
        held = self._holdings.gradient(weight.member.parameter)
        gradient = _local(held.tensor)
        moment = _local(self._holdings.moment(weight.member.parameter, "exp_avg").tensor)
        count = 0 if gradient is None else gradient.numel()
        series, spread = weight.series("mg_direction"), self._spread(weight, held)

        def add(totals: list[Any]) -> None:
            figures = {"mg_direction": (totals[0] / count + 1) / 2} if count else {}
            self._monitor.add(series, figures, count, spread)

        if gradient is None or moment is None:
            add([count])
        elif (total := self._monitor.sign_agreement(gradient, moment)) is not None:
            add([total])
        else:
            signs = gradient.sign().reshape(-1) * moment.sign().reshape(-1)
            self._queue.defer((signs > 0).sum() - (signs < 0).sum(), add)

    def _take_adam_update(self, weight: _Weight) -> None:
        parameter = weight.member.parameter
        held = self._holdings.moment(parameter, "exp_avg")
        mean = _local(held.tensor)
        squares = _local(self._holdings.moment(parameter, "exp_avg_sq").tensor)
        settings = self._holdings.adam_settings(parameter)
        update = ratio = None
        if mean is not None and squares is not None and settings is not None:
            step, (first, second), eps = settings
            mean = mean.float() / (1 - first**step)
            root = (squares.float() / (1 - second**step)).sqrt_()
            update, ratio = mean / (root + eps), mean.div_(root).masked_fill_(root == 0, 0)
        for kind, tensor in (("adam_update", update), ("adam_ratio", ratio)):
            self._monitor.take(weight.series(kind), tensor, self._spread(weight, held))


def _local(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else _tensors.unwrap(tensor).values
