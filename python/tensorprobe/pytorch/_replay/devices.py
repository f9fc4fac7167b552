"""The device on which calls are replayed."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any

import torch

from tensorprobe._refusal import first_line
from tensorprobe.pytorch._host import numerical_settings
from tensorprobe.pytorch._replay.invocation import HOST
from tensorprobe.pytorch._replay.judgement import Products


def open_device(name: str | None, compiles: bool, local_rank: int = 0) -> tuple[torch.device, str]:
    """The device, and a note if it is not the one that was asked for. Raises ValueError."""
    if name != "cpu" and importlib.util.find_spec("torch_npu") is not None:
        importlib.import_module("torch_npu").npu.set_compile_mode(jit_compile=compiles)
    kinds = [kind for kind in ("npu", "cuda", "xpu") if hasattr(torch, kind)]
    kind = next((kind for kind in kinds if getattr(torch, kind).is_available()), None)
    if name is None or name.isdecimal():
        if kind is None:
            return HOST, "There is no accelerator, so the CPU stands in for it." if name else ""
        name = f"{kind}:{name or local_rank % getattr(torch, kind).device_count()}"
    try:
        device = torch.device(name)
        torch.ones(1, device=device).item()
        if device.index is not None and device.type != "cpu":
            getattr(torch, device.type).set_device(device)
    except Exception as error:
        raise ValueError(f"the device '{name}' cannot be used: {first_line(error)}") from None
    return device, ""


def products_on(kind: str, settings: dict[str, Any] | None = None) -> Products:
    """With the settings of a recording, or else of this process. `kind` is empty if unknown."""
    if kind != "cuda":
        return Products(False, kind != "cpu")
    settings = settings or numerical_settings()
    return Products(
        bool(settings.get("cuda_tf32_matmul")), bool(settings.get("cuda_tf32_convolution"))
    )
