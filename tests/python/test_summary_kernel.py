import itertools
import math

import numpy as np
import pytest
import torch

import oracle
from oracle import Sample, view_of
from tensorprobe import _core

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def figures(summary):
    numbers = [summary.max, summary.min, summary.mean, summary.norm, summary.kept_norm]
    counts = [summary.nan_count, summary.inf_count, summary.masked_count, summary.crc]
    return repr([*numbers, *counts, summary.sketch, summary.positions])


def unit_of(dtype):
    """Of the arithmetic within a tile."""
    is_wide = dtype in ("float64", "complex128") or (dtype in oracle.INTEGERS and "8" not in dtype)
    return 2.0**-53 if is_wide and dtype != "bool" else 2.0**-24


def check_statistics(sample, summary):
    values, unit = sample.values, unit_of(sample.dtype)
    is_complex = sample.dtype in oracle.COMPLEX
    parts = values.reshape(-1, 2 if is_complex else 1)
    is_nan = np.isnan(parts).any(1)
    assert summary.nan_count == is_nan.sum()
    assert summary.inf_count == (np.isinf(parts).any(1) & ~is_nan).sum()
    if is_nan.any() or not values.size:
        assert all(map(math.isnan, (summary.max, summary.min, summary.mean, summary.norm)))
        return
    plain = np.hypot(*parts.T) if is_complex else values
    if sample.dtype in oracle.INTEGERS:
        exact = np.frombuffer(sample.items.tobytes(), sample.dtype)
        assert (summary.max, summary.min) == (int(exact.max()), int(exact.min()))
        assert isinstance(summary.max, int)
    else:
        assert (summary.max, summary.min) == (plain.max(), plain.min())
    wide = plain.astype(np.longdouble)
    slack = 16 * unit * float(np.abs(wide[np.isfinite(wide)]).sum() / wide.size) + 5e-324
    assert summary.mean == pytest.approx(float(wide.mean()), rel=0, abs=slack, nan_ok=True)
    assert summary.norm == pytest.approx(oracle.norm(values), rel=max(16 * unit, 1e-13), abs=0)


def check_sketches(sample, summary):
    values = sample.values
    codes = oracle.left_out_codes(values, sample.dtype)
    kept = np.where(codes == 0, values, 0)
    assert summary.masked_count == ((codes != 0) & np.isfinite(values)).sum()
    assert summary.positions == list(oracle.sketch(codes))
    unit = max(unit_of(sample.dtype), 1e-14)
    assert summary.kept_norm == pytest.approx(oracle.norm(kept), rel=16 * unit, abs=0)
    assert oracle.norm(summary.sketch - oracle.sketch(kept)) <= 8 * unit * oracle.norm(kept)


@pytest.mark.parametrize("dtype", oracle.DTYPES)
def test_agrees_with_float64_oracle(dtype, instruction_set):
    rng = np.random.default_rng([oracle.DTYPES.index(dtype), *instruction_set.encode()])
    for _ in range(40):
        sample = oracle.random_sample(rng, dtype, oracle.random_shape(rng))
        summary = _core.summarize(sample.view, checksum=True)
        assert (summary.count, summary.crc) == (sample.items.size, sample.crc)
        check_statistics(sample, summary)
        check_sketches(sample, summary)
        packed = Sample(dtype, sample.items.copy(order="C"))
        assert figures(_core.summarize(packed.view, checksum=True)) == figures(summary)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_pattern(dtype, instruction_set):
    sample = Sample(dtype, np.arange(2**16, dtype=np.uint16).view("V2"))
    summary = _core.summarize(sample.view)
    check_statistics(sample, summary)
    check_sketches(sample, summary)


@pytest.mark.parametrize("dtype", [*oracle.FLOAT8, "float8_e5m3fnu", "hifloat8"])
def test_every_8_bit_pattern(dtype):
    sample = Sample(dtype, np.arange(256, dtype=np.uint8).view("V1"))
    read = [_core.summarize(Sample(dtype, sample.items[at : at + 1]).view).max for at in range(256)]
    np.testing.assert_array_equal(read, sample.values)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_large_tensor_gives_the_same_bits_for_any_layout_and_thread_count(dtype):
    tensor = (torch.randn(3, 70, 150, 151) * 100).to(dtype)
    layouts = [tensor, tensor.to(memory_format=torch.channels_last), tensor.mT.contiguous().mT]
    results = {
        figures(_core.summarize(view_of(layout), checksum=True, threads=threads))
        for layout in layouts
        for threads in (1, 2, 5)
    }
    assert len(results) == 1
    items = tensor.view(torch.uint8).numpy().view(f"V{dtype.itemsize}")
    sample = Sample(str(dtype).removeprefix("torch."), items)
    summary = _core.summarize(sample.view, checksum=True, threads=2)
    assert summary.crc == sample.crc
    check_statistics(sample, summary)
    check_sketches(sample, summary)


def test_sketch_has_the_same_bits_on_every_instruction_set():
    tensor = torch.randn(50_001)
    sketches = set()
    for name in _core.instruction_sets():
        _core.use_instruction_set(name)
        sketches.add(tuple(_core.summarize(view_of(tensor)).sketch))
    _core.use_instruction_set("")
    assert len(sketches) == 1


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64", "int32", "complex64"])
def test_shards_along_any_axes_add_up_to_the_whole(dtype, instruction_set):
    rng = np.random.default_rng(oracle.DTYPES.index(dtype))
    for _ in range(15):
        whole = oracle.random_sample(rng, dtype, oracle.random_shape(rng))
        shape = whole.items.shape
        cuts = [sorted([0, *rng.integers(n + 1, size=rng.integers(3)), n]) for n in shape]
        total, positions = np.zeros(32), np.zeros(32)
        for box in itertools.product(*map(itertools.pairwise, cuts)):
            shard = Sample(dtype, whole.items[(*(slice(*ends) for ends in box), ...)])
            summary = _core.summarize(shard.view, shard=(shape, [begin for begin, _ in box]))
            check_statistics(shard, summary)
            total += summary.sketch
            positions += summary.positions
        expected = _core.summarize(whole.view)
        assert list(positions) == expected.positions
        assert oracle.norm(total - expected.sketch) <= 16 * unit_of(dtype) * expected.kept_norm


def test_shard_far_into_a_huge_tensor():
    shard = torch.randn(3, 5000, dtype=torch.float64)
    indices = (2**30 + np.arange(3))[:, None] * 2**13 + 17 + np.arange(5000)
    summary = _core.summarize(view_of(shard), shard=([2**31, 2**13], [2**30, 17]))
    np.testing.assert_allclose(summary.sketch, oracle.sketch(shard.numpy(), indices), atol=1e-11)


def test_shard_outside_its_tensor_is_refused():
    with pytest.raises(
        ValueError, match=r"shard of shape \[4\] at \[3\] does not lie within \[6\]"
    ):
        _core.summarize(view_of(torch.ones(4)), shard=([6], [3]))


def test_crc_matches_msprobes_vectors():
    values = torch.arange(12) - 2.5
    tensors = (values, values.bfloat16(), values.view(3, 4).t(), values[:0])
    crcs = [f"{_core.summarize(view_of(tensor), checksum=True).crc:08x}" for tensor in tensors]
    assert crcs == ["ff1097d2", "fbf02a80", "041640e6", "00000000"]
