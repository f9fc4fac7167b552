"""Stands before the user's backend, to know whether compiled code ran, and to save its graphs."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import threading
from collections.abc import Callable
from pathlib import Path
from types import CodeType
from typing import Any

import torch
from torch import nn

from tensorprobe import _core
from tensorprobe.pytorch import _internals

_graph_numbers = itertools.count()


class _Runs(threading.local):
    count = 0


class Backend:
    def __init__(self, backend: str | Callable[..., Any], graph_dir: Path | None) -> None:
        self._compile = _internals.backend_function(backend)
        self._graph_dir = graph_dir
        self._runs = _Runs()
        self._entries: dict[tuple[type, ...], CodeType] = {}

    def __call__(self, graph: Any, example_inputs: Any) -> Callable[..., Any]:
        with contextlib.ExitStack() as stack:
            if self._graph_dir is not None:
                number = next(_graph_numbers)
                self._save(number, "captured", graph.print_readable(print_output=False))
                listener = _internals.traced_graphs(lambda *made: self._save(number, *made))
                stack.enter_context(listener)
            compiled = self._compile(graph, example_inputs)

        def run(*args: Any) -> Any:
            self._runs.count += 1
            return compiled(*args)

        return run

    def compiled(self, module: nn.Module) -> Callable[..., Any]:
        """Its `forward`."""
        forward = module.forward

        def call(*args: Any, **kwargs: Any) -> Any:
            return forward(*args, **kwargs)

        if not str(getattr(forward, "__module__", "")).startswith("torch."):
            return torch.compile(forward, backend=self)
        # Dynamo enters all of PyTorch's own modules through one function. If it gave that up for
        # an LSTM, it would compile no other.
        kinds = tuple(map(type, module.modules()))
        call.__code__ = self._entries.setdefault(kinds, call.__code__.replace())
        return torch.compile(call, backend=self)

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, bool]:
        """The result of a compiled function, and whether any graph ran. Dynamo may give up."""
        before = self._runs.count
        with _internals.comparable_compilation(is_cached=self._graph_dir is None):
            return function(*args, **kwargs), self._runs.count != before

    def _save(self, number: int, kind: str, code: str) -> None:
        assert self._graph_dir is not None
        content = code.encode(errors="backslashreplace")
        name = f"__compiled_fn_{number}.{kind}.{hashlib.sha256(content).hexdigest()[:8]}.py"
        try:
            self._graph_dir.mkdir(parents=True, exist_ok=True)
            (self._graph_dir / name).write_bytes(content)
        except OSError as error:
            _core.warn(f"{self._graph_dir / name} was not written: {error.strerror}")
