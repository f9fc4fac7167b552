"""A process that replays calls for check-ops and repro. check/worker_pool.cpp is the other end.

Each message is a line of JSON on descriptor 3: a greeting, and then one request after another.
"""

from __future__ import annotations

import gc
import importlib.util
import json
import os
import signal
import socket
from typing import Any

from tensorprobe._torchrun import leave_job


def _worker_for(framework: str) -> Any:
    if framework == "pytorch":
        from tensorprobe.pytorch._replay.worker import Worker

        return Worker
    os.environ.setdefault("GLOG_v", "4")  # It would log the errors that it raises.
    from tensorprobe.pytorch._replay.mindspore.worker import MindSporeWorker, MindTorchWorker

    return MindSporeWorker if framework == "mindspore" else MindTorchWorker


def main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # It ends with its parent, which may linger.
    with socket.socket(fileno=3) as link, link.makefile("rb") as lines:

        def send(message: dict[str, Any]) -> None:
            link.sendall(json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n")

        greeting = json.loads(next(lines))
        if greeting["local_rank"] is not None:
            leave_job()
        if importlib.util.find_spec("torch") is None:
            send({"refusal": "checking calls needs PyTorch: pip install torch"})
            return
        gc.disable()  # Collections would lengthen the import, and find nothing.
        kind = _worker_for(greeting["framework"])
        gc.freeze()
        gc.enable()
        try:
            worker = kind(greeting, lambda stage: send({"stage": stage}))
        except ValueError as error:
            send({"refusal": str(error)})
            return
        send(worker.welcome)
        for line in lines:
            send(worker.answer(json.loads(line.decode(errors="replace"))))
