"""The C++ extension. Private."""

import enum
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

# Address, dtype, shape, and strides in elements.
_View: TypeAlias = tuple[int, str, Sequence[int], Sequence[int]]

class Kind(enum.Enum):
    CALL = 0
    MODULE = 1
    PARAMETER_GRADIENTS = 2
    UPDATE = 3
    INPUTS = 4
    OUTPUTS = 5
    BUFFERS = 6

class Call: ...

class Recorder:
    def __init__(
        self, config_file: Path | None, arguments: Mapping[str, object], framework: ModuleType
    ) -> None: ...
    @property
    def records_calls(self) -> bool: ...
    @property
    def records_modules(self) -> bool: ...
    def start(
        self,
        framework: str,
        version: str,
        rank: int,
        world_size: int,
        threads: int,
        settings: Mapping[str, object],
    ) -> bool: ...
    def stop(self) -> None: ...
    def next_step(self) -> None: ...
    def close(self, finished: bool) -> None: ...
    def abandon(self) -> None: ...
    def name_tensor(self, tensor: object, name: str, /) -> None: ...
    def forget_names(self) -> None: ...
    def begin(
        self,
        kind: Kind,
        subject: str,
        operator: str,
        path: str,
        parent: Call | None,
        autocast: str,
        grad_enabled: bool,
        in_backward: bool,
        /,
    ) -> Call: ...
    def add_inputs(
        self, call: Call, args: tuple[Any, ...], kwargs: Mapping[str, Any], /
    ) -> list[Any]: ...
    def add_parameters(self, call: Call, parameters: Mapping[str, Any], /) -> None: ...
    def add_outputs(
        self, call: Call, results: tuple[Any, ...], written: list[Any], /
    ) -> list[Any]: ...
    def begin_gradient(self, forward: Call, incoming: int, outgoing: int, /) -> Call: ...
    def set_gradient(
        self, call: Call, is_outgoing: bool, index: int, gradient: object, /
    ) -> None: ...
    def add_parameter_gradient(self, call: Call, name: str, gradient: object, /) -> None: ...
    def finish(self, call: Call, raised: str = "") -> None: ...
    def add_gap(self, message: str, detail: str, /) -> None: ...

class Summary:
    count: int
    max: float
    min: float
    mean: float
    norm: float
    nan_count: int
    inf_count: int
    masked_count: int
    sketch: list[float]
    kept_norm: float
    positions: list[float]
    crc: int | None

class Difference:
    count: int
    unequal: int
    nonfinite_mismatches: int
    cosine: float
    distance: float
    max_absolute_error: float
    max_relative_error: float
    within_one_thousandth: int
    within_five_thousandths: int
    kept_distance: float
    kept_target_norm: float
    kept_golden_norm: float
    left_out_mismatches: int

def summarize(
    view: _View,
    *,
    checksum: bool = False,
    threads: int = 1,
    shard: tuple[Sequence[int], Sequence[int]] | None = None,
) -> Summary: ...
def difference(target: _View, golden: _View, /) -> Difference: ...
def instruction_sets() -> list[str]: ...
def use_instruction_set(name: str, /) -> None: ...
def read_pt(path: Path, /) -> tuple[str, list[int], bytes]: ...
def write_pt(path: Path, view: _View, /) -> None: ...
def run_cli(arguments: list[bytes], record_demo: Callable[[Path, bool], str], /) -> int: ...
def warn(message: object, /) -> None: ...
