"""Usage: peer_program.py TOOL CONFIG DUMP_PATH [faulty]. Either tool records the same run."""

import importlib
import sys

import torch
import torch.nn.functional as F
from torch import nn

tool, config, dump_path, *faulty = sys.argv[1:]
api = importlib.import_module(f"{tool}.pytorch")
debugger = api.PrecisionDebugger(config_path=config, dump_path=dump_path)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 32)
        self.norm = nn.LayerNorm(32)
        self.mlp = nn.Sequential(nn.Linear(32, 96), nn.GELU(), nn.Linear(96, 32))
        self.head = nn.Linear(32, 50, dtype=torch.bfloat16)
        self.register_buffer("offset", torch.randn(32))

    def forward(self, tokens):
        x = self.embedding(tokens)
        x = x + self.mlp(self.norm(x)) + self.offset
        scores = torch.matmul(x, x.transpose(1, 2)).half()
        weights = F.softmax(scores.masked_fill(scores < 0, -torch.inf), dim=-1)
        return self.head(torch.matmul(weights.float(), x).bfloat16())


torch.set_num_threads(1)
api.seed_all(1)
model, tokens = Model(), torch.randint(50, (3, 20))
optimizer = torch.optim.AdamW(model.parameters())
if faulty:
    model.mlp[1].approximate = "tanh"
debugger.start(model, rank_id=0)
F.cross_entropy(model(tokens).float().flatten(0, 1), tokens.flatten()).backward()
optimizer.step()
debugger.stop()
debugger.step()
