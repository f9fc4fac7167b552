"""Without the mode, sees the program reach for memory that no version counter guards."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from tensorprobe._core import Recorder
from tensorprobe._patches import Patches
from tensorprobe.pytorch import _internals

# Whether what each returns is likely to be kept.
_METHODS = {"data_ptr": False, "untyped_storage": False, "numpy": True, "__dlpack__": True}


class Aliases:
    def __init__(self, recorder: Recorder) -> None:
        def noting(function: Callable[..., Any], lends: bool) -> Callable[..., Any]:
            @_internals.not_compiled
            def note_and_call(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
                if not _internals.is_tracing():
                    recorder.note_alias(tensor, lends)
                return function(tensor, *args, **kwargs)

            return note_and_call

        data: Any = Tensor.data
        self._replacements: dict[str, object] = {
            "data": property(noting(data.__get__, True), noting(data.__set__, False))
        }
        for name, lends in _METHODS.items():
            method = noting(getattr(Tensor, name), lends)
            self._replacements[name] = _internals.like(Tensor, name, method)

    def install(self, patches: Patches) -> None:
        for name, replacement in self._replacements.items():
            patches.set(Tensor, name, replacement)
