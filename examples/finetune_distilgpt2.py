"""Fine-tune the pretrained distilgpt2 for a few steps, and record the run.

    python examples/finetune_distilgpt2.py runs/float32
    python examples/finetune_distilgpt2.py runs/bfloat16 --bfloat16
    python examples/finetune_distilgpt2.py runs/relu --relu-in-layer 3

    tensorprobe compare runs/bfloat16 runs/float32    # within_noise
    tensorprobe compare runs/relu runs/float32        # diverged in transformer.h.3.mlp.act

Needs `pip install transformers`, and downloads the model (350 MB) the first time.
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tensorprobe.pytorch import PrecisionDebugger, seed_all

MODEL = "distilbert/distilgpt2"
BATCH, LENGTH = 2, 24
TEXT = """
The model had trained well for a month before it was moved to the new cluster. On the second day
there, the loss began to climb, and nobody could say why. The data was the same, and so were the
weights and the code. One engineer suspected the optimizer, and another the new attention kernel.
They printed the norm of every layer and stared at the columns for a week. In the end the fault was
a single activation function, which had been swapped for a cheaper one during the port. It changed
no shape and raised no error. Each layer after it passed the mistake on, a little larger every time,
until it reached the loss. Afterwards they recorded every run, so that the next search would take a
minute and not a week. The recordings were small, and the training was hardly any slower for them.
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("dump_path", help="where to write the recording")
    parser.add_argument("--bfloat16", action="store_true", help="run under bfloat16 autocast")
    parser.add_argument("--relu-in-layer", type=int, metavar="N", help="use ReLU for GELU there")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--forward-only", action="store_true", help="record no backward or update")
    options = parser.parse_args()

    seed_all(1234, rm_dropout=True)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, attn_pdrop=0.0).train()
    if options.relu_in_layer is not None:
        model.transformer.h[options.relu_in_layer].mlp.act = torch.nn.ReLU()
    tokens = AutoTokenizer.from_pretrained(MODEL)(" ".join(TEXT.split()), return_tensors="pt")
    batches = tokens.input_ids[0].unfold(0, BATCH * LENGTH, BATCH * LENGTH).view(-1, BATCH, LENGTH)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)

    debugger = PrecisionDebugger(task="statistics", level="mix", dump_path=options.dump_path)
    for step in range(options.steps):
        batch = batches[step % len(batches)]
        debugger.start(model)
        with torch.autocast("cpu", torch.bfloat16, enabled=options.bfloat16):
            loss = model(input_ids=batch, labels=batch, use_cache=False).loss
        if not options.forward_only:
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        debugger.stop()
        debugger.step()
        print(f"step {step}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
