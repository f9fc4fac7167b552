"""Hides the work of a dataset's threads, whose calls would fall among the model's at random."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from tensorprobe._core import Concealed
from tensorprobe.mindspore import _internals
from tensorprobe.mindspore._diversion import Diversion, Handler

_END = object()


@functools.cache
def hide_datasets() -> None:
    """For good: an epoch's generator is made before the step that is to be recorded."""
    sources, workers = _internals.dataset_functions()
    for function in sources:
        Diversion(function, _hiding_rows).put()
    for function in workers:
        Diversion(function, _hiding_call).put()


def _hiding_call(function: Callable[..., Any]) -> Handler:
    return lambda args, kwargs: Concealed(function)(*args, **kwargs)


def _hiding_rows(function: Callable[..., Any]) -> Handler:
    def handle(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Any]:
        rows, fetch = function(*args, **kwargs), Concealed(next)
        while (row := fetch(rows, _END)) is not _END:
            yield row

    return handle
