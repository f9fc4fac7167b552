"""Puts a compiled and checked `forward` on modules, and gathers the rows of their calls."""

from __future__ import annotations

import collections
import contextlib
import functools
import weakref
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from tensorprobe._patches import Patches
from tensorprobe._refusal import Unchecked, first_line
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._compile_check.calls import CheckedCall, Settings, Versions
from tensorprobe.pytorch._compile_check.forwards import Forward, inside, with_cast
from tensorprobe.pytorch._compile_check.results import SKIP, WARN, CallId, TensorDiff, note_on
from tensorprobe.pytorch._compile_check.selection import Chosen
from tensorprobe.pytorch._compile_check.upstream import Upstream
from tensorprobe.pytorch._compile_check.whole_runs import Tracer


class Installation:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._patches = Patches()
        self._names: dict[int, str] = {}
        self._notes: dict[str, str] = {}
        self._rows: list[TensorDiff] = []
        self._counts: collections.Counter[str] = collections.Counter()
        self._waiting: weakref.WeakSet[Upstream] = weakref.WeakSet()
        self._overdue: weakref.WeakSet[Upstream] = weakref.WeakSet()

    def add(self, chosen: Chosen, tracer: Tracer | None = None) -> None:
        new = {name: one for name, one in chosen.modules.items() if id(one) not in self._names}
        for name, module in new.items():
            if isinstance(vars(module).get("forward"), Forward):
                raise ValueError(f"{name} has another checker installed; uninstall that first")
        self._notes |= chosen.notes
        for name, module in new.items():
            while name in self._names.values():  # In another model.
                name += "'"
            self._names[id(module)] = name
            versions = Versions(module, module.forward, self._settings.backend.compiled(module))
            run = functools.partial(self._call, name, versions)
            cast = with_cast(module, self._settings.cast_dtype, run)
            traced = cast if tracer is None else tracer.around(name, module, cast)
            self._patches.set(module, "forward", Forward(module, traced))

    def remove(self) -> None:
        self._patches.restore()
        self._names.clear()
        for upstream in (*self._waiting, *self._overdue):
            upstream.release()

    def take_rows(self) -> list[TensorDiff]:
        """Those since the last time. A call may get its gradient until the next time."""
        unused = {
            name: "SKIP_not_called" for name in self._names.values() if not self._counts[name]
        }
        notes = [note_on(CallId(name), SKIP, note) for name, note in (self._notes | unused).items()]
        rows, self._rows = self._rows, []
        self._counts.clear()
        for upstream in list(self._overdue):
            upstream.release()
        self._overdue, self._waiting = self._waiting, weakref.WeakSet()
        return rows + notes

    def _call(
        self, name: str, versions: Versions, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        # Checkpointing repeats a call. Only its reentrant kind sends a gradient through the repeat.
        is_repeat = _internals.backward_pass_id() != _internals.NO_BACKWARD_PASS
        self._counts[name] += not is_repeat
        which = CallId(name, max(self._counts[name] - 1, 0))
        problems: list[TensorDiff] = []
        call = None
        with _noting(problems, which, "fwd"):
            call = CheckedCall(which, versions, self._settings, args, kwargs)
        try:
            result, is_compiled = self._settings.backend.run(versions.compiled, args, kwargs)
        except Exception as error:
            if not is_repeat:
                note = f"UNCHECKED_fwd: Its compiled call raised {first_line(error)}."
                self._rows.append(note_on(which, WARN, note))
            raise
        if not is_compiled:
            problems = [note_on(which, SKIP, "SKIP_not_compiled")]
        elif call is not None:
            with _noting(problems, which, "fwd"):
                rows, results = call.finish(result, args, kwargs, is_judged=not is_repeat)
                self._rows += rows
                if results:
                    check = functools.partial(self._check_backward, which, call)
                    self._waiting.add(Upstream(results, check))
        self._rows += [] if is_repeat else problems
        return result

    def _check_backward(
        self, which: CallId, call: CheckedCall, upstream: dict[str, Tensor]
    ) -> None:
        if any(row.status == WARN and (row.module, row.call) == which for row in self._rows):
            return  # A repeat of a call that could not be checked.
        with inside(), _noting(self._rows, which, "bwd"):
            self._rows += call.judge_backward(upstream)


@contextlib.contextmanager
def _noting(rows: list[TensorDiff], which: CallId, direction: str) -> Iterator[None]:
    """A check that fails neither stops the job nor passes."""
    try:
        yield
    except Exception as error:
        is_known = isinstance(error, Unchecked)
        reason = str(error) if is_known else f"Its rerun raised {first_line(error)}."
        rows.append(note_on(which, WARN, f"UNCHECKED_{direction}: {reason}"))
