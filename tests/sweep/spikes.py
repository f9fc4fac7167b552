"""How often the monitor's rules alert on sound training, and how many planted spikes they find."""

import argparse
import collections
import inspect
import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F

sys.path.append(str(Path(__file__).parents[1] / "python"))

from architectures import BUILDERS, VOCABULARY
from monitored import EVERYTHING, monitoring, query

# The rules were not fitted to these.
NAMES = """opt gemma2 bloom neox qwen2_moe deberta convnext regnet gptj phi qwen3 albert modernbert
pegasus dinov2 poolformer falcon olmo2 starcoder2 electra roformer beit stablelm deit""".split()
SOUND_STEPS = 300
PLANTED = {300: "the loss times 10", 335: "one gradient times 100", 370: "the loss times 100"}
TEXT = torch.tensor([*inspect.getsource(argparse).encode()]) % (VOCABULARY - 3) + 3
CLASSES = F.interpolate(torch.randn(10, 3, 4, 4, generator=torch.Generator().manual_seed(0)), 32)


def batch(model):
    if model.main_input_name == "pixel_values":
        labels = torch.randint(10, (8,))
        return {"pixel_values": 0.3 * CLASSES[labels] + torch.randn(8, 3, 32, 32), "labels": labels}
    text = TEXT[torch.randint(len(TEXT) - 16, (4, 1)) + torch.arange(16)]
    is_hidden = torch.rand(text.shape) < (0.15 if "Masked" in type(model).__name__ else 0)
    return {"input_ids": text.masked_fill(is_hidden, 3), "labels": text}


def train(name, seed, folder):
    torch.manual_seed(seed)
    model = BUILDERS[name]().train()
    if seed % 3 == 2:
        optimizer = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(step / 30, 1))
    matrices = [parameter for parameter in model.parameters() if parameter.dim() > 1]
    totals = []
    with monitoring(folder, model, optimizer, **EVERYTHING):
        for step in range(max(PLANTED) + 1):
            optimizer.zero_grad()
            hook = matrices[len(matrices) // 2].register_hook(
                lambda gradient, step=step: gradient * (100 if step == 335 else 1)
            )
            (model(**batch(model)).loss * {300: 10, 370: 100}.get(step, 1)).backward()
            hook.remove()
            totals.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1))
            optimizer.step()
            schedule.step()
    return torch.stack(totals)


def main():
    torch.set_num_threads(1)
    tally = collections.Counter()
    for seed, name in enumerate(NAMES):
        with tempfile.TemporaryDirectory() as folder:
            totals = train(name, seed, Path(folder))
            found = {
                tuple(row.values())
                for row in query(Path(folder), "SELECT step, rule FROM anomalies")
            }
        rises = [
            total / totals[max(at - 64, 0) : at + 1].median() for at, total in enumerate(totals)
        ]
        alerts = [
            f"{rule} at {step} (total norm {rises[step]:.1f}x)"
            for step, rule in sorted(found)
            if step < SOUND_STEPS
        ]
        hits = [title for step, title in PLANTED.items() if (step, "spike") in found]
        tally.update(hits + ["sound runs with an alert"] * bool(alerts))
        print(f"{name}: found {len(hits)} of {len(PLANTED)}", *alerts, sep="; ", flush=True)
    print(f"Of {len(NAMES)}:", ", ".join(f"{title}: {count}" for title, count in tally.items()))


if __name__ == "__main__":
    main()
