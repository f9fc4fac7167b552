"""The summary kernel's bandwidth on one core, beside that of torch.sum on the same memory."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch

from tensorprobe import _core

BYTES = 256 * 2**20
ROUNDS = 21
TARGET = 0.75


def view(tensor: torch.Tensor) -> tuple[int, str, list[int], list[int]]:
    return tensor.data_ptr(), str(tensor.dtype), list(tensor.shape), list(tensor.stride())


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def report(name: str, tensor: torch.Tensor, kernel: Callable[[], object], note: str = "") -> None:
    # In turns, so that whatever else the machine does slows both alike.
    rounds = [(seconds(kernel), seconds(tensor.sum)) for _ in range(ROUNDS)]
    ours, theirs = (BYTES / statistics.median(times) / 1e9 for times in zip(*rounds, strict=True))
    dtype = str(tensor.dtype).removeprefix("torch.")
    print(f"{dtype:<10}{name:<26}{ours:>8.1f}{theirs:>11.1f}{ours / theirs:>8.2f}  {note}")


def main() -> None:
    torch.set_num_threads(1)
    print(f"256 MB, one core, {_core.instruction_sets()[0]}, median of {ROUNDS}; GB/s")
    print(f"{'dtype':<10}{'input':<26}{'ours':>8}{'torch.sum':>11}{'ratio':>8}")
    for dtype in (torch.float32, torch.bfloat16):
        flat = torch.randn(BYTES // dtype.itemsize).to(dtype)
        layouts = {
            "contiguous": flat,
            "transposed": flat.view(-1, 8192).t(),
            "channels_last": flat.view(-1, 64, 64, 256).permute(0, 3, 1, 2),
        }
        for name, tensor in layouts.items():
            note = f"(target {TARGET})" if tensor is flat else ""
            report(name, tensor, partial(_core.summarize, view(tensor)), note)
        report("contiguous, with CRC-32", flat, partial(_core.summarize, view(flat), checksum=True))
        halves = [view(half) for half in flat.chunk(2)]
        report("difference of two halves", flat, partial(_core.difference, *halves))


if __name__ == "__main__":
    main()
