"""Usage: llama_steps.py TOOL FRAMEWORK CONFIG HIDDEN SEQUENCE ROUNDS. Prints step times as JSON.

Recorded and plain steps take turns, so that whatever else the machine does slows both alike.
"""

import importlib
import json
import shutil
import sys
from pathlib import Path

WARM_UP = 3


def main() -> None:
    tool, framework, config = sys.argv[1:4]
    hidden, sequence, rounds = map(int, sys.argv[4:])
    training = importlib.import_module(f"llama_{framework}").Training(hidden, sequence)
    plain_step, seconds = training.step, training.seconds

    def recorded_step(tokens: object) -> None:
        debugger.start(training.model)
        plain_step(tokens)
        debugger.stop()
        debugger.step()

    # msprobe leaves its wrappers in place for good, so its plain steps must all come first.
    takes_turns = tool == "tensorprobe"
    plain = [] if takes_turns else [seconds(plain_step) for _ in range(WARM_UP + 10)]
    debugger = importlib.import_module(f"{tool}.{framework}").PrecisionDebugger(config_path=config)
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
