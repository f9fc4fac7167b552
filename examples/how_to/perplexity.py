"""Score a text with the pretrained distilgpt2. `--fast` uses bfloat16, and a fused kernel.

Needs `pip install transformers`, and downloads the model (350 MB) the first time.
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import fused

MODEL = "distilbert/distilgpt2"
TEXT = "The model had trained well for a month before it was moved to the new cluster."

is_fast = "--fast" in sys.argv
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="bfloat16" if is_fast else "float32")
if is_fast:
    block = model.transformer.h[3]
    block.ln_2 = fused.FusedLayerNorm(block.ln_2)
tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt").input_ids
with torch.no_grad():
    print(f"perplexity {model(tokens, labels=tokens).loss.exp():.1f}")
