"""Usage: megatron_layouts.py TOOL FOLDER CASE... Either tool records a hand-sharded GPT.

A case is words such as tp2-pp2-vpp2-dp2-micro4, plain, sequence, hints, tensors, bf16, L0, or a
fault and its rank, as in forward1. With alone1 or alone2, that linear layer of one MLP makes no
reduction.
"""

import copy
import importlib
import json
import os
import re
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from megatron_style import Fault, build, hints

FAULTY_LAYER = 2


def record(rank, api, folder, words, sizes):
    torch.set_num_threads(1)
    ranks = sizes[0] * sizes[1] * sizes[3]
    if ranks > 1:
        dist.init_process_group("gloo", f"file://{folder}.store", rank=rank, world_size=ranks)
    kind = next((kind for kind in ("forward", "backward", "weight") if kind in words), None)
    model, run_step = build(
        rank,
        *sizes,
        sequence_parallel="sequence" in words,
        plain="plain" in words,
        autocast="bf16" in words,
        fault=kind and Fault(kind, words[kind], FAULTY_LAYER),
    )
    if "alone" in words:
        chunk = model[0] if isinstance(model, list) else model
        linear = getattr(chunk.decoder.layers[FAULTY_LAYER].mlp, f"linear_fc{words['alone']}")
        linear.layout = copy.copy(linear.layout)
        linear.layout.tp = 1
    debugger = api.PrecisionDebugger(config_path=f"{folder}.json")
    for step in range(1 if "tensors" in words else 2):
        debugger.start(model)
        run_step(step)
        debugger.stop()
        debugger.step()
    if ranks > 1:
        dist.barrier()
    os._exit(0)


def main(tool, folder, *cases):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.optim.SGD([torch.zeros(1)]).zero_grad()  # Its imports are slow, so do them only once.
    api = importlib.import_module(f"{tool}.pytorch")
    for case in cases:
        words = {
            word: int(number or 1) for word, number in re.findall(r"(bf16|[a-zL]+)(\d*)", case)
        }
        sizes = [words.get(word, 1) for word in ("tp", "pp", "vpp", "dp", "micro")]
        dump = Path(folder).resolve() / case
        task = "tensor" if "tensors" in words else "statistics"
        level = f"L{words['L']}" if "L" in words else "mix"
        config = {"task": task, task: {}, "dump_path": str(dump), "level": level}
        if "hints" in words:
            config["parallel"] = hints(sizes[0], "sequence" in words)
        Path(f"{dump}.json").write_text(json.dumps(config))
        ranks = sizes[0] * sizes[1] * sizes[3]
        torch.multiprocessing.start_processes(
            record, (api, dump, words, sizes), ranks, start_method="fork"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
