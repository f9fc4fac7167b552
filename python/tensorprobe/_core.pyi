"""The C++ extension. Private."""

import enum
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, TypeAlias

# Address, dtype, shape, and strides in elements.
_View: TypeAlias = tuple[int, str, Sequence[int], Sequence[int]]
_Args: TypeAlias = tuple[Any, ...]
_Kwargs: TypeAlias = dict[str, Any] | None
_Function: TypeAlias = Callable[..., Any]

class Kind(enum.Enum):
    CALL = 0
    PARAMETER_GRADIENTS = 2
    UPDATE = 3
    BUFFERS = 6
    SAVED = 7

class Hazard(enum.Enum):
    """What a function may do to memory without moving a version counter."""

    NONE = 0
    WRITES = 1
    LENDS = 2

class Operator:
    """How a function is recorded. With an empty subject it is not."""

    def __init__(
        self,
        subject: str,
        qualified: str,
        *,
        writes_first: bool = False,
        has_insides: bool = False,
        is_collective: bool = False,
        hazard: Hazard = ...,
        as_syntax: Operator | None = None,
    ) -> None: ...

class Call:
    """A record in the making, and afterwards the handle for its gradient."""

    @property
    def is_selected(self) -> bool: ...
    @property
    def wants_gradient(self) -> bool: ...
    @property
    def operator(self) -> str: ...
    def set_collective(self, details: Mapping[str, object], /) -> None: ...

class Entry:
    """A call as it was on the way in."""

    @property
    def call(self) -> Call: ...
    @property
    def inputs(self) -> list[Any]: ...

class Reading:
    """The figures of a tensor on a device, which are still to come."""

class Recorder:
    def __init__(
        self, config_file: Path | None, arguments: Mapping[str, object], bridge: object
    ) -> None: ...

    # Settings and steps.
    is_on: bool
    @property
    def level(self) -> str: ...
    @property
    def records_modules(self) -> bool: ...
    @property
    def async_dump(self) -> bool: ...
    @property
    def enable_dataloader(self) -> bool: ...
    @property
    def step(self) -> int: ...
    @property
    def folder(self) -> Path: ...
    def selects_step(self) -> bool: ...
    def start(
        self,
        version: str,
        rank: int,
        world_size: int,
        threads: int,
        settings: Mapping[str, object],
        token_range: tuple[int, int] | None,
        scheduled_tokens: Sequence[tuple[str, int]] | None,
    ) -> bool: ...
    def stop(self) -> None: ...
    def go_to_step(self, step: int, /) -> None: ...
    def close(self, finished: bool, /) -> None: ...
    def abandon(self) -> None: ...
    def flush_gradients(self) -> None: ...
    def forget_step(self) -> None: ...
    def add_gap(self, message: str, detail: str, /) -> None: ...

    # What is being watched. The properties and the setters are about the calling thread.
    calls_paused: bool
    run_collective: Callable[[Operator, _Function, _Args, _Kwargs], Any] | None
    run_listed: Callable[[Entry, _Function, _Args, _Kwargs], Any] | None
    @property
    def is_watching(self) -> bool: ...
    @property
    def records_calls(self) -> bool: ...
    @property
    def is_quiet(self) -> bool: ...
    @property
    def is_in_module(self) -> bool: ...
    @property
    def scope(self) -> Call | None: ...
    def set_scope(self, scope: Call | None, /) -> None: ...
    def set_quiet_frame(self, frame: FrameType | None, /) -> None: ...
    def swap_creates_graph(self, value: bool, /) -> bool: ...
    def add_module(
        self,
        module: object,
        path: str,
        class_name: str,
        qualified: str,
        is_root: bool,
        is_forced: bool,
        /,
    ) -> None: ...
    def remove_module(self, module: object, /) -> None: ...
    def name_tensor(self, tensor: object, name: str, /) -> None: ...
    def note_unknown_write(self) -> None: ...
    def note_alias(self, tensor: object, is_lasting: bool, /) -> None: ...
    def release_tensors(self) -> None: ...

    # Running the user's calls. None of these raises, unless the user's function does.
    def call_function(self, function: _Function, args: _Args, kwargs: _Kwargs, /) -> Any: ...
    def call_module(
        self, function: _Function, module: object, args: _Args, kwargs: dict[str, Any], /
    ) -> Any: ...
    def enter(
        self,
        operator: Operator,
        args: _Args,
        kwargs: _Kwargs,
        /,
        follows_gradients: bool = True,
        is_forced: bool = False,
    ) -> Entry | None: ...
    def run(self, entry: Entry, function: _Function, args: _Args, kwargs: _Kwargs, /) -> Any: ...
    def leave(self, entry: Entry, result: object, /, written: list[Any] | None = None) -> None: ...

    # Making records piece by piece. Call these through Session.guarded.
    def begin(
        self, kind: Kind, subject: str, operator: str = "", path: str = "", is_forced: bool = False
    ) -> Call: ...
    def add_inputs(self, call: Call, args: _Args, kwargs: Mapping[str, Any], /) -> None: ...
    def add_outputs(self, call: Call, results: _Args, written: list[Any], /) -> None: ...
    def begin_gradient(self, forward: Call, incoming: int, outgoing: int, /) -> Call: ...
    def set_gradient(
        self, call: Call, is_outgoing: bool, index: int, gradient: object, /
    ) -> None: ...
    def reach_node(self, number: int, /) -> None: ...
    def add_parameter_gradient(self, call: Call, name: str, gradient: object, /) -> None: ...
    def set_saved(self, call: Call, value: object, place: Sequence[tuple[int, str]], /) -> None: ...
    def draft(self, call: Call, /) -> None: ...
    def finish(self, call: Call, raised: str = "") -> None: ...

    # Results from a device.
    @property
    def waiting(self) -> int: ...
    def take_pieces(self, reading: Reading, numbers: list[int | float], /) -> None: ...
    def take_values(self, reading: Reading, values: _View, /) -> None: ...
    def give_up(self, reading: Reading, /) -> None: ...
    def advance(self) -> None: ...

class Container(enum.Enum):
    NONE = 0
    LIST = 1
    DICT = 2

class SingleSaver:
    def __init__(self, root: Path, /) -> None: ...
    def next_micro_step(self, tag: str, /) -> int: ...
    def next_step(self) -> None: ...
    def save_config(self, config: Mapping[str, object], /) -> None: ...
    def save(
        self,
        tag: str,
        rank: int,
        micro_step: int | None,
        container: Container,
        tensors: Sequence[tuple[str, _View]],
    ) -> None: ...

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
    xor_sum: int | None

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
def row_tables() -> tuple[bytearray, bytearray]: ...
def tile_tables(first: int, count: int, /) -> tuple[bytearray, bytearray]: ...
def mask_limits(dtype: str, /) -> tuple[float, float, float]: ...
def run_cli(
    arguments: list[bytes], record_demo: Callable[[Path, bool], str], startup_folder: Path, /
) -> int: ...
def warn(message: object, /) -> None: ...
