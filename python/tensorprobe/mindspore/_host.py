"""This process's place in its job, its numerical switches, and tensors on its host."""

from __future__ import annotations

import os

import mindspore
from mindspore import communication

from tensorprobe.mindspore import _tensors

view_of = _tensors.view_of


def place_in_job() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    if communication.GlobalComm.INITED:
        return communication.get_rank(), communication.get_group_size()
    return (
        _first_number(("RANK_ID", "MS_NODE_ID", "RANK"), 0),
        _first_number(("RANK_SIZE", "MS_WORKER_NUM", "WORLD_SIZE"), 1),
    )


def _first_number(variables: tuple[str, ...], otherwise: int) -> int:
    values = (os.environ.get(name, "") for name in variables)
    return next((int(value) for value in values if value.isdecimal()), otherwise)


def on_host(tensor: object) -> object:
    """A host tensor with the same values. It waits for the device."""
    if not isinstance(tensor, mindspore.Tensor):
        raise TypeError(f"it holds a {type(tensor).__name__} where a tensor should be")
    unwrapped = _tensors.unwrap(tensor)
    if unwrapped.values is None:
        raise ValueError(f"the tensor has no values ({unwrapped.unread})")
    return unwrapped.values


def thread_count() -> int:
    """MindSpore does not tell how many its own operators use."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(asked)) if asked.isdecimal() else min(len(os.sched_getaffinity(0)), 4)


def is_graph_mode() -> bool:
    return bool(mindspore.get_context("mode") == mindspore.GRAPH_MODE)


def numerical_settings() -> dict[str, object]:
    return {
        "deterministic": mindspore.get_context("deterministic") == "ON",
        "mode": "graph" if is_graph_mode() else "pynative",
    }
