"""Saves values from inside compiled code, with no debugger. MindSpore compiles what users call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mindspore
import numpy as np
from mindspore import Tensor, ops

from tensorprobe import _core
from tensorprobe.mindspore._graph_taps import readable
from tensorprobe.mindspore._host import place_in_job


class _Files:
    """A graph's threads call `write` and `advance`."""

    def __init__(self) -> None:
        self._sites: dict[tuple[str, str, int], int] = {}
        self._step = 0
        self._counts: Counter[Path] = Counter()
        self._has_failed = False

    def site(self, folder: str, name: str) -> int:
        key = str(folder), str(name).replace("/", "_"), place_in_job()[0]
        return self._sites.setdefault(key, len(self._sites))

    def write(self, site: Any, values: Any) -> Any:
        root, name, rank = list(self._sites)[int(site[0])]
        stem = Path(root, f"step{self._step}", f"rank{rank}", f"{name}_{values.dtype}")
        path = stem.with_name(f"{stem.name}_{self._counts[stem]}.npy")
        self._counts[stem] += 1
        try:
            path.parent.mkdir(0o750, parents=True, exist_ok=True)
            whole = np.array(values, order="C")
            strides = [stride // whole.itemsize for stride in whole.strides]
            _core.write_npy(path, (whole.ctypes.data, whole.dtype.name, whole.shape, strides))
        except (OSError, ValueError) as error:
            if not self._has_failed:
                _core.warn(f"cannot save {path}: {error}")
            self._has_failed = True
        return site

    def advance(self, site: Any) -> Any:
        self._step += 1
        self._counts.clear()
        return site


_files = _Files()


def _write(site: Any, values: Any) -> Any:
    return _files.write(site, values)


def _advance(site: Any) -> Any:
    return _files.advance(site)


def _with_effect(function: Callable[..., Any]) -> Any:
    """So the compiler keeps its calls, and keeps them in order."""
    operator = ops.Custom(function, (1,), mindspore.int64, "pyfunc")
    return operator.add_prim_attr("side_effect_io", True)


_write_op, _advance_op = _with_effect(_write), _with_effect(_advance)


@ops.constexpr  # type: ignore[untyped-decorator]
def _site(folder: str, name: str) -> Any:
    return Tensor([_files.site(folder, name)], mindspore.int64)


@ops.constexpr  # type: ignore[untyped-decorator]
def _joined(name: str, key: object) -> str:
    return f"{name}.{key}"


@ops.constexpr  # type: ignore[untyped-decorator]
def _gradient_saver(folder: str, name: str) -> Any:
    gradient_name = f"{name}_grad"

    def save_gradient(gradient: Any) -> Any:
        return ops.depend(gradient, _write_op(_site(folder, gradient_name), readable(gradient)))

    return ops.InsertGradientOf(save_gradient)


def save(save_dir: str, name: str, data: Any) -> None:
    """Write the tensors in `data` as `<save_dir>/step<N>/rank<R>/<name>_<dtype>_<count>.npy`."""
    if isinstance(data, Tensor):
        _write_op(_site(save_dir, name), readable(data))
    elif isinstance(data, dict):
        for key, item in data.items():
            save(save_dir, _joined(name, key), item)
    elif isinstance(data, (tuple, list)):
        for index, item in enumerate(data):
            save(save_dir, _joined(name, index), item)


def save_grad(save_dir: str, name: str, data: Any) -> Any:
    """Go on with the tensor that it returns. Its gradient is saved as `<name>_grad`."""
    return _gradient_saver(save_dir, name)(data)


def step() -> None:
    """Have `save` and `save_grad` go on to the next step's folder."""
    _advance_op(_site("", ""))
