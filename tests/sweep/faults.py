"""Plants a fault in one torch call or one update, beneath the recorder, as a bad kernel would.

A site is one tensor of one step: a call's result, the gradient that a call passes back to its first
input that takes one, or a parameter's change.
"""

import collections
import contextlib
from dataclasses import dataclass

import torch
from torch.overrides import TorchFunctionMode

from tensorprobe.pytorch._internals import mode_set


@dataclass(frozen=True)
class Site:
    phase: str
    module: str
    call: str  # The function's name, or the parameter's.
    occurrence: int = 0


def _one_slice(x, random, axis):
    change = torch.zeros_like(x)
    part = change.select(axis, int(torch.randint(x.shape[axis], (), generator=random)))
    part.copy_(torch.randn(part.shape, generator=random))
    return change


def _tail(x, random):
    change = x.flatten().clone()
    change[: -max(1, x.numel() // 16)] = 0
    return -change.view(x.shape)


def _one_element(x, random):
    change = torch.zeros(x.numel(), dtype=x.dtype)
    change[torch.randint(x.numel(), (), generator=random)] = 1
    return change.view(x.shape)


# Each gives the direction in which a tensor is moved.
SHAPES = {
    "scale": lambda x, random: x,
    "noise": lambda x, random: torch.randn(x.shape, generator=random, dtype=x.dtype),
    "offset": lambda x, random: torch.ones_like(x),
    "channel": lambda x, random: _one_slice(x, random, -1),
    "row": lambda x, random: _one_slice(x, random, max(0, x.dim() - 2)),
    "element": _one_element,
    "neighbour": lambda x, random: x.roll(1, -1) - x,
    "tail": _tail,
}


def _computes(result, args, name):
    """Whether a call makes new values, enough of them for a fault to have a shape."""
    if not isinstance(result, torch.Tensor) or not result.is_floating_point():
        return False
    is_alias = result._is_view() or any(result is argument for argument in args)
    return result.numel() >= 32 and not is_alias and not any(word in name for word in _INERT)


_INERT = ("empty", "zeros", "ones", "full", "__get__")


class Sites(TorchFunctionMode):
    """While it is `on`, the tensor at each wanted site becomes `visit(site, tensor)`."""

    def __init__(self, job, visit, wanted=lambda site: True):
        super().__init__()
        self.job, self.visit, self.wanted = job, visit, wanted
        self.is_on = False
        self.path, self.counts = [], collections.Counter()
        for name, module in job.model.named_modules():
            module.register_forward_pre_hook(lambda *_, name=name: self.path.append(name))
            module.register_forward_hook(self._leave, always_call=True)
        step = job.optimizer.step
        job.optimizer.step = lambda: self._update(step)

    def _leave(self, *_):
        self.path.pop()

    @contextlib.contextmanager
    def on(self):
        self.is_on = True
        self.counts.clear()
        try:
            # At the bottom of the stack, so that the recorder sees one call with a wrong result.
            with mode_set(self, True):
                yield
        finally:
            self.is_on = False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if not self.is_on or not self.path:
            return function(*args, **kwargs)
        name = getattr(function, "__name__", "")
        self.counts[self.path[-1], name] += 1
        forward, backward = (
            Site(phase, self.path[-1], name, self.counts[self.path[-1], name])
            for phase in ("forward", "backward")
        )
        first = args[0] if args and isinstance(args[0], torch.Tensor) else None
        is_new = []
        is_in_place = name.endswith("_") or kwargs.get("inplace")
        takes_gradient = first is not None and first.requires_grad and torch.is_grad_enabled()
        if takes_gradient and not is_in_place and first.numel() >= 32 and self.wanted(backward):
            args = (first.view_as(first), *args[1:])
            args[0].register_hook(lambda x: self._visit(backward, x) if is_new else x)
        result = function(*args, **kwargs)
        if not _computes(result, (first, *args), name):
            return first if first is not None and result is args[0] else result
        is_new.append(True)
        if self.wanted(forward):
            result.data.copy_(self._visit(forward, result))
        return result

    def _visit(self, site, tensor):
        if tensor is None:
            return None
        with torch._C.DisableTorchFunction():
            return self.visit(site, tensor.detach().double()).to(tensor.dtype)

    def _update(self, step):
        if not self.is_on:
            return step()
        with torch._C.DisableTorchFunction():
            before = {
                site: (parameter, parameter.detach().double().clone())
                for name, parameter in self.job.model.named_parameters()
                if self.wanted(site := Site("optimizer", name.rpartition(".")[0], name))
                and parameter.numel() >= 32
            }

        def change(*_):
            with torch._C.DisableTorchFunction():
                for site, (parameter, old) in before.items():
                    parameter.data.copy_(old + self._visit(site, parameter.detach() - old))

        with self.job.optimizer.register_step_post_hook(change):
            return step()


def moved(tensor, shape, distance, seed):
    """`tensor`, moved by `distance` in the direction of a shape."""
    direction = SHAPES[shape](tensor, torch.Generator().manual_seed(seed))
    if direction.norm() == 0:
        direction = torch.ones_like(tensor)
    return tensor + direction * (distance / direction.norm())
