"""Finds where in the autograd graph a call's gradients come in and go out.

A call owns the nodes that were created while it ran. Its outputs' gradients arrive at some of
those, and its inputs' gradients are on the edges that leave them for where the inputs came from.
The graph is only read: a node of our own would change the order in which gradients are summed.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._internals import Node

Edge = tuple[Node, int]


class Window(NamedTuple):
    """Where a view lies in its base. After a change in place, gradients flow through the base."""

    base_strides: tuple[int, ...]
    shape: torch.Size
    strides: tuple[int, ...]
    offset: int

    @staticmethod
    def of(view: Tensor, base: Tensor) -> Window:
        offset = view.storage_offset() - base.storage_offset()
        return Window(base.stride(), view.shape, view.stride(), int(offset))

    def cut(self, gradient: Tensor) -> Tensor:
        if gradient.stride() != self.base_strides:
            gradient = gradient.new_empty_strided(gradient.shape, self.base_strides).copy_(gradient)
        return gradient.as_strided(
            self.shape, self.strides, gradient.storage_offset() + self.offset
        )


class Tap(NamedTuple):
    """One gradient among those that a node takes or gives, and the call's tensor that it is of."""

    position: int
    slot: int
    window: Window | None = None
    dtype: torch.dtype | None = None  # Set if it is to be converted.


class Boundary(NamedTuple):
    first_node: int
    input_count: int
    output_count: int
    incoming: dict[Node, list[Tap]]
    outgoing: dict[Node, list[Tap]]


def _base_of(tensor: Tensor) -> Tensor | None:
    """The base of a view, if the view can be described as a window on it."""
    base = _internals.view_base(tensor)
    if base is None or base.grad_fn is None or base.dtype != tensor.dtype:
        return None
    is_dense = type(base) is Tensor and base.layout is torch.strided
    return base if is_dense and not base.is_nested and not tensor.is_nested else None


class Origins:
    """Where a call's inputs came from, noted before the call can change that."""

    def __init__(self, inputs: list[Tensor]) -> None:
        self._inputs = inputs
        self._edges: dict[Edge, list[tuple[int, Window | None]]] = {}
        self._base_edges: dict[int, Edge] = {}
        self._leaves: dict[int, list[int]] = {}
        for slot, tensor in enumerate(inputs):
            if not tensor.requires_grad:
                continue
            if tensor.is_leaf:
                self._leaves.setdefault(id(tensor), []).append(slot)
                continue
            self._edges.setdefault((tensor.grad_fn, tensor.output_nr), []).append((slot, None))
            if (base := _base_of(tensor)) is not None:
                self._base_edges[slot] = (base.grad_fn, base.output_nr)
        self._first_node = _internals.next_node_number()

    @staticmethod
    def of(inputs: list[Tensor]) -> Origins | None:
        return Origins(inputs) if torch.is_grad_enabled() else None

    def connect(self, outputs: list[Tensor], written: list[Tensor]) -> Boundary:
        changed = {id(tensor) for tensor in written}
        for slot, edge in self._base_edges.items():
            view = self._inputs[slot]
            if id(view) in changed and (base := _base_of(view)) is not None:
                self._edges.setdefault(edge, []).append((slot, Window.of(view, base)))
        incoming = self._find_incoming(outputs, changed)
        outgoing = self._find_outgoing(incoming)
        return Boundary(self._first_node, len(self._inputs), len(outputs), incoming, outgoing)

    def _owns(self, node: Node) -> bool:
        return self._first_node <= _internals.node_number(node) < _internals.next_node_number()

    def _find_incoming(self, outputs: list[Tensor], changed: set[int]) -> dict[Node, list[Tap]]:
        incoming: dict[Node, list[Tap]] = {}
        for slot, tensor in enumerate(outputs):
            if not tensor.requires_grad:
                continue
            base = _base_of(tensor)
            is_changed_view = base is not None and id(tensor) in changed
            node = None if is_changed_view else tensor.grad_fn
            if node is not None and self._owns(node):
                incoming.setdefault(node, []).append(Tap(tensor.output_nr, slot))
            # If a fresh result is a view, a later change in place bypasses its own node.
            if base is None or not (is_changed_view or base.numel() == tensor.numel()):
                continue
            if self._owns(base.grad_fn):
                tap = Tap(base.output_nr, slot, Window.of(tensor, base))
                incoming.setdefault(base.grad_fn, []).append(tap)
        return incoming

    def _find_outgoing(self, incoming: dict[Node, list[Tap]]) -> dict[Node, list[Tap]]:
        outgoing: dict[Node, list[Tap]] = {}
        if not self._edges and not self._leaves:
            return outgoing
        seen, unvisited = set(incoming), list(incoming)
        while unvisited:
            node = unvisited.pop()
            for position, edge in enumerate(node.next_functions):
                target = edge[0]
                if target is None:
                    continue
                if taps := self._taps_on(position, edge, incoming):
                    outgoing.setdefault(node, []).extend(taps)
                elif target not in seen and self._owns(target):
                    seen.add(target)
                    unvisited.append(target)
        return outgoing

    def _taps_on(self, position: int, edge: Edge, incoming: dict[Node, list[Tap]]) -> list[Tap]:
        if edge in self._edges:
            return [Tap(position, slot, window) for slot, window in self._edges[edge]]
        target = edge[0]
        # Autocast keeps a weight's cast for later calls, so that node sums all their gradients.
        is_cast = bool(self._leaves) and _internals.is_cast(target) and target not in incoming
        if is_cast:
            target = target.next_functions[0][0]
        if not isinstance(target, _internals.LEAF_NODE_TYPE):
            return []
        leaf = target.variable
        dtype = leaf.dtype if is_cast else None
        return [Tap(position, slot, None, dtype) for slot in self._leaves.get(id(leaf), ())]
