"""Online dispatch: each ATen operator's result is judged while the job runs."""

from __future__ import annotations

import collections
import os
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tensorprobe import _core
from tensorprobe._paths import StrPath
from tensorprobe._refusal import Refusal, Side, Unchecked, first_line
from tensorprobe.pytorch import _internals, _references
from tensorprobe.pytorch._host import place_in_job, view_of
from tensorprobe.pytorch._replay.devices import products_on
from tensorprobe.pytorch._replay.float64 import is_random
from tensorprobe.pytorch._replay.invocation import HOST, Invocation, all_outputs
from tensorprobe.pytorch._replay.judgement import FORWARD, Products, dense, judge, side_of
from tensorprobe.pytorch._replay.layout import copy_of, is_plain
from tensorprobe.pytorch._replay.live import device_of, invocation_of
from tensorprobe.pytorch._replay.nesting import tensors_in
from tensorprobe.pytorch._replay.operators import Operator, is_repeatable

_DUMP_MODES = ("OFF", "all", "list", "auto")
_LIBRARIES = tuple(
    f"{Path(file).parent}{os.sep}" for file in (torch.__file__, _core.__file__, __file__)
)
_WAITING_PER_THREAD = 4


class _Row(NamedTuple):
    name: str
    operator: str
    file: str
    line: int
    side: Future[Side]


def _users_line() -> tuple[str, int]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)


def _computes(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    is_view = func.is_view or torch.Tag.inplace_view in func.tags
    if is_view or "c10d" in func.namespace or func.namespace in ("prim", "profiler"):
        return False
    is_steady = is_repeatable(func.overloadpacket.__name__) and not is_random(func, args, kwargs)
    return is_steady and bool(tensors_in((args, kwargs)))


def _invocation(func: Any, args: Any, kwargs: dict[str, Any]) -> Invocation:
    name = func.overloadpacket.__name__
    keys = (f"torch.ops.{func}", f"torch.ops.{func.overloadpacket}", name)
    given = next(filter(None, map(_references.find, keys)), None)
    if given is None and func.namespace != "aten":
        raise Unchecked("It has no reference. Give one to register_reference.")
    operator = Operator(
        name, func, given.function if given else func, None, given and given.outputs
    )
    call = invocation_of(operator, args, kwargs, lambda tensor: copy_of(tensor, HOST))
    if call is None:
        raise Unchecked("One of its arguments cannot be copied.")
    changed = set(map(id, _internals.changed_arguments(func, args, kwargs)))
    inputs = enumerate(tensors_in((args, kwargs)))
    call.written_unseen = frozenset(at for at, tensor in inputs if id(tensor) in changed)
    return call


class PtdbgDispatch(_internals.DispatchMode):
    """Inside its `with` block, each ATen operator's result is held against the CPU's in float64.

    `dump_mode` says whose tensors are saved: nobody's ("OFF"), "all", those of the operators in
    `api_list` ("list"), or those that fail ("auto"). With `process_num`, so many threads judge
    while the job goes on. The tables are in `folder`, a new one in `dump_path`.
    """

    def __init__(
        self,
        dump_mode: str = "OFF",
        api_list: Sequence[str] | None = None,
        debug: bool = False,
        dump_path: StrPath | None = None,
        tag: str | None = None,
        process_num: int = 0,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        if dump_mode not in _DUMP_MODES:
            raise ValueError(
                f"dump_mode must be one of {', '.join(_DUMP_MODES)}, not {dump_mode!r}"
            )
        if isinstance(api_list, str) or not all(isinstance(name, str) for name in api_list or ()):
            raise TypeError("api_list must be a list of names")
        if type(process_num) is not int or process_num < 0:
            raise ValueError(f"process_num must be a whole number, not {process_num!r}")
        if tag is not None and (not isinstance(tag, str) or os.sep in tag):
            raise ValueError(f"tag must be a string without '{os.sep}', not {tag!r}")
        known = {name for _, name in _internals.dispatcher_operators()}
        for name in sorted(set(api_list or ()) - known):
            _core.warn(f"api_list: PyTorch's dispatcher has no operator {name!r}")
        self._dump_mode, self._listed, self._is_verbose = dump_mode, set(api_list or ()), debug
        self._threads = min(process_num, os.cpu_count() or 1)
        rank, _ = place_in_job()
        stem = f"msprobe_{f'{tag}_' if tag else ''}rank{rank}_{time.strftime('%Y%m%d%H%M%S')}"
        self.folder = _core.new_folder(Path(dump_path or ".").absolute() / stem)
        self._tables = _core.DispatchTables(self.folder, rank)
        self._counts: collections.Counter[str] = collections.Counter()
        self._rows: collections.deque[_Row] = collections.deque()
        self._warned: set[str] = set()
        self._lock = threading.Lock()  # Each device's backward pass has a thread.
        # Even a job that waits needs the thread: none of its modes and switches are set there.
        self._judges = ThreadPoolExecutor(max(self._threads, 1), "tensorprobe")

    def __enter__(self) -> PtdbgDispatch:
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)  # type: ignore[no-untyped-call]
        self._write_rows(0)
        try:
            _core.warn(f"online dispatch: {self._tables.sum_up()}The tables are in {self.folder}")
        except (OSError, ValueError) as failure:
            self._warn("files", str(failure))

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if _internals.is_tracing() or not _computes(func, args, kwargs):
            return func(*args, **kwargs)
        call: Invocation | Exception
        try:
            with _internals.torch_function_disabled(), _internals.own_operations():
                call = _invocation(func, args, kwargs)
        except Exception as error:
            call = error
        result = func(*args, **kwargs)
        with _internals.torch_function_disabled(), _internals.own_operations():
            self._submit(func, call, result, args, kwargs)
        self._write_rows(self._threads * _WAITING_PER_THREAD)
        return result

    def _submit(
        self,
        func: Any,
        call: Invocation | Exception,
        result: Any,
        args: Any,
        kwargs: dict[str, Any],
    ) -> None:
        operator = func.overloadpacket.__name__
        with self._lock:
            self._counts[operator] += 1
            name = f"{operator}_{self._counts[operator]}"
        try:
            if isinstance(call, Exception):
                raise call
            outputs = all_outputs(result, tensors_in((args, kwargs)), sorted(call.written_unseen))
            if not all(map(is_plain, outputs)):
                raise Unchecked("Its result cannot be copied.")
            copies = [copy_of(output, HOST) for output in outputs]
            products = products_on(device_of(tensors_in((args, kwargs))).type)
            side = self._judges.submit(self._judge, name, call, copies, products)
        except Exception as error:
            side = Future()
            side.set_exception(error)
        self._rows.append(_Row(name, f"torch.ops.{func.overloadpacket}", *_users_line(), side))

    def _judge(
        self, name: str, call: Invocation, outputs: list[Tensor], products: Products
    ) -> Side:
        judged = judge(call, {FORWARD: list(outputs)}, products)[FORWARD]
        side = side_of(judged, list(outputs), "recorded")
        fails = any(output["result"] != "passed" for output in side.get("outputs", []))
        saves = {"all": True, "list": call.operator.name in self._listed, "auto": fails}
        if saves.get(self._dump_mode):
            self._save("npu", f"{name}_input", [argument.values for argument in call.arguments])
            self._save("npu", f"{name}_output", outputs)
            self._save("cpu", f"{name}_output", [one.expected for one in judged])
        return side

    def _save(self, place: str, stem: str, tensors: list[Tensor]) -> None:
        try:
            (self.folder / place).mkdir(exist_ok=True)
            for at, tensor in enumerate(map(dense, tensors)):
                _core.write_npy(self.folder / place / f"{stem}.{at}.npy", view_of(tensor))
        except (OSError, ValueError) as error:
            self._warn("files", str(error))

    def _write_rows(self, most_waiting: int) -> None:
        with self._lock:
            while len(self._rows) > most_waiting:
                self._write(self._rows.popleft())

    def _write(self, row: _Row) -> None:
        try:
            side = row.side.result()
        except Refusal as refusal:
            side = refusal.side()
        except Exception as error:
            side = Unchecked(f"It could not be judged ({first_line(error)}).").side()
        try:
            failure = self._tables.add(row.name, row.operator, row.file, row.line, {FORWARD: side})
        except (OSError, ValueError) as error:
            self._warn("files", str(error))
            return
        if self._is_verbose:
            _core.warn(f"online dispatch: {failure or side.get('message') or row.name + ' passes'}")
        elif failure:
            self._warn(row.operator, failure)

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            _core.warn(f"online dispatch: {message}")
