"""Makes two runs draw the same random numbers."""

from __future__ import annotations

import contextlib
import functools
import random
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F

from tensorprobe._patches import Patches
from tensorprobe._random_calls import draws_of
from tensorprobe._seeding import numpy_random, seed_process
from tensorprobe.pytorch import _host, _internals

_patches = Patches()
_inside = threading.local()
# Those of the last seed_all that change what is drawn.
options: dict[str, object] = {"seed_all_rm_dropout": False, "seed_all_is_enhanced": False}

# Each function's argument for the probability, and its place among the positional ones.
DROPOUTS = {
    **dict.fromkeys(("dropout", "dropout1d", "dropout2d", "dropout3d"), ("p", 1)),
    **dict.fromkeys(("alpha_dropout", "feature_alpha_dropout"), ("p", 1)),
    "scaled_dot_product_attention": ("dropout_p", 4),
}
TORCH_DRAWS = """bernoulli multinomial normal poisson rand rand_like randint randint_like randn
    randn_like randperm""".split()
TENSOR_DRAWS = """bernoulli bernoulli_ cauchy_ exponential_ geometric_ log_normal_ multinomial
    normal_ random_ uniform_""".split()


def seed_all(
    seed: int = 1234, mode: bool = False, rm_dropout: bool = False, is_enhanced: bool = False
) -> None:
    """Seed Python, NumPy and PyTorch on every device, and ask libraries for repeatable kernels.

    `mode` goes to `torch.use_deterministic_algorithms`. `rm_dropout` makes the dropout of
    `torch.nn` drop nothing, since two devices draw different masks from one seed. With
    `is_enhanced`, a random function leaves its generator as it found it, so that what it draws
    does not depend on the calls before it.
    """
    seed_process(seed, mode)
    torch.manual_seed(seed)
    if mode or torch.are_deterministic_algorithms_enabled():  # It takes a second to import.
        torch.use_deterministic_algorithms(bool(mode))
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False
    _patches.restore()
    options.update(seed_all_rm_dropout=bool(rm_dropout), seed_all_is_enhanced=bool(is_enhanced))
    if rm_dropout:
        _remove_dropout()
    if is_enhanced:
        _pin_generators()


def initialised_accelerator() -> Any:
    """Its module, such as torch.cuda; or None."""
    accelerator = _host.accelerator_type()
    device: Any = getattr(torch, accelerator) if accelerator else None
    return device if getattr(device, "is_initialized", lambda: True)() else None


def replace(patches: Patches, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    if owner is torch:
        # A default device lists the factories at its first use, and would list our wrappers.
        with torch.device("cpu"):
            torch.empty(0)
    patches.set(owner, name, _internals.like(owner, name, wrapper))


def _remove_dropout() -> None:
    for name, (keyword, position) in DROPOUTS.items():
        replace(_patches, F, name, _with_zero(getattr(F, name), keyword, position))
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        owner = _internals.RECURRENT_OPERATORS
        replace(_patches, owner, name, _with_zero_float(getattr(owner, name)))


def _with_zero(function: Callable[..., Any], keyword: str, position: int) -> Callable[..., Any]:
    @_internals.not_compiled
    def keep_all(*args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            return function(*args[:position], 0.0, *args[position + 1 :], **kwargs)
        return function(*args, **{**kwargs, keyword: 0.0})

    return keep_all


def _with_zero_float(function: Callable[..., Any]) -> Callable[..., Any]:
    """The probability is a recurrent operator's only float, in either of its two signatures."""

    @_internals.not_compiled
    def keep_all(*args: Any) -> Any:
        return function(*(0.0 if isinstance(value, float) else value for value in args))

    return keep_all


def _pin_generators() -> None:
    for owner, names in ((torch, TORCH_DRAWS), (torch.Tensor, TENSOR_DRAWS)):
        _pin(owner, names, _torch_state_kept)
    _pin(F, list(DROPOUTS), _torch_state_kept)
    # It draws until all values are in range, so its own draws must move the generator on.
    truncated = [name for name in vars(torch.nn.init) if name.endswith("trunc_normal_")]
    _pin(torch.nn.init, truncated, _torch_state_kept)
    keep_python = functools.partial(_state_kept, random.getstate, random.setstate)
    _pin(random, draws_of(random), keep_python)
    if numpy := numpy_random():
        keep_numpy = functools.partial(_state_kept, numpy.get_state, numpy.set_state)
        _pin(numpy, draws_of(numpy), keep_numpy)


class _Opaque:
    """Dynamo calls `random.randint` and its like at run time, but would trace into a function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @_internals.not_compiled
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __reduce__(self) -> str:
        return str(vars(self)["__qualname__"])


def _pin(
    owner: object, names: list[str], kept: Callable[[], contextlib.AbstractContextManager[None]]
) -> None:
    def pinned(function: Callable[..., Any]) -> Callable[..., Any]:
        @_internals.not_compiled
        def draw(*args: Any, **kwargs: Any) -> Any:
            if _internals.is_tracing() or getattr(_inside, "is_set", False):
                return function(*args, **kwargs)
            _inside.is_set = True
            try:
                with kept():
                    return function(*args, **kwargs)
            finally:
                _inside.is_set = False

        return _Opaque(draw) if owner is random else draw

    for name in names:
        replace(_patches, owner, name, pinned(getattr(owner, name)))


@contextlib.contextmanager
def _state_kept(get: Callable[[], Any], put: Callable[[Any], object]) -> Iterator[None]:
    state = get()
    try:
        yield
    finally:
        put(state)


@contextlib.contextmanager
def _torch_state_kept() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(_state_kept(torch.get_rng_state, torch.set_rng_state))
        if (device := initialised_accelerator()) is not None:
            stack.enter_context(_state_kept(device.get_rng_state, device.set_rng_state))
        yield
