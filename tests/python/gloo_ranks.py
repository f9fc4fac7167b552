"""Forks gloo ranks, which record two steps of each case into a dump of its name."""

import os
import subprocess
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import fsdp_on_cpu  # noqa: F401
from tensorprobe._debugger import Start
from tensorprobe.pytorch._capture import TorchCapture
from warm import DYNAMO, warm_python


def _run_rank(rank, ranks, folder, work):
    # A fork renews PyTorch's thread pool at its first use, and aborts if two threads meet there.
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
    work(rank, folder)
    dist.destroy_process_group()
    # Freeing a DDP model now would join gloo's threads with the GIL held, which one may be after.
    os._exit(0)


def fork_ranks(work, ranks):
    """Calls work(rank, folder) on each. The program's first argument is the folder."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.optim.SGD([torch.zeros(1)]).zero_grad()  # Its imports are slow, so do them only once.
    arguments = (ranks, Path(sys.argv[1]).resolve(), work)
    torch.multiprocessing.start_processes(_run_rank, arguments, ranks, start_method="fork")


def record_cases(cases, ranks):
    """Each case is a level, and a function from a rank to its model and its step."""

    def record(rank, folder):
        for name, (level, build) in cases.items():
            torch.manual_seed(0)
            model, run_step = build(rank)
            capture = TorchCapture(None, {"dump_path": str(folder / name), "level": level})
            for step in range(2):
                capture.start(Start(model, rank))
                run_step(step)
                capture.stop()
                capture.step()
            capture.close(finished=True)
            capture.abandon()
            dist.barrier()

    fork_ranks(record, ranks)


def launch_ranks(name, folder):
    """Runs a program beside this file that forks ranks. Returns the folder of dumps."""
    command = [warm_python(DYNAMO), Path(__file__).with_name(name), folder]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return folder
