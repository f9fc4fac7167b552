"""The autograd node of a compiled call drops the edges whose gradients nobody has asked for.

It does that when the backward pass begins, so its gradients are no longer in their places.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from tensorprobe.mindspore import _internals

Edge = tuple[int, int] | None
_MOST_NODES = 4096  # In case no backward pass comes.

# By its number: the node, and its edges as they were at first.
nodes: dict[int, tuple[Any, list[Edge]]] = {}


def note(result: object) -> None:
    if isinstance(result, dict | list | tuple):
        for item in result.values() if isinstance(result, dict) else result:
            note(item)
    elif isinstance(result, _internals.TENSOR_BASE) and (node := _internals.node_of(result)):
        if len(nodes) >= _MOST_NODES:
            del nodes[next(iter(nodes))]
        nodes.setdefault(_internals.node_number(node), (node, _edges_of(node)))


def aligned(number: int, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
    """What a node has given, with None for each edge that it has dropped."""
    if number not in nodes:
        return gradients
    node, edges = nodes[number]
    _internals.after_backward_pass(partial(_forget, number))
    if len(gradients) == len(edges):
        return gradients
    kept = list(zip(_edges_of(node), gradients, strict=False))
    return tuple(kept.pop(0)[1] if kept and kept[0][0] == edge else None for edge in edges)


def _forget(number: int) -> None:
    nodes.pop(number, None)


def _edges_of(node: Any) -> list[Edge]:
    return [
        None if target is None else (_internals.node_id(target), position)
        for target, position in node.next_functions
    ]
