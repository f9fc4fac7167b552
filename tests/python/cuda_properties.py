"""What must hold of the CUDA kernel, wherever it runs: in the emulation, or on a GPU.

`summarize(sample, shard=None)` gives the kernel's summary of an oracle.Sample.
"""

import itertools
import math

import numpy as np

import oracle
from oracle import Sample
from tensorprobe import _core
from test_summary_kernel import check_sketches, check_statistics, figures, unit_of

DTYPES = [dtype for dtype in oracle.DTYPES if dtype not in oracle.COMPLEX]
# Rows that are whole octets take the vector loads, and only whole bands the quickest path.
EVEN_SHAPES = [(1024,), (9, 8), (5, 3, 64), (20, 1032), (2, 4, 24, 128), (41_000,)]


def bits(summary):
    return figures(summary), summary.xor_sum


def aligned(sample):
    size = sample.items.nbytes
    raw = np.empty(size + 16, np.uint8)
    items = raw[-raw.ctypes.data % 16 :][:size].view(sample.items.dtype)
    items = items.reshape(sample.items.shape)
    items[...] = sample.items
    return Sample(sample.dtype, items)


def random_sample(rng, dtype):
    shape = oracle.random_shape(rng)
    if rng.random() < 0.6 and 0 not in shape:
        return oracle.random_sample(rng, dtype, shape)
    shape = EVEN_SHAPES[rng.integers(len(EVEN_SHAPES))]
    items = aligned(Sample(dtype, oracle.random_items(rng, dtype, math.prod(shape)))).items
    outer = rng.permutation(len(shape) - 1)
    return Sample(dtype, items.reshape(shape).transpose(*outer, -1))


def xor_of(sample):
    raw = sample.items.tobytes()
    return int(np.bitwise_xor.reduce(np.frombuffer(raw + bytes(-len(raw) % 8), np.uint64)))


def check(sample, summary):
    assert (summary.count, summary.xor_sum) == (sample.items.size, xor_of(sample))
    check_statistics(sample, summary)
    check_sketches(sample, summary)


def check_random_tensors(summarize, dtype, rounds):
    rng = np.random.default_rng([DTYPES.index(dtype), 1])
    for _ in range(rounds):
        sample = random_sample(rng, dtype)
        summary = summarize(sample)
        check(sample, summary)
        assert bits(summarize(aligned(sample))) == bits(summary), "the strides made a difference"


def check_shards(summarize, dtype, rounds):
    rng = np.random.default_rng([DTYPES.index(dtype), 2])
    for _ in range(rounds):
        whole = random_sample(rng, dtype)
        shape, unit = whole.items.shape, rng.choice([1, 8])
        cuts = [sorted({0, rng.integers(n) // unit * unit, n}) for n in shape]
        total = np.zeros(32)
        for box in itertools.product(*map(itertools.pairwise, cuts)):
            shard = Sample(dtype, whole.items[(*(slice(*ends) for ends in box), ...)])
            shard = aligned(shard) if rng.random() < 0.5 else shard
            place = shape, [begin for begin, _ in box]
            found, on_cpu = summarize(shard, place), _core.summarize(shard.view, shard=place)
            check_statistics(shard, found)
            assert (found.positions, found.xor_sum) == (on_cpu.positions, xor_of(shard))
            total += found.sketch
        expected = _core.summarize(whole.view)
        assert oracle.norm(total - expected.sketch) <= 16 * unit_of(dtype) * expected.kept_norm


def check_every_pattern(summarize, dtype):
    size = 2 if "16" in dtype else 1
    items = np.arange(256**size, dtype=f"u{size}").view(f"V{size}")
    is_finite = np.isfinite(Sample(dtype, items).values)
    for some in (items, items[is_finite]):
        check(Sample(dtype, some), summarize(aligned(Sample(dtype, some))))


def check_one_unusual_value(summarize, dtype):
    """Among plain ones in whole bands, where the quick path must notice it."""
    rng, info = np.random.default_rng(3), np.finfo(dtype)
    unusual = [np.nan, np.inf, -np.inf, info.min, info.max, 2.0**99, -(2.0**99), 2.0**70, -64512]
    for scale, value in [(1, value) for value in unusual] + [(0, info.smallest_subnormal)]:
        values = (rng.standard_normal(2048) * scale).astype(dtype)
        values[rng.integers(2048)] = value
        sample = aligned(Sample(dtype, values.view(f"V{values.itemsize}")))
        check(sample, summarize(sample))
