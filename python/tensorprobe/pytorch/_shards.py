"""Where a DTensor's local part lies in the whole, and the plain tensors that come out of one."""

from __future__ import annotations

import functools
import sys
from typing import Any

from tensorprobe._capture.session import Session
from tensorprobe._capture.values import ShardAxes, Stretch
from tensorprobe._patches import Patches
from tensorprobe.pytorch import _internals

# How one dimension of a mesh divides an axis: its size, this rank's place in it, and the number of
# pieces that are each divided by themselves. That is more than 1 for FSDP2 over tensor parallelism.
_Division = tuple[int, int, int]


def shard_of(tensor: Any) -> ShardAxes | None:
    """None if it is not split, or if its indices follow no pattern that a placement can hold."""
    mesh = tensor.device_mesh
    place = mesh.get_coordinate()
    shape = tuple(tensor.shape)
    if place is None or not all(type(extent) is int for extent in shape):
        return None
    divisions: list[list[_Division]] = [[] for _ in shape]
    for placement, count, index in zip(tensor.placements, mesh.shape, place, strict=True):
        if count == 1 or placement.is_replicate() or placement.is_partial():
            continue
        if (split := _internals.split_of(placement)) is None:
            return None
        divisions[split[0]].append((count, index, split[1]))
    if not any(divisions):
        return None
    axes = tuple(map(stretches_of, shape, map(tuple, divisions)))
    return axes if all(axes) else None


@functools.lru_cache(maxsize=4096)
def stretches_of(extent: int, divisions: tuple[_Division, ...]) -> tuple[Stretch, ...]:
    """Empty unless a rank's indices are one run, or the same run of each of several equal parts."""
    runs = [range(extent)]
    for count, index, pieces in divisions:
        everything = range(sum(map(len, runs)))
        chosen = (_chunk(_chunk(everything, pieces, at), count, index) for at in range(pieces))
        runs = _joined([run for positions in chosen for run in _taken(runs, positions)])
    if len(runs) <= 1:
        return ((len(runs[0]), extent, runs[0].start) if runs else (0, extent, extent),)
    length, period = len(runs[0]), runs[1].start - runs[0].start
    first, offset = divmod(runs[0].start, period)
    starts = range(runs[0].start, runs[-1].stop, period)
    is_regular = runs == [range(start, start + length) for start in starts]
    if not is_regular or extent % period or offset + length > period:
        return ()
    return (len(runs), extent // period, first), (length, period, offset)


def _chunk(indices: range, count: int, index: int) -> range:
    """As `torch.chunk` divides: the last ones may be short, or empty."""
    length = -(-len(indices) // count)
    return indices[index * length : (index + 1) * length]


def _taken(runs: list[range], positions: range) -> list[range]:
    taken, passed = [], 0
    for run in runs:
        taken.append(run[max(0, positions.start - passed) : max(0, positions.stop - passed)])
        passed += len(run)
    return taken


def _joined(runs: list[range]) -> list[range]:
    joined: list[range] = []
    for run in filter(None, runs):
        follows = joined and joined[-1].stop == run.start
        joined.append(range(joined.pop().start, run.stop) if follows else run)
    return joined


def follow_local_tensors(session: Session, patches: Patches) -> None:
    """No mode sees `to_local`. What it returns has the memory of the DTensor's local part."""
    api = sys.modules.get("torch.distributed.tensor")
    if api is None:
        return
    recorder, to_local = session.recorder, api.DTensor.to_local

    def note(tensor: Any, local: object) -> None:
        recorder.note_shard(local, shard_of(tensor))

    @functools.wraps(to_local)
    @_internals.not_compiled
    def note_and_convert(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if _internals.is_tracing() or not recorder.is_watching:
            return to_local(tensor, *args, **kwargs)
        # First for the records of the conversion itself, then since the result outlives the part.
        session.guarded(note, tensor, _internals.local_part(tensor))
        local = to_local(tensor, *args, **kwargs)
        session.guarded(note, tensor, local)
        return local

    patches.set(api.DTensor, "to_local", note_and_convert)
