"""Trains the demo's model for two steps, and records that."""

from pathlib import Path

import torch
import torch.nn.functional as F

from tensorprobe._debugger import Start
from tensorprobe._demo.model import LENGTH, VOCABULARY, Attention, Transformer
from tensorprobe.pytorch._capture import TorchCapture

FAULTY_MODULE = "blocks.2.attention"


def record(dump: Path, is_target: bool) -> str:
    """Record the golden run or the target, and return where the target's bug is."""
    torch.manual_seed(0)
    model = Transformer()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    batches = list(torch.randint(VOCABULARY, (2, 4, LENGTH + 1)))
    if is_target:
        attention = model.get_submodule(FAULTY_MODULE)
        assert isinstance(attention, Attention)
        attention.softmax_axis = -2  # The shapes still fit, so nothing raises.

    # PrecisionDebugger is one to a process, and this process records twice.
    capture = TorchCapture(None, {"dump_path": str(dump), "level": "mix"})
    for text in batches:
        capture.start(Start(model, rank=0))
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=is_target):
            loss = F.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        capture.step()
    capture.abandon()
    return FAULTY_MODULE
