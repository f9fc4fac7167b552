"""Takes the snapshots that `tensorprobe check-config` compares."""

from __future__ import annotations

import atexit
import contextlib
import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

from tensorprobe import _core, _snapshots
from tensorprobe._command import installed_packages, run_command
from tensorprobe._paths import StrPath
from tensorprobe._random_calls import RandomCallCount

# For each framework, its own module and our adapter.
_ADAPTERS = {
    "pytorch": ("torch", "tensorprobe.pytorch._setup"),
    "mindspore": ("mindspore", "tensorprobe.mindspore._setup"),
}


class ConfigChecker:
    """Writes the set-up of this run to a zip, which all its ranks share.

    The environment, the packages and the hyperparameters in `shell_path` are written at once. With
    a model, its first call adds the weights, the framework's switches and the generators' states,
    and each of its first `batches` calls adds its arguments. What cannot be recorded gives a
    warning, and keeps a comparison from passing.
    """

    _tracked_calls: ClassVar[Any] = None

    def __init__(
        self,
        model: object = None,
        shell_path: StrPath | Sequence[StrPath] | None = None,
        output_zip_path: StrPath = "./config_check_pack.zip",
        fmk: str = "pytorch",
        *,
        batches: int = 4,
    ) -> None:
        if isinstance(batches, bool) or not isinstance(batches, int) or not 0 < batches < 2**31:
            raise ValueError(f"batches must be a positive integer, not {batches!r}")
        framework, adapter = _adapter_names(fmk)
        self._adapter: Any = None
        if model is not None or framework in sys.modules:
            self._adapter = _load(adapter)
        self._models = self._adapter.checked_models(model) if model is not None else []
        self._taker = _core.SnapshotTaker(Path(output_zip_path), batches if self._models else 0)
        self._random_calls = ConfigChecker._tracked_calls
        self._batch_limit = batches
        self._batches = 0
        self._process = os.getpid()
        self._is_in_call = threading.Lock()

        files = [shell_path] if isinstance(shell_path, str | os.PathLike) else shell_path or []
        for file in [Path(file) for file in files]:
            with self._noting_failure("a file of settings", file):
                self._taker.add_file(file)
        with self._noting_failure("the packages"):
            self._taker.set_settings("packages", installed_packages())
        self.pack()
        if self._models:
            self._stop_watching: Callable[[], None] = self._adapter.watch(
                self._models[0], self._around_call
            )
            atexit.register(self._warn_of_no_call)
        else:
            self._stop_tracking()

    @classmethod
    def apply_patches(cls, fmk: str = "pytorch") -> None:
        """Count random calls from now to the end of the model's first call. Call it first."""
        adapter = _load(_adapter_names(fmk)[1])
        if ConfigChecker._tracked_calls is None:
            ConfigChecker._tracked_calls = RandomCallCount(adapter.random_functions)

    @staticmethod
    def compare(bench_zip_path: StrPath, cmp_zip_path: StrPath, output_path: StrPath) -> None:
        """As `check-config -c`. Raises ValueError if the two could not be judged."""
        paths = [Path(path).absolute() for path in (cmp_zip_path, bench_zip_path)]
        sys.stdout.flush()
        arguments = ["check-config", *map(str, paths), f"--output={os.fspath(output_path)}"]
        if run_command(arguments, as_msprobe=True) != 0:
            raise ValueError(
                f"could not judge {cmp_zip_path} against {bench_zip_path}; "
                "the cause is printed above"
            )

    def pack(self) -> None:
        """Write what is known by now. That also happens by itself."""
        if self._random_calls is not None:
            with self._noting_failure("the random calls"):
                self._taker.set_random_calls(self._random_calls.sites())
        if self._batches == 0:
            with self._noting_failure("Megatron's arguments"):
                if arguments := _megatron_arguments():
                    self._taker.set_settings("megatron", arguments)
        try:
            self._taker.save(*(self._adapter.place_in_job() if self._adapter else (0, 1)))
        except Exception as error:
            _core.warn(f"ConfigChecker: the snapshot is not saved: {error}")

    @contextlib.contextmanager
    def _noting_failure(self, what: str, file: Path | None = None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            _core.warn(f"ConfigChecker: could not record {what}: {error}")
            # The message is not kept, since it may quote anything.
            self._taker.add_problem(f"could not record {file.name if file else what}")

    @contextlib.contextmanager
    def _around_call(
        self, called: object, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> Iterator[None]:
        if os.getpid() != self._process or not self._is_in_call.acquire(blocking=False):
            yield
            return
        is_first = self._batches == 0
        try:
            if is_first:
                self._take_start(called)
            with self._noting_failure("the model's inputs"):
                _snapshots.take_inputs(self._taker, self._adapter.TENSORS, args, kwargs)
            self.pack()
            self._batches += 1
            if self._batches == self._batch_limit:
                self._stop_watching()
            if self._random_calls is not None:
                self._random_calls.is_in_forward = True
            yield
        finally:
            if self._random_calls is not None:
                self.pack()
                self._stop_tracking()
            self._is_in_call.release()

    def _take_start(self, called: object) -> None:
        atexit.unregister(self._warn_of_no_call)
        models, self._models = self._models, []
        self._random_calls = self._random_calls or ConfigChecker._tracked_calls
        self._taker.take_environment()
        with self._noting_failure("the framework's switches"):
            self._taker.set_settings("switches", self._adapter.switches(called))
        with self._noting_failure("the generators' states"):
            states = self._adapter.generator_states() | _snapshots.host_generator_states()
            self._taker.set_settings("generators", states)
        with self._noting_failure("the weights"):
            _snapshots.take_weights(self._taker, self._adapter.TENSORS, models)

    def _stop_tracking(self) -> None:
        if self._random_calls is not None:
            self._random_calls.stop()
            self._random_calls = ConfigChecker._tracked_calls = None

    def _warn_of_no_call(self) -> None:
        if os.getpid() == self._process:
            _core.warn(
                "ConfigChecker: the model was never called, so the snapshot has no weights and no "
                "inputs. A call of forward() or construct(), or one in compiled code, is not seen."
            )


def _adapter_names(fmk: str) -> tuple[str, str]:
    if fmk not in _ADAPTERS:
        raise ValueError(f'fmk must be "pytorch" or "mindspore", not {fmk!r}')
    return _ADAPTERS[fmk]


def _load(adapter: str) -> Any:
    return importlib.import_module(adapter)


def _megatron_arguments() -> dict[str, object]:
    for name in ("megatron.training.global_vars", "megatron.global_vars"):
        # It asserts that the arguments have been parsed.
        with contextlib.suppress(AssertionError):
            if name in sys.modules and (parsed := sys.modules[name].get_args()) is not None:
                return {key: _plain(value) for key, value in vars(parsed).items()}
    return {}


def _plain(value: object) -> object:
    """Without the addresses that most objects print."""
    if isinstance(value, dict):
        return {key: _plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if isinstance(value, str) or " at 0x" not in str(value):
        return value
    return getattr(value, "__qualname__", type(value).__qualname__)
