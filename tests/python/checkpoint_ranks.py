"""Two gloo ranks save whole.pt, from the folder that is given, in shards of several kinds."""

import inspect
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

HAS_NEWER_FORMATS = "use_collectives" in inspect.signature(dcp.save).parameters


def save(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    state = torch.load(folder / "whole.pt")

    def cut(axis):
        return {
            name: distribute_tensor(t, mesh, [Shard(axis % t.ndim) if t.ndim else Replicate()])
            for name, t in state.items()
        }

    dcp.save({"model": cut(0), "epoch": 3}, checkpoint_id=folder / "rows")
    optimizer = {"state": {"exp_avg": torch.ones(2)}}
    dcp.save({"app": {"model": cut(-1), "optim": optimizer}}, checkpoint_id=folder / "columns")
    if HAS_NEWER_FORMATS:
        dcp.save(cut(0), checkpoint_id=folder / "uncoordinated", use_collectives=False)
        own = {
            "same": torch.ones(3),
            "own": torch.ones(3) * rank,
            "rng_state": torch.ones(3) * rank,
        }
        dcp.save(own, checkpoint_id=folder / "drifted", use_collectives=False)
        writer = dcp.FileSystemWriter(
            folder / "safe", serialization_format=dcp.filesystem.SerializationFormat.SAFETENSORS
        )
        dcp.save(cut(-1), storage_writer=writer)
        writer = dcp.HuggingFaceStorageWriter(str(folder / "hub"), save_distributed=True)
        dcp.save(cut(-1), storage_writer=writer)
    torch.save(cut(0), folder / f"rank{rank}.pt")
    dist.barrier()
    os._exit(0)


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.multiprocessing.start_processes(save, (Path(sys.argv[1]),), 2, start_method="fork")
