"""What the parts of a monitor need of a framework's adapter."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from tensorprobe import _core
from tensorprobe._capture.session import Guard

# The count of steps, the betas and eps.
AdamSettings = tuple[Any, tuple[float, float], float]


class Arrays(Protocol):
    """The library in which figures are worked out."""

    xp: Any  # torch or numpy, of which only what both have is used.
    tensor_type: type
    on_host: Mapping[str, Any]  # The keywords that make a float64 array on the host.

    def unseen(self) -> AbstractContextManager[object]:
        """Within it, our operations leave no trace in the job."""

    def of(self, tensor: Any) -> Any:
        """This rank's values of a tensor, which must not be changed. None if it has none."""

    def tensor_of(self, array: Any) -> Any: ...

    def widened(self, array: Any) -> Any:
        """In float32 at least."""

    def like(self, array: Any) -> Mapping[str, Any]:
        """The keywords that make an array of its dtype, on its device."""


class Queue(Protocol):
    monitor: _core.Monitor
    guard: Guard
    arrays: Arrays

    def defer(self, row: Any, take: Callable[[list[Any]], None]) -> None:
        """Have `take` called with the numbers of a small array, by the next `drain`."""

    def drain(self) -> None: ...


class Held(NamedTuple):
    tensor: Any  # None where there is none.
    flat_group: Any = None  # Set if this is a rank's slice of the flattened tensor.


class Holdings(Protocol):
    """Where a parameter's value, gradient and moments are on this rank."""

    def refresh(self) -> None: ...
    def optimizer_of(self, parameter: Any) -> Any: ...
    def value(self, parameter: Any) -> Held: ...
    def gradient(self, parameter: Any) -> Held: ...
    def moment(self, parameter: Any, key: str) -> Held: ...
    def adam_settings(self, parameter: Any) -> AdamSettings | None: ...
