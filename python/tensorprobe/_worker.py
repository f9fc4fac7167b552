"""A process that replays calls for check-ops and repro. check/worker_pool.cpp is the other end.

Each message is a line of JSON on descriptor 3: a greeting, and then one request after another.
"""

from __future__ import annotations

import gc
import importlib.util
import json
import signal
import socket
from typing import Any


def main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # It ends with its parent, which may linger.
    with socket.socket(fileno=3) as link, link.makefile("rb") as lines:

        def send(message: dict[str, Any]) -> None:
            link.sendall(json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n")

        greeting = json.loads(next(lines))
        if importlib.util.find_spec("torch") is None:
            send({"refusal": "replaying calls needs PyTorch: pip install torch"})
            return
        gc.disable()  # Collections would lengthen the import, and find nothing.
        from tensorprobe.pytorch._replay.worker import Worker

        gc.freeze()
        gc.enable()
        try:
            worker = Worker(greeting, lambda stage: send({"stage": stage}))
        except ValueError as error:
            send({"refusal": str(error)})
            return
        send(worker.welcome)
        for line in lines:
            send(worker.answer(json.loads(line.decode(errors="replace"))))
