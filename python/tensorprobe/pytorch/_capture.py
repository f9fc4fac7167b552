"""Puts the parts of the capture together, and turns them on and off."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import torch

from tensorprobe import _core
from tensorprobe._capture.base import Host, RecordingCapture, Stepper
from tensorprobe._capture.session import Session
from tensorprobe._patches import Patches
from tensorprobe.pytorch import _gradient_buffers, _internals
from tensorprobe.pytorch._aliases import Aliases
from tensorprobe.pytorch._bridge import make_bridge
from tensorprobe.pytorch._calls import CallMode
from tensorprobe.pytorch._collectives import Collectives
from tensorprobe.pytorch._compiled import CompiledRegions
from tensorprobe.pytorch._device_queue import DeviceQueue
from tensorprobe.pytorch._free_benchmark.benchmark import TorchBenchmark
from tensorprobe.pytorch._functions import CustomFunctions
from tensorprobe.pytorch._host import numerical_settings, place_in_job
from tensorprobe.pytorch._kernels import Kernels
from tensorprobe.pytorch._modules import ModuleCalls
from tensorprobe.pytorch._optimizers import OptimizerSteps
from tensorprobe.pytorch._saturation import saturation_flag
from tensorprobe.pytorch._session import PYTORCH
from tensorprobe.pytorch._shards import follow_local_tensors
from tensorprobe.pytorch._stepping import LoaderSteps, ModuleSteps


class TorchCapture(RecordingCapture):
    def __init__(self, config_file: Path | None, arguments: dict[str, object]) -> None:
        self._device_queue = device_queue = DeviceQueue()
        recorder = _core.Recorder(config_file, arguments, make_bridge(device_queue))
        device_queue.session = session = Session(recorder, PYTORCH)
        super().__init__(session)
        _gradient_buffers.allow_hooks()
        self._patches = Patches()
        self._mode = CallMode(recorder)
        self._aliases = Aliases(recorder)
        self._regions = CompiledRegions(session, self._mode)
        self._functions = CustomFunctions(session, self._mode, self._regions)
        self._collectives = Collectives(session, self._regions)
        self._module_calls = ModuleCalls(session, self.models, self._mode)
        self._optimizer_steps = OptimizerSteps(session, self._mode)
        self._kernels = Kernels(session, device_queue)
        self._free_benchmark = TorchBenchmark(session)
        if recorder.enable_dataloader:
            self._stepper = session.guarded(LoaderSteps, self)

    def close(self, finished: bool) -> None:
        super().close(finished)
        self._optimizer_steps.remove_hooks()
        self._free_benchmark.sum_up()

    def abandon(self) -> None:
        self._device_queue.abandon()
        super().abandon()

    def watch_outermost(self, callback: Callable[[object, bool], None] | None) -> None:
        self._module_calls.on_outermost = self._regions.on_outermost = callback
        self._module_calls.update()
        self._regions.update()

    def _model_steps(self) -> Stepper:
        if obstacle := _internals.obstacle():
            raise RuntimeError(obstacle)
        return ModuleSteps(self)

    def _host(self) -> Host:
        flag = None
        if self._recorder.checks_overflow:
            flag = self._session.guarded(saturation_flag, self._session)
        # Our own operators would raise the flag.
        self._device_queue.copies_at_once = flag is not None
        threads = torch.get_num_threads()
        return Host(str(torch.__version__), *place_in_job(), threads, numerical_settings(), flag)

    def _begin_step(self, rank: int) -> None:
        if self._recorder.task == "free_benchmark":
            self._free_benchmark.begin_step(rank)

    def _turn_on(self) -> None:
        recorder = self._recorder
        if obstacle := _internals.obstacle():
            recorder.add_gap(f"nothing is recorded: {obstacle}", "")
            return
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
            self._device_queue.watch_graphs(self._patches)
            follow_local_tensors(self._session, self._patches)
        self._regions.update()
        self._session.guarded(self._collectives.install)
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
        self._regions.note_unseen()
        self._session.guarded(self._recorder.flush_gradients)
        # To ask whether a collective is done queries an event, which would end a graph capture.
        if not self._session.guarded(self._device_queue.is_capturing):
            self._collectives.settle_completed()
        self._device_queue.drain()

    def _forget_step(self) -> None:
        self._collectives.forget()
        super()._forget_step()
