"""A Python that has imported PyTorch already, which is most of what a small program costs.

Its programs get their own process, arguments, folder, environment and streams, and end as any
does. But they share one hash seed, and are not children of their caller. So tests of start-up, of
`tensorprobe run` and of whether two runs are alike use `sys.executable`.
"""

import atexit
import functools
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SERVER = Path(__file__).with_name("fork_server.py")
PEER = Path(__file__).resolve().parents[2] / ".venv-peer/bin/python"
# An optimizer imports this, and so does a replay. It takes as long again.
DYNAMO = "torch._dynamo"
# The command starts its workers with sys.executable.
WITH_WORKERS = """
import sys
from tensorprobe.__main__ import main
sys.executable = sys.argv.pop(1)
sys.exit(main())
"""


@functools.cache
def warm_python(*modules, python=sys.executable):
    """The path of a program to use in place of `python`, in which these are imported too."""
    folder = Path(tempfile.mkdtemp(prefix="warm-"))
    atexit.register(shutil.rmtree, folder)
    address = folder / "socket"
    command = [python, SERVER, "serve", address, "torch", *modules]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(server.communicate)
    assert b"ready\n" in server.stdout, f"{python} cannot import torch or {modules}"
    program = folder / "python"
    words = map(str, [python, "-IS", SERVER, "ask", address])
    program.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    program.chmod(0o700)
    return program


def warm_python_for(tool):
    """For a program that trains, and that "tensorprobe" or the released "msprobe" records."""
    if tool == "msprobe":
        return warm_python(DYNAMO, "msprobe.pytorch", python=PEER)
    return warm_python(DYNAMO)


def warm_command():
    """The words that run `tensorprobe` with such a Python for the workers that replay calls."""
    return [sys.executable, "-c", WITH_WORKERS, warm_python(DYNAMO)]
