"""The sketch as docs/sketch.md promises it."""

import re

import numpy as np
import pytest
import torch

import oracle
import sketch_accuracy
import sketch_in_torch
from oracle import view_of
from tensorprobe import _core


def test_documented_buckets_and_signs(root):
    text = (root / "docs/sketch.md").read_text()
    rows = re.findall(r"^\| (\d+) \| (\d+) \| ([+-]1) \|$", text, re.MULTILINE)
    assert len(rows) >= 10
    one = torch.ones(1)
    for index, bucket, sign in (map(int, row) for row in rows):
        expected = [sign * (at == bucket) for at in range(32)]
        assert _core.summarize(view_of(one), shard=([index + 1], [index])).sketch == expected
        assert list(oracle.sketch([1], [index])) == expected


def test_documented_sketches(root):
    text = (root / "docs/sketch.md").read_text()
    vectors = re.findall(r"^n = (\d+):([-.\d\s]+)$", text, re.MULTILINE)
    assert len(vectors) == 2
    for count, numbers in vectors:
        values = torch.arange(int(count)) % 13 - 2.5
        expected = [float(number) for number in numbers.split()]
        for dtype in (torch.float64, torch.float32, torch.bfloat16, torch.float16):
            converted = values.to(dtype)
            assert _core.summarize(view_of(converted)).sketch == expected
            assert sketch_in_torch.sketch(converted).tolist() == expected


@pytest.mark.parametrize(
    "dtype",
    "float64 float32 float16 bfloat16 float8_e5m2 int64 int8 bool complex64".split(),
)
@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (33, 65, 31), (600, 700)])
def test_version_in_plain_operators_gives_the_same_values(dtype, shape):
    dtype = getattr(torch, dtype)
    tensor = (torch.randn(shape, dtype=dtype if dtype.is_complex else None) * 20).to(dtype)
    if len(shape) == 3 and dtype.is_floating_point and dtype.itemsize > 1:
        tensor[1, :3, 0] = torch.tensor(
            [torch.nan, -torch.inf, torch.finfo(dtype).min], dtype=dtype
        )
    tensor = tensor.permute(*reversed(range(len(shape)))) if shape else tensor
    summary = _core.summarize(view_of(tensor))
    distance = np.linalg.norm(sketch_in_torch.sketch(tensor).numpy() - summary.sketch)
    assert (
        distance <= (1e-6 if dtype.itemsize < 8 or dtype.is_complex else 1e-14) * summary.kept_norm
    )


@pytest.mark.parametrize("fault", sketch_accuracy.FAULTS)
def test_distance_is_within_a_factor_of_two(fault):
    for side, trials in {32: 500, 64: 300, 256: 200, 1024: 10, 4096: 2}.items():
        assert sketch_accuracy.share_within_2(sketch_accuracy.ratios(fault, side, trials)) >= 0.99


def test_no_width_puts_a_column_into_few_buckets():
    for width in range(1, 4200):
        buckets, _ = oracle.bucket_and_sign(np.arange(64) * width + width // 2)
        assert len(set(buckets)) >= 16, width
