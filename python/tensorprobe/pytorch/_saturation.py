"""The flag that an Ascend NPU raises when it clamps a result, where others would give an Inf."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from tensorprobe._capture.session import Session
from tensorprobe.pytorch import _internals


class SaturationFlag:
    """What bindings/capture/python_flag.h calls. After one failure it does nothing."""

    def __init__(self, session: Session, api: Any) -> None:
        self._session = session
        self._api = api
        self._works = True

    def is_up(self) -> bool:
        return self._run(lambda: self._api.get_npu_overflow_flag())

    def lower(self) -> None:
        self._run(lambda: self._api.clear_npu_overflow_flag())

    def hoist(self) -> None:
        self._run(_overflow)

    def _run(self, work: Callable[[], object]) -> bool:
        def unseen() -> bool:
            with _internals.own_operations():
                return bool(work())

        result = self._session.guarded(unseen) if self._works else None
        self._works = result is not None
        return bool(result)


def saturation_flag(session: Session) -> SaturationFlag | None:
    """None unless the program uses an NPU in saturation mode."""
    npu = getattr(sys.modules.get("torch_npu"), "npu", None)
    if npu is None or not npu.is_initialized() or npu.utils.is_support_inf_nan():
        return None
    return SaturationFlag(session, npu.utils)


def _overflow() -> None:
    """Nothing else sets the flag."""
    largest: Any = torch.full((8,), torch.finfo(torch.float16).max, dtype=torch.float16)
    largest.npu().mul(2)
