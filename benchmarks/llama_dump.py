"""Usage: llama_dump.py CONFIG LAYERS HIDDEN SEQUENCE NOISE. Has msprobe record one Llama step."""

import sys

import torch
from msprobe.pytorch import PrecisionDebugger
from transformers import LlamaConfig, LlamaForCausalLM


def main() -> None:
    layers, hidden, sequence = map(int, sys.argv[2:5])
    torch.manual_seed(0)
    model = LlamaForCausalLM(
        LlamaConfig(
            vocab_size=2048,
            hidden_size=hidden,
            intermediate_size=hidden * 11 // 4,
            num_hidden_layers=layers,
            num_attention_heads=4,
        )
    )
    tokens = torch.randint(2048, (4, sequence))
    with torch.no_grad():
        table = model.get_input_embeddings().weight
        table *= 1 + float(sys.argv[5]) * torch.randn_like(table)
    debugger = PrecisionDebugger(config_path=sys.argv[1])
    debugger.start(model)
    model(input_ids=tokens, labels=tokens).loss.backward()
    debugger.stop()
    debugger.step()


if __name__ == "__main__":
    main()
