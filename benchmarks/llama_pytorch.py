"""The training step that the benchmarks time, in PyTorch."""

import time

import torch
from transformers import LlamaConfig, LlamaForCausalLM


class Training:
    def __init__(self, hidden: int, sequence: int) -> None:
        torch.set_num_threads(1)
        torch.manual_seed(0)
        self.sequence = sequence
        self.model = LlamaForCausalLM(
            LlamaConfig(
                vocab_size=2048,
                hidden_size=hidden,
                intermediate_size=hidden * 11 // 4,
                num_hidden_layers=4,
                num_attention_heads=4,
            )
        )
        self.optimizer = torch.optim.AdamW(self.model.parameters())

    def step(self, tokens: torch.Tensor) -> None:
        self.optimizer.zero_grad()
        self.model(input_ids=tokens, labels=tokens).loss.backward()
        self.optimizer.step()

    def seconds(self, step) -> float:
        tokens = torch.randint(2048, (4, self.sequence))
        start = time.perf_counter()
        step(tokens)
        return time.perf_counter() - start
