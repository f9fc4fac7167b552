"""Recognises a command that torchrun has started, and reaches the store where its workers meet."""

import importlib
import os
import sys
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

_PLACE = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_ON_NODE = (
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "GROUP_RANK",
    "GROUP_WORLD_SIZE",
    "TENSORPROBE_CLUSTER",
)


@dataclass(frozen=True)
class Launch:
    """As cluster/launch.h."""

    number: int
    count: int
    node: int
    local_number: int
    local_count: int
    host: str
    port: int
    error_file: Path | None

    def connect(self, seconds: float) -> Any:
        # The store would log a stack trace for each error that it raises.
        os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "FATAL")
        try:
            distributed = importlib.import_module("torch.distributed")
            is_agents = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
            store = distributed.TCPStore(
                self.host,
                self.port,
                is_master=self.number == 0 and not is_agents,
                timeout=timedelta(seconds=seconds),
                wait_for_workers=False,
            )
        except (ImportError, AttributeError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise ValueError(
                f"cannot reach the other workers at {self.host}:{self.port}: {cause}"
            ) from error
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        run = os.environ.get("TORCHELASTIC_RUN_ID", "")
        return distributed.PrefixStore(f"tensorprobe/{run}/{attempt}", store)


def _parents(name: str) -> list[bytes]:
    return Path(f"/proc/{os.getppid()}/{name}").read_bytes().split(b"\0")


def _is_started_by_torchrun() -> bool:
    """A command that one rank of a job starts inherits the same variables, and must not wait.

    But its parent has them too; or, if that has gone, was not told to run this command.
    """
    if "TORCHELASTIC_RUN_ID" not in os.environ or len(sys.argv) < 2:
        return False
    own = {os.fsencode(f"{name}={os.environ[name]}") for name in (*_PLACE, "TORCHELASTIC_RUN_ID")}
    try:
        is_inherited = own <= set(_parents("environ"))
        return not is_inherited and os.fsencode(sys.argv[1]) in _parents("cmdline")
    except OSError:
        return False


def _number(name: str, lowest: int, highest: int, default: int | None = None) -> int:
    text = os.environ.get(name, str(default))
    if not (text.isascii() and text.isdigit() and lowest <= int(text) <= highest):
        raise ValueError(f"{name} must be a number from {lowest} to {highest}, not {text!r}")
    return int(text)


def find_launch() -> Launch | None:
    choice = os.environ.get("TENSORPROBE_CLUSTER", "")
    if choice not in ("", "0", "1"):
        raise ValueError(f"TENSORPROBE_CLUSTER must be 0 or 1, not {choice!r}")
    missing = [name for name in _PLACE if name not in os.environ]
    if choice == "1" and missing:
        raise ValueError(f"TENSORPROBE_CLUSTER=1 needs {', '.join(missing)}, as torchrun sets them")
    if choice == "0" or missing or not (choice == "1" or _is_started_by_torchrun()):
        return None
    count = _number("WORLD_SIZE", 1, 1 << 20)
    number = _number("RANK", 0, count - 1)
    local_number = _number("LOCAL_RANK", 0, number, 0)
    error_file = os.environ.get("TORCHELASTIC_ERROR_FILE")
    return Launch(
        number,
        count,
        _number("GROUP_RANK", 0, number, number - local_number),
        local_number,
        _number("LOCAL_WORLD_SIZE", local_number + 1, count, local_number + 1),
        os.environ["MASTER_ADDR"],
        _number("MASTER_PORT", 0, 65535),
        Path(error_file) if error_file else None,
    )


def leave_job() -> None:
    """For a worker's own child, in which the user's code must not take itself for a rank."""
    for name in list(os.environ):
        if name in _PLACE or name.startswith(("TORCHELASTIC_", "ROLE_")) or name in _ON_NODE:
            del os.environ[name]
