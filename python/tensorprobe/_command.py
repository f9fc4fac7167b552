"""Runs the command line, which is C++, and does for it what takes Python."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from tensorprobe import _core

# The working folder may be a recording from elsewhere, so nothing is imported from it.
_WORKER = (
    b"import sys; sys.path[:] = filter(None, sys.path); import tensorprobe._worker as w; w.main()"
)


def _record_demo(dump: Path, is_target: bool) -> str:
    if importlib.util.find_spec("torch") is None:
        raise ValueError("the demo needs PyTorch; install it with: pip install torch numpy")
    from tensorprobe._demo.run import record

    return record(dump, is_target)


def _set_alias(is_on: bool, is_forced: bool) -> str:
    from tensorprobe import _aliasing

    return _aliasing.turn_on(is_forced) if is_on else _aliasing.turn_off()


def installed_packages() -> dict[str, str]:
    """Of two with one name, the one that `import` would find."""
    import importlib.metadata

    versions = {"python": "{}.{}.{}".format(*sys.version_info)}
    for package in importlib.metadata.distributions():
        # What an interrupted installation has left behind may have no metadata.
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
            fields = package.metadata
            if "Name" in fields and "Version" in fields:
                versions.setdefault(fields["Name"], fields["Version"])
    return dict(sorted(versions.items()))


def run_command(
    arguments: Iterable[str], *, as_msprobe: bool = False, launch: object = None
) -> int:
    """Without the `Launch` of _torchrun.py it waits for no other process, even in a job's rank."""
    words = [os.fsencode(argument) for argument in arguments]
    startup = Path(__file__).resolve().with_name("_startup")
    worker = [os.fsencode(sys.executable), b"-c", _WORKER]
    return _core.run_cli(
        words, _record_demo, startup, _set_alias, worker, as_msprobe, installed_packages, launch
    )
