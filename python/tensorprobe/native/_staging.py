"""Has JAX record when its code runs, and not when it is traced."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tensorprobe.native._arrays import Part

Work = Callable[[Sequence[Part]], None]


class Staging:
    """Does each piece of work in the order of the program, at once or as an effect of JAX's."""

    def __init__(self) -> None:
        self._has_staged = False

    def run(self, work: Work, parts: Sequence[Part] = ()) -> None:
        if is_tracing():
            self._has_staged = True
            _stage(sys.modules["jax"], work, parts)
        else:
            self.wait()
            work(parts)

    def wait(self) -> None:
        if self._has_staged:
            sys.modules["jax"].effects_barrier()


def is_tracing() -> bool:
    """A scope has no array to tell it by."""
    jax = sys.modules.get("jax")
    if jax is None:
        return False
    if is_clean := getattr(sys.modules.get("jax._src.core"), "trace_state_clean", None):
        return not is_clean()
    # The public way starts a backend, and sees only jit and loops.
    return isinstance(jax.numpy.add(0, 0), jax.core.Tracer)


def _stage(jax: Any, work: Work, parts: Sequence[Part]) -> None:
    # Where a part lies may be traced too, as in a loop over positions.
    values = [value for part in parts for value in (part.array, *part.start)]
    places = [at for at, value in enumerate(values) if isinstance(value, jax.core.Tracer)]
    traced = [jax.lax.stop_gradient(values[at]) for at in places]
    for at in places:
        values[at] = None  # No tracer may outlive its trace.
    outlines = [(part.whole, len(part.start)) for part in parts]

    def on_run(batch_axes: int, *arrays: Any) -> None:
        known = dict(zip(places, arrays, strict=True))
        rest = (known.get(at, value) for at, value in enumerate(values))
        found = [Part(next(rest), whole, [next(rest) for _ in range(n)]) for whole, n in outlines]
        work([Part(part.array) for part in found] if batch_axes else found)

    def emit(batch_axes: int, *arrays: Any) -> tuple[()]:
        def alone(*own: Any) -> tuple[()]:
            jax.debug.callback(functools.partial(on_run, batch_axes), *own, ordered=True)
            return ()

        if not arrays:
            return alone()
        # Under vmap, JAX would call back for each example. PyTorch's record has the batch.
        whole_batch = jax.custom_batching.custom_vmap(alone)
        whole_batch.def_vmap(lambda _size, _batched, *own: (emit(batch_axes + 1, *own), ()))
        whole_batch(*arrays)
        return ()

    emit(0, *traced)
