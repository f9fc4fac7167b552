"""Puts the parts of the capture together, and turns them on and off."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import torch

from tensorprobe import _core
from tensorprobe._debugger import Start
from tensorprobe._patches import Patches
from tensorprobe._service import Config
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._aliases import Aliases
from tensorprobe.pytorch._bridge import make_bridge
from tensorprobe.pytorch._calls import CallMode
from tensorprobe.pytorch._collectives import Collectives
from tensorprobe.pytorch._compiled import CompiledRegions
from tensorprobe.pytorch._custom_apis import CustomApis
from tensorprobe.pytorch._device_queue import DeviceQueue
from tensorprobe.pytorch._free_benchmark.benchmark import FreeBenchmark
from tensorprobe.pytorch._functions import CustomFunctions
from tensorprobe.pytorch._host import numerical_settings, place_in_job
from tensorprobe.pytorch._kernels import Kernels
from tensorprobe.pytorch._models import Models, models_by_path
from tensorprobe.pytorch._modules import ModuleCalls
from tensorprobe.pytorch._optimizers import OptimizerSteps
from tensorprobe.pytorch._saturation import saturation_flag
from tensorprobe.pytorch._saving import Saving, why_unsavable
from tensorprobe.pytorch._session import Session
from tensorprobe.pytorch._stepping import LoaderSteps, ModelSteps


class TorchCapture:
    def __init__(self, config_file: Path | None, arguments: dict[str, object]) -> None:
        self._device_queue = device_queue = DeviceQueue()
        self._recorder = recorder = _core.Recorder(
            config_file, arguments, make_bridge(device_queue)
        )
        self._session = device_queue.session = session = Session(recorder)
        self._patches = Patches()
        self.models = Models(session)
        self._mode = CallMode(recorder)
        self._aliases = Aliases(recorder)
        self._regions = CompiledRegions(session, self._mode)
        self._functions = CustomFunctions(session, self._mode, self._regions)
        self._collectives = Collectives(session, self._regions)
        self._module_calls = ModuleCalls(session, self.models, self._mode)
        self._optimizer_steps = OptimizerSteps(session, self._mode)
        self._kernels = Kernels(session, device_queue)
        self._free_benchmark = FreeBenchmark(session)
        self._saving = Saving(session)
        custom_apis = CustomApis(recorder)
        self.wrap_api, self.unwrap_api = custom_apis.wrap, custom_apis.unwrap

        self._given: dict[str, torch.nn.Module] = {}
        self._rank: int | None = None
        self._has_opened = False
        self._warned: set[str] = set()
        self._stepper: ModelSteps | LoaderSteps | None = (
            LoaderSteps(self) if recorder.enable_dataloader else None
        )

    def config(self) -> Config:
        recorder = self._recorder
        return Config(recorder.task, recorder.level, str(recorder.dump_path))

    def move_to(self, dump_path: Path) -> None:
        if dump_path.resolve() != self._recorder.dump_path.resolve():
            self._end_step()
            self._recorder.move_to(dump_path)

    def set_default_model(self, model: object) -> None:
        self._given = models_by_path(model)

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
        self._optimizer_steps.remove_hooks()
        self._recorder.close(finished)
        self._free_benchmark.sum_up()

    def abandon(self) -> None:
        self._recorder.abandon()
        self._device_queue.abandon()
        self._forget_step()
        if self._stepper is not None:
            self._stepper.forget()

    def find_steps(self) -> None:
        """Start and step by itself, until the program does either."""
        if self._stepper is None and self._recorder.level != "debug":
            self._stepper = ModelSteps(self)

    def give_steps_to_program(self) -> None:
        stepper, self._stepper = self._stepper, None
        if stepper is not None:
            stepper.uninstall()

    def watch_outermost(self, callback: Callable[[object, bool], None] | None) -> None:
        """Have it called before each outermost module or compiled function, recording or not."""
        self._module_calls.on_outermost = self._regions.on_outermost = callback
        self._module_calls.update()
        self._regions.update()

    def save(self, variable: object, name: str, with_gradient: bool) -> None:
        if _internals.is_tracing():
            return
        recorder = self._recorder
        is_selected = recorder.selects_step()
        if recorder.level != "debug":
            self._warn(f'save() does nothing at level {recorder.level}; set "level" to "debug"')
        elif reason := why_unsavable(variable):
            self._warn(f"save() skips {name!r}: {reason}")
        elif is_selected and self._open(Start()):
            self._session.guarded(self._saving.save, variable, name, with_gradient)

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            _core.warn(message)

    def _open(self, start: Start) -> bool:
        if not self._recorder.selects_step():
            return False
        rank, world_size = place_in_job()
        flag = None
        if self._recorder.checks_overflow:
            flag = self._session.guarded(saturation_flag, self._session)
        # Our own operators would raise the flag.
        self._device_queue.copies_at_once = flag is not None
        is_open = self._recorder.start(
            version=str(torch.__version__),
            rank=rank if self._rank is None else self._rank,
            world_size=world_size
            if self._rank is None or world_size > max(1, self._rank)
            else None,
            threads=torch.get_num_threads(),
            settings=numerical_settings(),
            token_range=start.token_range,
            scheduled_tokens=start.scheduled_tokens,
            overflow_flag=flag,
        )
        self._has_opened |= is_open
        if is_open and self._recorder.task == "free_benchmark":
            self._free_benchmark.begin_step(rank if self._rank is None else self._rank)
        return is_open

    def _turn_on(self) -> None:
        recorder = self._recorder
        was_on, recorder.is_on = recorder.is_on, True
        if not was_on:
            recorder.run_collective = self._collectives.run
            recorder.run_listed = self._kernels.run if recorder.level == "L2" else None
            if recorder.task == "free_benchmark":
                recorder.run_listed = self._free_benchmark.run
            self._module_calls.update()
            self._optimizer_steps.install(self._patches)
            self._mode.is_wanted = recorder.level != "L0"
            self._mode.install(self._patches)
            if not self._mode.is_wanted:
                self._aliases.install(self._patches)
            self._functions.install()
        self._regions.update()
        self._collectives.install()
        self._mode.turn_on()

    def _turn_off(self) -> None:
        self._mode.turn_off()
        if not self._recorder.is_on:
            return
        self._recorder.is_on = False
        self._patches.restore()
        self._functions.unwrap()
        self._module_calls.update()
        self._regions.update()

    def _uninstall(self) -> None:
        self._functions.uninstall()
        self._collectives.uninstall()

    def _flush(self) -> None:
        self._kernels.ascend.close()
        self._optimizer_steps.flush()
        self._session.guarded(self._recorder.flush_gradients)
        self._collectives.settle_completed()
        self._device_queue.drain()

    def _end_step(self) -> None:
        if self._has_opened:
            self._flush()
            self._forget_step()
        self._mode.turn_off()

    def _forget_step(self) -> None:
        self._has_opened = False
        self._turn_off()
        self._saving.forget()
        self._collectives.forget()
        self._recorder.forget_step()
