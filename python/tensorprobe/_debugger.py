"""The process-wide debugger, as far as it is the same for every framework."""

from __future__ import annotations

import atexit
import multiprocessing.util
import operator
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from tensorprobe._paths import StrPath
from tensorprobe._service import Config, Service
from tensorprobe._warn_once import WarnOnce


class Start(NamedTuple):
    """The arguments of `start`, checked."""

    model: Any = None
    rank: int | None = None
    token_range: tuple[int, int] | None = None
    scheduled_tokens: list[tuple[str, int]] | None = None


class Capture(Protocol):
    """What a framework's adapter does for the debugger."""

    def config(self) -> Config: ...
    def move_to(self, dump_path: Path) -> None: ...
    def start(self, start: Start) -> None: ...
    def stop(self) -> None: ...
    def step(self, to: int | None = None) -> None: ...
    def close(self, finished: bool) -> None: ...
    def abandon(self) -> None: ...
    def give_steps_to_program(self) -> None: ...
    def set_default_model(self, model: Any) -> None: ...
    def save(self, variable: object, name: str, with_gradient: bool) -> None: ...
    def wrap_api(self, owner: object, name: str, prefix: str) -> None: ...
    def unwrap_api(self, owner: object, name: str) -> None: ...


class Debugger:
    """One per process: a later construction returns the first, with the first's settings."""

    _instance: ClassVar[Any] = None
    config: Config
    service: Service
    _capture: Capture
    _settings: dict[str, object]
    _warn: WarnOnce

    def __new__(cls, *_args: object, **_kwargs: object) -> Any:
        return cls._instance or super().__new__(cls)

    def __init__(
        self,
        config_path: StrPath | None = None,
        task: str | None = None,
        dump_path: StrPath | None = None,
        level: str | None = None,
        model: Any = None,
        step: Sequence[int | str] | None = None,
        *,
        parallel: Mapping[str, object] | None = None,
    ) -> None:
        """Read the settings. Arguments override the keys of the same name in `config_path`.

        Raises ValueError, naming the file and the cause, for a setting that cannot be used.
        """
        # The fifth argument is `step` in msprobe 26, and `model` in earlier versions.
        if isinstance(model, list | tuple) and all(isinstance(item, int | str) for item in model):
            model, step = None, step or model
        arguments: dict[str, object] = {
            "task": task,
            "dump_path": None if dump_path is None else os.fspath(dump_path),
            "level": level,
            "step": list(step) if isinstance(step, range) else step,
            "parallel": dict(parallel) if isinstance(parallel, Mapping) else parallel,
        }
        config_file = None if config_path is None else Path(config_path)
        if self._instance is None:
            self._set_up(config_file, arguments)
        for key, value in {"config_path": config_file, **arguments}.items():
            if value is not None and value != self._settings.get(key):
                self._warn(f"this process already has a debugger, so the new {key} is ignored")
        if model is not None:
            self._capture.set_default_model(model)

    def _set_up(self, config_file: Path | None, arguments: dict[str, object]) -> None:
        self._capture = self._make_capture(config_file, arguments)
        self._settings, self._warn = {"config_path": config_file, **arguments}, WarnOnce()
        self.config = self._capture.config()
        self.service = Service(self.config, self._capture.stop)
        type(self)._instance = self
        atexit.register(self._close)
        os.register_at_fork(after_in_child=self._capture.abandon)
        self._close_with_worker()
        multiprocessing.util.register_after_fork(self, Debugger._close_with_worker)

    def _close_with_worker(self) -> None:
        """A worker of `multiprocessing` may skip atexit, and hides its exception from it."""
        multiprocessing.util.Finalize(None, self._close, exitpriority=0)

    def _make_capture(self, config_file: Path | None, arguments: dict[str, object]) -> Capture:
        raise NotImplementedError

    @classmethod
    def start(
        cls,
        model: Any = None,
        token_range: Sequence[int] | None = None,
        rank_id: int | None = None,
        scheduled_tokens: Mapping[str, int] | None = None,
    ) -> None:
        """Turn recording on. It may be turned off and on again within a step.

        `model` is a module or a list of modules, and is remembered. Without one, each outermost
        module that gets called is taken as a model. `token_range` is the first and the last of the
        model's calls to record, counted from 0. `rank_id` overrides the detected rank.
        `scheduled_tokens` has the number of tokens of each request in the batch, in order.
        """
        capture = cls._current()._capture
        rank = None if rank_id is None else whole_number(rank_id, "rank_id")
        start = Start(model, rank, _token_range(token_range), _schedule(scheduled_tokens))
        capture.give_steps_to_program()
        cls._current()._follow_dump_path()
        capture.start(start)

    @classmethod
    def stop(cls) -> None:
        """Turn recording off and write the files. Gradients of recorded calls still arrive."""
        cls._current()._capture.stop()

    @classmethod
    def forward_backward_dump_end(cls) -> None:
        """The older name of `stop`."""
        cls.stop()

    @classmethod
    def step(cls) -> None:
        """End this step, and go on to the next. Call it on every step, recorded or not."""
        capture = cls._current()._capture
        capture.give_steps_to_program()
        capture.step()

    @classmethod
    def set_init_step(cls, step: int) -> None:
        """Make `step` the number of the current step, as after loading a checkpoint."""
        cls._current()._capture.step(to=whole_number(step, "step"))

    @classmethod
    def save(cls, variable: object, name: str, save_backward: bool = True) -> None:
        """At level debug, record a value and later its gradient. It needs no `start`.

        `variable` is a tensor, a number or a string, or lists, tuples and dicts of those.
        """
        if cls._instance is None:
            return  # So that the calls can stay in a program that is not being debugged.
        if isinstance(name, str) and name:
            cls._current()._follow_dump_path()
            cls._current()._capture.save(variable, name, bool(save_backward))
        else:
            cls._current()._warn(f"save() skips a value: its name must be a string, not {name!r}")

    @classmethod
    def register_custom_api(cls, module: object, api: str, api_prefix: str | None = None) -> None:
        """Record the calls of the function `module.<api>` as `<api_prefix>.<api>`."""
        if not isinstance(api, str) or not callable(getattr(module, api, None)):
            raise ValueError(f"{module!r} has no function named {api!r}")
        prefix = api_prefix or getattr(module, "__name__", "Custom")
        cls._current()._capture.wrap_api(module, api, str(prefix))

    @classmethod
    def restore_custom_api(cls, module: object, api: str) -> None:
        """Undo `register_custom_api`."""
        cls._current()._capture.unwrap_api(module, api)

    @classmethod
    def _probe(cls, model: object, optimizer: object) -> None:
        watch = getattr(cls._current()._capture, "watch_gradients", None)
        if watch is not None:
            watch(model, optimizer)
        else:
            cls._current()._warn('monitor() does nothing unless the task is "grad_probe"')

    @classmethod
    def _current(cls) -> Debugger:
        if cls._instance is None:
            raise RuntimeError(f"construct a {cls.__name__} before calling its methods")
        debugger: Debugger = cls._instance
        return debugger

    def _follow_dump_path(self) -> None:
        if (path := self.config._take_move()) is not None:
            self._capture.move_to(Path(path))

    def _close(self) -> None:
        self._capture.close(finished=not has_failed())


def has_failed() -> bool:
    """At exit: whether the program is ending in an error."""
    # Python sets last_value when an exception has ended the program.
    error = getattr(sys, "last_value", sys.exc_info()[1])
    return bool(error.code) if isinstance(error, SystemExit) else error is not None


def whole_number(value: Any, name: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not 0 <= value < 2**62:
        raise ValueError(f"{name} must be a whole number from 0 up, not {value!r}")
    return operator.index(value)


def _token_range(bounds: Sequence[int] | None) -> tuple[int, int] | None:
    if bounds is None:
        return None
    if isinstance(bounds, list | tuple) and len(bounds) == 2:
        first, last = (whole_number(bound, "each end of token_range") for bound in bounds)
        if first <= last:
            return first, last
    raise ValueError(f"token_range must be [first, last], with first <= last, not {bounds!r}")


def _schedule(tokens: Mapping[str, int] | None) -> list[tuple[str, int]] | None:
    if tokens is None:
        return None
    if not isinstance(tokens, Mapping):
        raise ValueError(f"scheduled_tokens must be a dict of token counts, not {tokens!r}")
    return [(str(key), whole_number(count, "a count of tokens")) for key, count in tokens.items()]
