"""Builds and steers tests/cuda, which stands in for CUDA's driver and runs the kernel on the host.

Its settings, all 0 unless said:

    multiprocessors  1; each runs two blocks at once
    capability       90
    schedule         seeds the order of blocks, warps and lanes
    behind           a launch leaves half of its result, and the rest comes when its stream is asked
    captured         the stream that is being captured into a graph, plus 1
    stuck            the stream that never catches up, plus 1
    destroyed        the stream whose handle may no longer be used, plus 1
    fail NAME        that function fails
    spoiled_word     the word of each result that is wrong, plus 1
    last_blocks      only this many blocks are run

Under a function's name is the number of its calls.
"""

import atexit
import ctypes
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

from tensorprobe import _core

ROOT = Path(__file__).resolve().parents[2]
COMPILER = [*filter(None, [shutil.which("ccache")]), "c++", "-std=c++20", "-Isrc"]


@functools.cache
def _library():
    folder = Path(tempfile.mkdtemp(prefix="stand-in-"))
    atexit.register(shutil.rmtree, folder)
    flags = "-O1 -fPIC -fvisibility=hidden -ffp-contract=off -fno-strict-aliasing".split()
    objects = [folder / "emulation.o", folder / "stand_in.o"]
    for made in objects:
        source = f"tests/cuda/{made.stem}.cpp"
        subprocess.run([*COMPILER, *flags, "-c", source, "-o", made], check=True, cwd=ROOT)
    subprocess.run(["c++", "-shared", *objects, "-o", folder / "stand_in.so"], check=True)
    return str(folder / "stand_in.so")


class StandIn:
    def __init__(self):
        self.path = _library()
        self._library = library = ctypes.CDLL(self.path)
        library.stand_in_number.restype = ctypes.POINTER(ctypes.c_long)
        library.stand_in_violations.restype = ctypes.c_char_p
        library.stand_in_reset()

    def __getitem__(self, name):
        return self._library.stand_in_number(name.encode())[0]

    def __setitem__(self, name, value):
        self._library.stand_in_number(name.encode())[0] = value

    def kernel(self):
        return _core.CudaKernel(self.path, [self.path])

    def deliver(self):
        """The streams that were behind catch up."""
        self._library.stand_in_deliver()

    def check_manners(self):
        assert self._library.stand_in_violations() == b""
        assert (self["pushed"], self["capture_mode"]) == (0, 0)
