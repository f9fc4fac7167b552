"""Finds the function that a record names: only an operator, as a dump may come from anyone."""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from tensorprobe._refusal import LeftOut, Unchecked, Unreadable
from tensorprobe.pytorch import _internals, _naming, _references

_MODULES = (
    "torch",
    *(
        f"torch.{name}"
        for name in """nn.functional Tensor linalg fft special nn.init _VF functional sparse
        _C._nn _C._linalg _C._fft _C._special""".split()
    ),
)
# msprobe names only a prefix.
_PLACES = {
    "Functional": ("torch.nn.functional",),
    "Tensor": ("torch.Tensor",),
    "Torch": ("torch",),
    "VF": ("torch._VF",),
    "Aten": ("torch.ops.aten",),
    "NPU": ("torch.ops.npu", "torch_npu"),
}
# These touch files, memory beyond their arguments, or Python's objects.
_FORBIDDEN = frozenset(
    """
    _print _reshape_alias _resize_output _resize_output_ _use_count apply_ from_file map2_ map_
    module_load set set_ set_data share_memory_
    """.split()
)
_READ_BEYOND = frozenset("as_strided as_strided_ as_strided_copy as_strided_scatter set_".split())
_UNINITIALISED = frozenset(
    """
    empty empty_like empty_permuted empty_strided new new_empty new_empty_strided resize resize_
    resize_as resize_as_
    """.split()
)
# Operators that neither the dispatcher nor torch.overrides lists.
_UNLISTED = frozenset(
    """
    T H mT mH real imag as_tensor asarray tensor new_tensor hardsigmoid hardswish sigmoid tanh
    upsample upsample_bilinear upsample_nearest grouped_mm unflatten
    constant_ kaiming_uniform_ normal_ uniform_
    """.split()
)
_MOVES = frozenset({"cuda", "npu", "xpu", "mtia", "mlu", "musa"})
_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)+", re.ASCII)


class Operator(NamedTuple):
    name: str  # As in "gelu".
    kernel: Callable[..., Any] | None  # None if it exists only on another machine.
    reference: Callable[..., Any]
    source: str | None  # The kernel, in Python.
    judged_outputs: range | None = None
    differentiated: int | None = None  # How many of the first tensors have a gradient, if not all.


@functools.cache
def _overridable() -> frozenset[int]:
    listed: Any = torch.overrides.get_overridable_functions()
    return frozenset(id(function) for functions in listed.values() for function in functions)


@functools.cache
def _builtin_names() -> frozenset[str]:
    return frozenset(name for space, name in _internals.dispatcher_operators() if space == "aten")


def is_repeatable(name: str) -> bool:
    """Whether it gives the same on copies of its arguments, chance aside."""
    return not any(name in names for names in (_UNINITIALISED, _READ_BEYOND, _FORBIDDEN))


def own_function(qualified: str) -> Callable[..., Any] | None:
    """The operator of that name in PyTorch's own modules."""
    module, _, name = qualified.rpartition(".")
    if module not in _MODULES or name in _FORBIDDEN or _naming.handles_no_values(name):
        return None
    owner = functools.reduce(getattr, module.split(".")[1:], torch)
    found = getattr(owner, name, None)
    if inspect.isgetsetdescriptor(found):
        return found.__get__ if name in _UNLISTED else None
    is_listed = name in _UNLISTED or id(found) in _overridable()
    is_native = inspect.isbuiltin(found) or inspect.ismethoddescriptor(found)
    # The dispatcher may know it by another name: torch.fft.fftfreq is fft_fftfreq.
    names = {name, getattr(found, "__name__", name)}
    is_operator = is_listed or (is_native and not names.isdisjoint(_builtin_names()))
    return found if is_operator and callable(found) else None


class Operators:
    """`trusted` are the dispatcher's operators that the user's own imports have defined."""

    def __init__(self, trusted: set[tuple[str, str]]) -> None:
        known = _internals.dispatcher_operators()
        self._dispatched = trusted | {
            (space, name)
            for space, name in known
            if space in ("aten", "npu") and name not in _FORBIDDEN
        }

    def knows(self, name: str) -> bool:
        """Whether an allow or deny list may have it."""
        places = [name, *self._places(name), *(f"{module}.{name}" for module in _MODULES)]
        is_dispatched = any(name == known for _, known in self._dispatched)
        return is_dispatched or bool(_references.find(name)) or any(map(self._kernel, places))

    def find(self, qualified: str | None, subject: str, has_insides: bool) -> Operator:
        """By a record's qualified operator, or, for msprobe's, by its prefix and name."""
        prefix, _, rest = subject.partition(".")
        name = rest.partition(".")[0] if prefix == "Aten" else subject.rpartition(".")[2]
        places = [qualified] if qualified else self._places(subject)
        source = next(filter(self._kernel, places), None)
        kernel = self._kernel(source) if source else None
        is_own = prefix in _PLACES and prefix != "NPU"
        packets = [".".join(place.split(".")[:4]) for place in places]  # Without an overload.
        keys = [*places, *packets, subject, *([] if is_own and prefix != "Aten" else [name])]
        if given := next(filter(None, map(_references.find, keys)), None):
            return Operator(name, given.kernel or kernel, given.function, source, given.outputs)
        if is_own and name in _UNINITIALISED:
            raise LeftOut("Its result is uninitialised.")
        if is_own and name in _READ_BEYOND:
            raise Unchecked("It may read memory beyond its arguments, which was not recorded.")
        if prefix == "Tensor" and name in _MOVES:
            return Operator(name, _unmoved, _unmoved, "torch.Tensor.clone")
        if kernel is not None:
            return Operator(name, kernel, kernel, source)
        if has_insides and not is_own:
            raise LeftOut("The calls inside it are checked in its place.")
        if is_own and not (source := places[0]).startswith(("torch.nn.", "torch._C.")):
            raise Unreadable(f"{source} is no operator of PyTorch {torch.__version__}.")
        raise Unchecked("It has no reference. Register one, in a module given with --import.")

    @staticmethod
    def _places(subject: str) -> list[str]:
        prefix, _, name = subject.partition(".")
        places = [f"{module}.{name}" for module in _PLACES.get(prefix, ())]
        module, _, rest = name.partition("_")
        if prefix == "Torch" and module in ("linalg", "fft", "special"):
            places.append(f"torch.{module}.{rest}")
        return places

    def _kernel(self, qualified: str) -> Callable[..., Any] | None:
        if not _NAME.fullmatch(qualified):
            return None
        parts = qualified.split(".")
        if parts[0] == "torch_npu" and len(parts) == 2 and _references.find(parts[1]):
            return getattr(sys.modules.get("torch_npu"), parts[1], None)
        if parts[:2] != ["torch", "ops"]:
            return own_function(qualified)
        if len(parts) not in (4, 5) or (parts[2], parts[3]) not in self._dispatched:
            return None
        packet: Any = getattr(getattr(torch.ops, parts[2]), parts[3])
        if len(parts) == 5:
            packet = getattr(packet, parts[4]) if parts[4] in packet.overloads() else None
        return packet  # type: ignore[no-any-return]


def _unmoved(tensor: torch.Tensor, *_args: object, **_kwargs: object) -> torch.Tensor:
    return tensor.clone()
