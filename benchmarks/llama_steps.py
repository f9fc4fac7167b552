"""Usage: llama_steps.py TOOL CONFIG HIDDEN SEQUENCE ROUNDS. Prints Llama step times as JSON.

Recorded and plain steps take turns, so that whatever else the machine does slows both alike.
"""

import importlib
import json
import shutil
import sys
import time
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

WARM_UP = 3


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


def main() -> None:
    tool, config = sys.argv[1:3]
    hidden, sequence, rounds = map(int, sys.argv[3:])
    training = Training(hidden, sequence)
    plain_step, seconds = training.step, training.seconds

    def recorded_step(tokens: torch.Tensor) -> None:
        debugger.start(training.model)
        plain_step(tokens)
        debugger.stop()
        debugger.step()

    # msprobe leaves its wrappers in place for good, so its plain steps must all come first.
    takes_turns = tool == "tensorprobe"
    plain = [] if takes_turns else [seconds(plain_step) for _ in range(WARM_UP + 10)]
    debugger = importlib.import_module(f"{tool}.pytorch").PrecisionDebugger(config_path=config)
    dump = Path(json.loads(Path(config).read_text())["dump_path"])
    recorded = []
    for step in range(WARM_UP + rounds):
        if takes_turns:
            plain.append(seconds(plain_step))
        recorded.append(seconds(recorded_step))
        shutil.rmtree(dump / f"step{step - 2}", ignore_errors=True)
    print(json.dumps({"plain": plain[WARM_UP:], "recorded": recorded[WARM_UP:]}))


if __name__ == "__main__":
    main()
