"""Usage: deep_llama.py LAYERS STEPS SIDE. Trains a Llama. The target has noise and a fault."""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM


def main() -> None:
    layers, steps = map(int, sys.argv[1:3])
    torch.set_num_threads(1)
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=256,
        hidden_size=32,
        intermediate_size=88,
        num_hidden_layers=layers,
        num_attention_heads=4,
        use_cache=False,
    )
    model = LlamaForCausalLM(config)
    batches = torch.randint(256, (steps, 2, 16))
    if sys.argv[3] == "target":
        model.model.layers[layers // 3].mlp.act_fn = torch.nn.GELU()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.mul_(1 + 1e-7 * torch.randn_like(parameter))
    optimizer = torch.optim.AdamW(model.parameters())
    for tokens in batches:
        optimizer.zero_grad()
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()


if __name__ == "__main__":
    main()
