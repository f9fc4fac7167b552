"""For pytest and unittest: assert that a run stays within noise of a stored recording."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tensorprobe import _core
from tensorprobe._capture.base import RecordingCapture
from tensorprobe._debugger import Debugger, Start
from tensorprobe._paths import StrPath
from tensorprobe._records import option_texts

__all__ = ["assert_within_noise"]

_UPDATE = "TENSORPROBE_UPDATE"
_open_captures: list[RecordingCapture] = []


@contextlib.contextmanager
def assert_within_noise(
    golden: StrPath,
    model: Any,
    *,
    level: str = "mix",
    ignore: str | Iterable[str] = (),
    tolerance: float | Mapping[str, float] | None = None,
) -> Iterator[Callable[[], None]]:
    """Record the block, and compare that with the recording in the folder `golden`.

    Raises AssertionError, with the cause and the path of a report, if the runs part or cannot be
    judged. With TENSORPROBE_UPDATE=1 in the environment, it stores the recording instead.

    `model` is a PyTorch module or a MindSpore Cell, or a list of them. `ignore` and `tolerance` are
    those of `compare`. The block gets a function, which ends a step.
    """
    __tracebackhide__ = True
    stored = Path(golden).absolute()
    updates = os.environ.get(_UPDATE) == "1"
    if stored.exists() and not stored.is_dir():
        raise NotADirectoryError(f"{stored} is a file, but a recording needs a folder")
    if not updates and not stored.exists():
        raise AssertionError(f"{stored} does not exist; store it by running with {_UPDATE}=1")
    folder = Path(tempfile.mkdtemp(prefix="tensorprobe-"))
    target, fault = folder / "target", ""
    try:
        with _recording(target, model, level) as step:
            yield step
        rank = next((path.name for path in target.glob("step*/rank*")), "")
        passes = _passes(target, rank) if rank else set()
        if not passes:
            raise AssertionError("nothing was recorded: the block called no module or operator")
        _drop_empty_steps(target, {step for step, _ in passes})
        if updates:
            _store(target, stored, rank)
        else:
            fault = _answer(folder, stored, rank, *option_texts(ignore, tolerance))
            fault = fault or _unpaired(passes, _passes(stored, rank))
    finally:
        if not fault:
            shutil.rmtree(folder)
    if fault:
        raise AssertionError(f"{fault}\nIf the change is meant, run with {_UPDATE}=1.")


def _capture_type(model: Any) -> Callable[[None, dict[str, object]], RecordingCapture]:
    first = model[0] if isinstance(model, list | tuple) and model else model
    if any(kind.__module__.startswith("mindspore.") for kind in type(first).__mro__):
        from tensorprobe.mindspore._capture import MindSporeCapture

        return MindSporeCapture
    from tensorprobe.pytorch._capture import TorchCapture

    return TorchCapture


def _is_another_recording() -> bool:
    """The hook on modules has room for one recorder, and the first would lose its records."""
    debuggers = filter(None, (kind._instance for kind in Debugger.__subclasses__()))
    return any(
        isinstance(capture, RecordingCapture) and capture.is_busy()
        for capture in (*_open_captures, *(debugger._capture for debugger in debuggers))
    )


@contextlib.contextmanager
def _recording(path: Path, model: Any, level: str) -> Iterator[Callable[[], None]]:
    if _is_another_recording():
        raise RuntimeError(
            "assert_within_noise cannot record inside another of its blocks, between a "
            "PrecisionDebugger's start() and stop(), or under tensorprobe run"
        )
    capture = _capture_type(model)(None, {"dump_path": str(path), "level": level})

    def step() -> None:
        capture.step()
        capture.start(Start())

    _open_captures.append(capture)
    try:
        capture.start(Start(model))
        yield step
    finally:
        _open_captures.remove(capture)
        capture.close(finished=True)
        capture.abandon()


def _store(recording: Path, stored: Path, rank: str) -> None:
    """It replaces only its own rank's folders, since the others do the same at the same time."""
    for old in stored.glob(f"step*/{rank}"):
        shutil.rmtree(old)
        if not (recording / old.parent.name).exists():
            with contextlib.suppress(OSError):
                old.parent.rmdir()
    shutil.copytree(recording, stored, dirs_exist_ok=True)


def _passes(recording: Path, rank: str) -> set[tuple[int, str]]:
    """The step and the phase of all that is on record."""
    rows, _problems = _core.read_rows(recording, "", "", None, int(rank.removeprefix("rank")))
    return {(row["step"], row["phase"]) for row in rows if row["phase"] != "input"}


def _drop_empty_steps(recording: Path, steps: set[int]) -> None:
    """A loop that calls the block's function last begins one, and that could not be judged."""
    for folder in recording.glob("step*"):
        if int(folder.name.removeprefix("step")) not in steps:
            shutil.rmtree(folder)


def _unpaired(own: set[tuple[int, str]], stored: set[tuple[int, str]]) -> str:
    """The command only mentions a step or a backward pass that one run lacks."""
    if own == stored:
        return ""
    step, phase = min(own ^ stored)
    which = "this" if (step, phase) in own else "the stored"
    if (step in dict(own)) != (step in dict(stored)):
        return f"only {which} run has step {step}"
    return f"in step {step}, only {which} run has the phase {phase}"


def _answer(folder: Path, stored: Path, rank: str, ignored: list[str], limits: list[str]) -> str:
    """What the command says, unless that is a pass."""
    command = [sys.executable, "-m", "tensorprobe", "compare", str(folder / "target"), str(stored)]
    command += ["-o", str(folder), "--rank", rank.removeprefix("rank")]
    command += [f"--ignore={pattern}" for pattern in ignored]
    command += [f"--tolerance={limit}" for limit in limits]
    variables = os.environ | {"TENSORPROBE_CLUSTER": "0"}  # Each rank compares by itself.
    done = subprocess.run(command, env=variables, capture_output=True, text=True, errors="replace")
    if not (folder / "summary.json").exists():
        raise ValueError(done.stderr.strip())
    return done.stderr + done.stdout if done.returncode != 0 else ""
