"""Finds what the CUDA kernel needs in this installation. See docs/gpu.md."""

from __future__ import annotations

import functools
import os
import sys
from pathlib import Path

import torch

from tensorprobe import _core
from tensorprobe._capture.values import host_is_device
from tensorprobe.pytorch import _internals

# By CUDA's major version.
_NVRTC_NAMES = {"13": "libnvrtc.so.13", "12": "libnvrtc.so.12", "11": "libnvrtc.so.11.2"}


def cuda_queue() -> _core.CudaQueue | None:
    """None where the kernel has no place. Nothing of CUDA's is loaded before a tensor needs it."""
    is_off = os.environ.get("TENSORPROBE_CUDA_KERNEL") == "0"
    # ROCm's builds call their devices "cuda" too, but have no version of it.
    if is_off or torch.version.cuda is None or host_is_device():
        return None
    return _core.CudaQueue(cuda_kernel(), _internals.current_cuda_stream)


@functools.cache
def cuda_kernel() -> _core.CudaKernel:
    return _core.CudaKernel("libcuda.so.1", nvrtc_libraries())


def nvrtc_libraries() -> list[str]:
    """The best first: that of PyTorch's own version of CUDA is sure to suit the driver."""
    own = str(torch.version.cuda).partition(".")[0]
    package = Path(torch.__file__).parent
    sites = [package.parent, *(Path(entry) for entry in sys.path if entry)]
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    found = []
    for major in dict.fromkeys([own, *_NVRTC_NAMES]):
        name = _NVRTC_NAMES.get(major, f"libnvrtc.so.{major}")
        wheels = (f"nvidia/cu{major}/lib", "nvidia/cuda_nvrtc/lib")
        folders = [site / wheel for site in sites for wheel in wheels]
        folders += [package / "lib", Path(sys.prefix, "lib")]
        in_toolkits = [Path(toolkit, "lib64") for toolkit in toolkits if toolkit]
        found += [*_files(folders, name), name, *_files(in_toolkits, name)]
    return list(dict.fromkeys(found))


def _files(folders: list[Path], name: str) -> list[str]:
    # Unlike Path.is_file, it does not raise for a folder that may not be read.
    return [str(folder / name) for folder in folders if os.access(folder / name, os.R_OK)]
