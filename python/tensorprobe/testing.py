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

from tensorprobe._capture.base import RecordingCapture
from tensorprobe._debugger import Start, StrPath
from tensorprobe._records import option_texts

__all__ = ["assert_within_noise"]

_UPDATE = "TENSORPROBE_UPDATE"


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
    those of `compare`. The block gets a function, to be called between two steps.
    """
    __tracebackhide__ = True
    stored = Path(golden).absolute()
    updates = os.environ.get(_UPDATE) == "1"
    if not updates and not stored.exists():
        raise AssertionError(f"{stored} does not exist; store it by running with {_UPDATE}=1")
    folder = Path(tempfile.mkdtemp(prefix="tensorprobe-"))
    try:
        with _recording(folder / "target", model, level) as step:
            yield step
        rank = next((path.name for path in folder.glob("target/step*/rank*")), "")
        if not rank:
            raise AssertionError("nothing was recorded")
        if updates:
            _store(folder / "target", stored, rank)
    except BaseException:
        shutil.rmtree(folder)
        raise
    if not updates and (fault := _fault(folder, stored, rank, *option_texts(ignore, tolerance))):
        raise AssertionError(f"{fault}\nIf the change is meant, run with {_UPDATE}=1.")
    shutil.rmtree(folder)


def _capture_type(model: Any) -> Callable[[None, dict[str, object]], RecordingCapture]:
    first = model[0] if isinstance(model, list | tuple) and model else model
    if any(kind.__module__.startswith("mindspore.") for kind in type(first).__mro__):
        from tensorprobe.mindspore._capture import MindSporeCapture

        return MindSporeCapture
    from tensorprobe.pytorch._capture import TorchCapture

    return TorchCapture


@contextlib.contextmanager
def _recording(path: Path, model: Any, level: str) -> Iterator[Callable[[], None]]:
    capture = _capture_type(model)(None, {"dump_path": str(path), "level": level})

    def step() -> None:
        capture.step()
        capture.start(Start())

    try:
        capture.start(Start(model))
        yield step
    finally:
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


def _fault(folder: Path, stored: Path, rank: str, ignored: list[str], tolerances: list[str]) -> str:
    """The command's answer, unless that is a pass."""
    command = [sys.executable, "-m", "tensorprobe", "compare", str(folder / "target"), str(stored)]
    command += ["-o", str(folder), "--rank", rank.removeprefix("rank")]
    command += [f"--ignore={pattern}" for pattern in ignored]
    command += [f"--tolerance={tolerance}" for tolerance in tolerances]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        return done.stderr + done.stdout
    # The command would skip the steps that only one run has.
    own, theirs = (len(list(root.glob(f"step*/{rank}"))) for root in (folder / "target", stored))
    return "" if own == theirs else f"the run has {own} step(s), but {stored} has {theirs}"
