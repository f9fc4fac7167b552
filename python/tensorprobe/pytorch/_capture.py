"""Puts the parts of the capture together, and turns them on and off."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from tensorprobe._core import Recorder
from tensorprobe._patches import Patches
from tensorprobe.pytorch import _internals, _values
from tensorprobe.pytorch._calls import CallMode
from tensorprobe.pytorch._functions import CustomFunctions
from tensorprobe.pytorch._gradients import Gradients
from tensorprobe.pytorch._models import Models, models_by_path
from tensorprobe.pytorch._modules import ModuleCalls
from tensorprobe.pytorch._observer import Observer
from tensorprobe.pytorch._optimizers import OptimizerSteps
from tensorprobe.pytorch._parameter_gradients import ParameterGradients
from tensorprobe.pytorch._session import Session


class TorchCapture:
    def __init__(self, config_file: Path | None, arguments: dict[str, object]) -> None:
        self._recorder = Recorder(config_file, arguments, _values)
        self._session = session = Session(self._recorder)
        self._patches = Patches()
        self._gradients = Gradients(session)
        self._parameter_gradients = ParameterGradients(session)
        self._models = Models(session, self._parameter_gradients)
        observer = Observer(session, self._gradients)
        self._mode = CallMode(session, observer)
        self._functions = CustomFunctions(session, observer, self._gradients, self._mode)
        self._module_calls = ModuleCalls(session, observer, self._models, self._mode)
        self._optimizer_steps = OptimizerSteps(session, self._models)

    def start(self, model: object, rank: int | None) -> None:
        models = models_by_path(model)
        own_rank, world_size = _place_in_job()
        is_selected = self._recorder.start(
            framework="pytorch",
            version=str(torch.__version__),
            rank=own_rank if rank is None else rank,
            world_size=world_size,
            threads=torch.get_num_threads(),
            settings=_numerical_settings(),
        )
        if is_selected:
            self._session.guarded(self._models.give, models)
            self._session.guarded(self._turn_on)

    def stop(self) -> None:
        self._turn_off()
        self._flush()
        self._recorder.stop()

    def step(self) -> None:
        self._flush()
        self._forget_step()
        self._recorder.next_step()

    def close(self, finished: bool) -> None:
        self._flush()
        self._forget_step()
        self._recorder.close(finished)

    def abandon(self) -> None:
        self._forget_step()
        self._recorder.abandon()

    def _turn_on(self) -> None:
        if not self._session.is_on:
            self._session.is_on = True
            self._module_calls.install(self._patches)
            self._optimizer_steps.install()
            if self._recorder.records_calls:
                self._mode.install(self._patches)
                self._functions.install(self._patches)
        _internals.set_mode(self._mode, self._recorder.records_calls)

    def _turn_off(self) -> None:
        self._session.is_on = False
        _internals.set_mode(self._mode, False)
        self._patches.restore()
        self._optimizer_steps.uninstall()

    def _flush(self) -> None:
        self._session.guarded(self._gradients.flush)
        self._parameter_gradients.flush()

    def _forget_step(self) -> None:
        self._turn_off()
        self._gradients.forget()
        self._parameter_gradients.forget()
        self._models.forget()
        self._session.thread.scope = None


def _place_in_job() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return int(rank) if rank.isdecimal() else 0, int(size) if size.isdecimal() else 1


def _numerical_settings() -> dict[str, object]:
    backends: Any = torch.backends
    if hasattr(backends, "fp32_precision"):
        # Once these have been set, reading the older switches raises.
        matmul, convolution = backends.cuda.matmul, backends.cudnn.conv
        tf32 = [switch.fp32_precision == "tf32" for switch in (matmul, convolution)]
    else:
        tf32 = [backends.cuda.matmul.allow_tf32, backends.cudnn.allow_tf32]
    return {
        "cuda_tf32_matmul": tf32[0],
        "cuda_tf32_convolution": tf32[1],
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "default_dtype": str(torch.get_default_dtype()),
    }
