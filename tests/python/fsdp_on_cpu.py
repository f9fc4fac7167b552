"""Importing this lets FSDP2 run on the CPU in PyTorch 2.6, as it does in later versions."""

import math

import torch


def _sum_and_divide(*groups_and_dtype):
    """Gloo has no average there."""
    return 1.0, math.prod(group.size() for group in groups_and_dtype[:2] if group is not None)


def _split_unversioned(*args, out, split=torch.split_with_sizes_copy, **kwargs):
    """Gathering a parameter again must not look to autograd like a change."""
    split(*args, out=[tensor.data for tensor in out], **kwargs)


if not hasattr(torch.cpu.Stream, "record_event"):
    from torch.distributed.fsdp._fully_shard import _fsdp_collectives

    torch.cpu.Stream.record_event = lambda _stream: torch.cpu.Event()
    torch.cpu.Stream.wait_event = lambda _stream, _event: None
    _fsdp_collectives._get_gradient_divide_factors = _sum_and_divide
    torch.split_with_sizes_copy = _split_unversioned
