"""Opens and ends the steps of a recording. An adapter adds the hooks, and turns them on and off."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from tensorprobe import _debugger
from tensorprobe._capture.custom_apis import CustomApis
from tensorprobe._capture.models import Models, models_by_path
from tensorprobe._capture.saving import Saving
from tensorprobe._capture.session import Session
from tensorprobe._debugger import Start
from tensorprobe._service import Config
from tensorprobe._warn_once import WarnOnce


class Host(NamedTuple):
    """This process, as a recording describes it."""

    version: str
    rank: int
    world_size: int
    threads: int
    settings: dict[str, object]
    overflow_flag: object = None


class Stepper(Protocol):
    def forget(self) -> None: ...
    def uninstall(self) -> None: ...


def own_paths(adapter_file: str) -> tuple[str, ...]:
    """The paths of our own frames, which stacks leave out, start with one of these."""
    folders = (str(Path(file).parent) + os.sep for file in (adapter_file, __file__))
    return (*folders, _debugger.__file__)


class RecordingCapture(ABC):
    def __init__(self, session: Session) -> None:
        self._session = session
        self._recorder = session.recorder
        self.models = Models(session)
        self._saving = Saving(session)
        custom_apis = CustomApis(session)
        self.wrap_api, self.unwrap_api = custom_apis.wrap, custom_apis.unwrap

        self._given: dict[str, Any] = {}
        self._rank: int | None = None
        self._has_opened = False
        self._warn = WarnOnce()
        self._stepper: Stepper | None = None

    @abstractmethod
    def watch_outermost(self, callback: Callable[[object, bool], None] | None) -> None:
        """Have it called before each outermost module or compiled function, recording or not."""

    @abstractmethod
    def _host(self) -> Host: ...

    @abstractmethod
    def _model_steps(self) -> Stepper: ...

    def _begin_step(self, rank: int) -> None:  # noqa: B027
        """It is called again at each `start` within the step."""

    @abstractmethod
    def _turn_on(self) -> None: ...

    @abstractmethod
    def _turn_off(self) -> None: ...

    def _uninstall(self) -> None:  # noqa: B027
        """Take away the hooks that stay from one recorded step to the next."""

    @abstractmethod
    def _flush(self) -> None:
        """Write all that is still open."""

    def config(self) -> Config:
        recorder = self._recorder
        return Config(recorder.task, recorder.level, str(recorder.dump_path))

    def is_busy(self) -> bool:
        """Whether it records now, or waits for a step that it will record."""
        return self._recorder.is_on or self._stepper is not None

    def move_to(self, dump_path: Path) -> None:
        if dump_path.resolve() != self._recorder.dump_path.resolve():
            self._end_step()
            self._recorder.move_to(dump_path)

    def set_default_model(self, model: object) -> None:
        self._given = models_by_path(model, self._session.framework)

    def start(self, start: Start) -> None:
        if start.model is not None:
            self.set_default_model(start.model)
        if start.rank is not None:
            self._rank = start.rank
        if not self._open(start):
            self._turn_off()
            self._uninstall()
        elif self._recorder.level != "debug":
            self._session.guarded(self._turn_on)
            self._session.guarded(self.models.give, self._given)

    def stop(self) -> None:
        if self._has_opened:
            self._flush()
            self._turn_off()
            self._recorder.stop()

    def step(self, to: int | None = None) -> None:
        recorder = self._recorder
        if to != recorder.step:
            self._end_step()
            recorder.go_to_step(recorder.step + 1 if to is None else to)

    def close(self, finished: bool) -> None:
        self.give_steps_to_program()
        self._end_step()
        self._uninstall()
        self._recorder.close(finished)

    def abandon(self) -> None:
        self._recorder.abandon()
        self._forget_step()
        if self._stepper is not None:
            self._stepper.forget()

    def find_steps(self) -> None:
        """Start and step by itself, until the program does either."""
        if self._stepper is None and self._recorder.level != "debug":
            self._stepper = self._model_steps()

    def give_steps_to_program(self) -> None:
        stepper, self._stepper = self._stepper, None
        if stepper is not None:
            stepper.uninstall()

    def save(self, variable: object, name: str, with_gradient: bool) -> None:
        if self._session.framework.is_tracing():
            return
        recorder = self._recorder
        is_selected = recorder.selects_step()
        if recorder.level != "debug":
            self._warn(f'save() does nothing at level {recorder.level}; set "level" to "debug"')
        elif reason := self._saving.why_unsavable(variable):
            self._warn(f"save() skips {name!r}: {reason}")
        elif is_selected and self._open(Start()):
            self._session.guarded(self._saving.save, variable, name, with_gradient)

    def _open(self, start: Start) -> bool:
        if not self._recorder.selects_step():
            return False
        host = self._host()
        rank = host.rank if self._rank is None else self._rank
        knows_size = self._rank is None or host.world_size > max(1, self._rank)
        is_open = self._recorder.start(
            version=host.version,
            rank=rank,
            world_size=host.world_size if knows_size else None,
            threads=host.threads,
            settings=host.settings,
            token_range=start.token_range,
            scheduled_tokens=start.scheduled_tokens,
            overflow_flag=host.overflow_flag,
        )
        self._has_opened |= is_open
        if is_open:
            self._begin_step(rank)
        return is_open

    def _end_step(self) -> None:
        if self._has_opened:
            self._flush()
            self._forget_step()
        self._turn_off()

    def _forget_step(self) -> None:
        self._has_opened = False
        self._turn_off()
        self._saving.forget()
        self._recorder.forget_step()
