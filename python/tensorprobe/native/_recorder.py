"""The recorder and its scopes."""

from __future__ import annotations

import atexit
import multiprocessing.util
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from tensorprobe import _core
from tensorprobe._debugger import has_failed, whole_number
from tensorprobe._paths import StrPath
from tensorprobe.native._arrays import Part, describe, on_host, parts_in
from tensorprobe.native._staging import Staging, is_tracing

if TYPE_CHECKING:
    from tensorprobe._core import _Array, _Source

Value = TypeVar("Value")


class _Thread(threading.local):
    def __init__(self) -> None:
        # The scopes that are open as the code runs. A compiled function may be called in any.
        self.scopes: list[_core.NativePlace] = []


class Recorder:
    """With neither path it records nothing, except under `tensorprobe run`.

    Raises ValueError for a setting that cannot be used. After that, what cannot be recorded is said
    once, and marks the recording as incomplete.
    """

    def __init__(
        self,
        dump_path: StrPath | None = None,
        *,
        config_path: StrPath | None = None,
        task: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self._session = _core.native_session(
            os.fsencode(dump_path or ""),
            os.fsencode(config_path or ""),
            task or "",
            None if rank is None else whole_number(rank, "rank"),
            None if world_size is None else whole_number(world_size, "world_size"),
        )
        self._thread = _Thread()
        self._staging = Staging()
        # A worker of `multiprocessing` skips atexit, and any other process would come here late.
        self._finalizer = multiprocessing.util.Finalize(None, self._at_exit, exitpriority=0)
        atexit.register(self._at_exit)

    def scope(self, name: str = "") -> Scope:
        """For a `with` block: one call of the module `name`, within the scope around it."""
        return Scope(self, _checked(name), _caller())

    def save(self, name: str, value: Value) -> Value:
        """Record an array, or lists, tuples and dicts of arrays, and return it."""
        name, source, scopes = _checked(name), _caller(), self._thread.scopes

        def save(session: _core.NativeSession, arrays: list[_Array]) -> None:
            session.save(scopes[-1] if scopes else None, name, arrays, source)

        self._read(f"the saved value {name}", value, save)
        return value

    def step(self) -> None:
        """Write the step's files, and go on to the next."""
        self._run(lambda session: session.go_to_step(None))

    def go_to_step(self, step: int) -> None:
        number = whole_number(step, "step")
        self._run(lambda session: session.go_to_step(number))

    def is_recording(self) -> bool:
        """Whether the settings select this step and rank. Traced code may run in any step."""
        return self._wants(None)

    def close(self) -> None:
        """End the last step. The end of a `with` block, or of the program, does that too."""
        self._end(finished=True)

    def __enter__(self) -> Recorder:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._end(finished=not error.code if isinstance(error, SystemExit) else error is None)

    def _at_exit(self) -> None:
        self._end(finished=not has_failed())

    def _end(self, finished: bool) -> None:
        atexit.unregister(self._at_exit)
        self._finalizer.cancel()
        session, self._session = self._session, None
        if session is None:
            return
        try:
            self._staging.wait()
        except Exception:
            finished = False  # The compiled code has failed.
        session.end(finished)

    def _wants(self, place: _core.NativePlace | None) -> bool:
        if self._session is None or is_tracing():
            return self._session is not None
        self._staging.wait()
        return self._session.is_recording(place)

    def _run(self, work: Callable[[_core.NativeSession], None]) -> None:
        if session := self._session:
            self._staging.run(lambda _parts: work(session))

    def _read(
        self, what: str, value: object, work: Callable[[_core.NativeSession, list[_Array]], None]
    ) -> None:
        if (session := self._session) is None:
            return

        def read(parts: Sequence[Part]) -> None:
            try:
                if session.is_recording(None):
                    held = [on_host(part.array) for part in parts]
                    work(session, [*map(describe, parts, held)])
            except Exception as error:
                session.add_gap(f"{what}: {error}")

        try:
            self._staging.run(read, [*parts_in(value)])
        except Exception as error:
            session.add_gap(f"{what}: {error}")


class Scope:
    """Each method takes what `Recorder.save` does, may be called often, and returns its value."""

    def __init__(self, recorder: Recorder, name: str, source: _Source) -> None:
        self._recorder, self._name, self._source = recorder, name, source
        self._scopes = recorder._thread.scopes
        self._place: _core.NativePlace | None = None

    def input(self, value: Value) -> Value:
        return self._add(_core.Side.INPUT, "", value)

    def output(self, value: Value) -> Value:
        return self._add(_core.Side.OUTPUT, "", value)

    def parameter(self, name: str, value: Value) -> Value:
        return self._add(_core.Side.PARAMETER, _checked(name), value)

    def is_recording(self) -> bool:
        """Whether its arrays are wanted."""
        return self._recorder._wants(self._place)

    def __enter__(self) -> Scope:
        self._recorder._run(self._open)
        return self

    def __exit__(self, *_error: object) -> None:
        self._recorder._run(self._close)

    def _open(self, session: _core.NativeSession) -> None:
        outer = self._scopes[-1] if self._scopes else None
        self._place = session.open(outer, self._name, self._source)
        self._scopes.append(self._place)

    def _close(self, session: _core.NativeSession) -> None:
        place, self._place = self._place, None
        if place is not None:
            self._scopes.remove(place)
            session.close(place)

    def _add(self, side: _core.Side, name: str, value: Value) -> Value:
        def add(session: _core.NativeSession, arrays: list[_Array]) -> None:
            if self._place is None:
                raise ValueError(
                    "the scope is not open; use it in a with block, and in a lax.scan that is "
                    "differentiated, use save()"
                )
            for array in arrays:
                session.add(self._place, side, name, array)

        self._recorder._read(f"the {side.name.lower()} of {self._name or 'the model'}", value, add)
        return value


def _checked(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"the name comes first, and must be a string, not {type(name).__name__}")
    return name


def _caller() -> _Source:
    frame = sys._getframe(2)
    return frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name
