"""Usage: peer_runs.py TOOL LEVEL FOLDER. Records sound and faulty runs, with the tool's defaults.

A process has one debugger, so the runs are recorded one after the other, and their steps are then
moved to FOLDER/<model>-<variant>.
"""

import importlib
import json
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn


class Attention(nn.Module):
    """The gradient of its key's bias is zero, but for rounding."""

    def __init__(self, variant):
        super().__init__()
        self.variant = variant
        self.embedding = nn.Embedding(50, 32)
        self.query, self.key, self.value = (nn.Linear(32, 32) for _ in range(3))
        self.norm = nn.LayerNorm(32)
        self.head = nn.Linear(32, 50, bias=False)
        self.head.weight = self.embedding.weight
        self.value.weight.requires_grad = variant != "frozen"

    def forward(self, tokens):
        x = self.embedding(tokens) / 4
        scores = torch.matmul(self.query(x), self.key(x).transpose(1, 2))
        if self.variant == "detached":
            scores = scores.detach()
        mixed = torch.matmul(F.softmax(scores, -1), self.value(x))
        x = x * mixed if self.variant == "product" else x + mixed
        if self.variant == "root":
            x = torch.sqrt(x)
        return self.head(self.norm(x)).flatten(0, 1)


def attention(variant):
    return Attention(variant), torch.randint(50, (3, 20)), torch.randint(50, (60,))


def convolution(variant):
    """So is that of a bias before a batch norm."""
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    layers[1].eps = 0.5 if variant == "epsilon" else 1e-5
    model = nn.Sequential(*layers, nn.Linear(200, 10))
    return model, torch.randn(8, 3, 12, 12), torch.randint(10, (8,))


def train(build, variant, steps):
    torch.manual_seed(0)
    model, data, labels = build(variant)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        debugger.start(model, rank_id=0)
        with torch.autocast("cpu", enabled=variant == "bfloat16"):
            loss = F.cross_entropy(model(data), labels)
        if variant != "forward":
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        debugger.stop()
        debugger.step()
        optimizer.zero_grad()


tool, level, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
folder.mkdir(parents=True)
config = folder / "config.json"
config.write_text(json.dumps({"task": "statistics", "level": level, "statistics": {}}))
api = importlib.import_module(f"{tool}.pytorch")
debugger = api.PrecisionDebugger(config_path=str(config), dump_path=str(folder / "all"))
torch.set_num_threads(1)

runs = [(build, variant, 3) for build in (attention, convolution) for variant in ("", "bfloat16")]
runs += [(attention, fault, 1) for fault in ("frozen", "detached", "product", "root", "forward")]
runs += [(convolution, "epsilon", 1)]
places = []
for build, variant, steps in runs:
    train(build, variant, steps)
    name = f"{build.__name__}-{variant}".rstrip("-")
    places += [folder / name / f"step{step}" for step in range(steps)]
for step, place in enumerate(places):
    place.parent.mkdir(exist_ok=True)
    (folder / "all" / f"step{step}").rename(place)
