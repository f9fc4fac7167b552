"""On a GPU: the CUDA kernel's bandwidth beside a copy's, and the cost of recording a Llama."""

import argparse
import json
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from overhead import paired_ratio
from tensorprobe._debugger import Start
from tensorprobe.pytorch._capture import TorchCapture
from tensorprobe.pytorch._device_kernel import cuda_kernel

BYTES = 256 * 2**20
BANDWIDTH_TARGET = 0.8
# Llama 3.2's of 1.2 billion parameters.
LLAMA = {
    "vocab_size": 128_256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}
LEVELS = [("all operators", "mix", 1.3), ("modules", "L0", 1.05)]
WARM_UP = 3


def gpu_seconds(work: Callable[[], object], repeats: int = 20) -> float:
    """Of one run, among some that follow each other without a gap."""
    begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    work()
    begin.record()
    for _ in range(repeats):
        work()
    end.record()
    end.synchronize()
    return begin.elapsed_time(end) / 1000 / repeats


def kernel_on(tensor: torch.Tensor) -> Callable[[], object]:
    view = tensor.data_ptr(), str(tensor.dtype), tensor.shape, tensor.stride()
    start = partial(cuda_kernel().start, view, 0, torch.cuda.current_stream().cuda_stream)
    if start() is None:
        raise SystemExit("The CUDA kernel does not run here.")
    return start


def bandwidth() -> None:
    print(f"\n{BYTES >> 20} MB; GB/s. A copy's bandwidth counts what it reads and what it writes.")
    print(f"{'dtype':<15}{'input':<16}{'ours':>8}{'copy':>8}{'ratio':>8}{'target':>8}")
    for dtype in (torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.float8_e5m2):
        values = torch.randn(BYTES // dtype.itemsize, device="cuda")
        flat = values.to(dtype)
        copy = partial(torch.empty_like(flat).copy_, flat)
        layouts = {
            "contiguous": flat,
            "heads swapped": flat.view(-1, 256, 32, 64).transpose(1, 2),
            "transposed": flat.view(-1, 4096).t(),
            "half -Inf": values.masked_fill(values < 0, -torch.inf).to(dtype),
        }
        for name, tensor in layouts.items():
            rounds = [(gpu_seconds(kernel_on(tensor)), gpu_seconds(copy) / 2) for _ in range(5)]
            ours, theirs = (BYTES / statistics.median(t) / 1e9 for t in zip(*rounds, strict=True))
            line = f"{str(dtype)[6:]:<15}{name:<16}{ours:>8.0f}{theirs:>8.0f}{ours / theirs:>8.2f}"
            if tensor is flat:
                line += f"{BANDWIDTH_TARGET:>8}{'  MISSED' * (ours < BANDWIDTH_TARGET * theirs)}"
            print(line, flush=True)
    small = torch.randn(1000, device="cuda")
    print(f"1,000 elements: {gpu_seconds(kernel_on(small), 500) * 1e6:.1f} microseconds a launch")


def seconds(work: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def step_times(
    model: torch.nn.Module, step: Callable[[], None], level: str, rounds: int
) -> tuple[list[float], list[float]]:
    """Plain and recorded steps take turns. A recorded one ends when its files are written."""

    def recorded_step() -> None:
        capture.start(Start(model))
        step()
        capture.stop()
        capture.step()

    plain, recorded = [], []
    with tempfile.TemporaryDirectory() as folder:
        # What PrecisionDebugger drives. A process can have only one of those.
        capture = TorchCapture(None, {"task": "statistics", "level": level, "dump_path": folder})
        for number in range(WARM_UP + rounds):
            plain.append(seconds(step))
            recorded.append(seconds(recorded_step))
            dump = json.loads(Path(folder, f"step{number}/rank0/dump.json").read_text())
            if gaps := dump["tensorprobe"]["gaps"]:
                raise SystemExit(f"The recording has gaps: {gaps}")
            shutil.rmtree(Path(folder, f"step{number - 1}"), ignore_errors=True)
        capture.close(finished=True)
        capture.abandon()
    return plain[WARM_UP:], recorded[WARM_UP:]


def llama(batch: int, sequence: int, rounds: int) -> None:
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = LlamaForCausalLM(LlamaConfig(**LLAMA, use_cache=False)).bfloat16()
        tokens = torch.randint(LLAMA["vocab_size"], (batch, sequence))
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()

    size = f"{model.num_parameters() / 1e9:.2f} billion parameters, {batch} x {sequence} tokens"
    print(f"\nA bfloat16 Llama step with AdamW: {size}, median of {rounds}")
    print(f"{'statistics of':<16}{'plain step':>12}{'ours':>9}{'target':>9}")
    for title, level, target in LEVELS:
        plain, recorded = step_times(model, step, level, rounds)
        ratio = paired_ratio(recorded, plain)
        cells = f"{statistics.median(plain) * 1000:>9.1f} ms{ratio:>8.3f}x{target:>8}x"
        print(f"{title:<16}{cells}{'  MISSED' * (ratio > target)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=4, help="4 is meant for a GPU of 80 GB")
    parser.add_argument("--sequence", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    if not torch.version.cuda or not torch.cuda.is_available():
        raise SystemExit("This benchmark needs an NVIDIA GPU, and PyTorch sees none.")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, CUDA {torch.version.cuda}")
    bandwidth()
    llama(options.batch, options.sequence, options.rounds)


if __name__ == "__main__":
    main()
