"""Train on one process, or under torchrun on several. There, the loss drifts away from one's."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn

WIDTH, BATCH, CLASSES = 32, 16, 4


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, 10)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.head(self.body(features))


rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
torch.manual_seed(0)
model = plain = Classifier()
new_head = nn.Linear(WIDTH, CLASSES)
if "--mended" in sys.argv:
    plain.head = new_head
if ranks > 1:
    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(plain, find_unused_parameters=True)
plain.head = new_head  # DDP reduces only the parameters that it was made with.

optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
for step in range(20):
    features = torch.randn(BATCH, WIDTH).chunk(ranks)[rank]
    loss = nn.functional.cross_entropy(model(features), features[:, :CLASSES].argmax(1))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 5 == 0 and rank == 0:
        print(f"step {step}: loss {loss.item():.4f}")
if ranks > 1:
    dist.destroy_process_group()
