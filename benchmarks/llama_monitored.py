"""Usage: llama_monitored.py TOOL CONFIG HIDDEN SEQUENCE ROUNDS. Prints Llama step times as JSON.

A monitor cannot be put aside for a step, so a second process trains the plain model. The two take
turns on one core, so that whatever else the machine does slows both alike.
"""

import importlib
import json
import multiprocessing
import os
import sys

from llama_pytorch import Training
from llama_steps import WARM_UP


def serve(connection, hidden: int, sequence: int) -> None:
    training = Training(hidden, sequence)
    while connection.recv():
        connection.send(training.seconds(training.step))


def main() -> None:
    tool, config = sys.argv[1:3]
    hidden, sequence, rounds = map(int, sys.argv[3:])
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    near, far = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(
        target=serve, args=(far, hidden, sequence), daemon=True
    ).start()
    training = Training(hidden, sequence)
    monitor = importlib.import_module(f"{tool}.pytorch").TrainerMon(
        config, params_have_main_grad=False
    )
    monitor.set_monitor(training.model, training.optimizer)
    plain, monitored = [], []
    for _ in range(WARM_UP + rounds):
        near.send(True)
        plain.append(near.recv())
        monitored.append(training.seconds(training.step))
    print(json.dumps({"plain": plain[WARM_UP:], "monitored": monitored[WARM_UP:]}))


if __name__ == "__main__":
    main()
