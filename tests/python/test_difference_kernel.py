import math

import numpy as np
import pytest
import torch

import oracle
from oracle import view_of
from tensorprobe import _core

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
REAL = [dtype for dtype in oracle.DTYPES if dtype not in oracle.COMPLEX]


def check(target, golden):
    found = _core.difference(target.view, golden.view)
    t, g = target.values, golden.values
    codes = oracle.left_out_codes(t, target.dtype), oracle.left_out_codes(g, golden.dtype)
    assert found.count == t.size
    assert found.unequal == ((t != g) & ~(np.isnan(t) & np.isnan(g))).sum()
    assert found.left_out_mismatches == (codes[0] != codes[1]).sum()
    mismatches = (np.isnan(t) != np.isnan(g)) | (np.isinf(t) != np.isinf(g))
    assert found.nonfinite_mismatches == mismatches.sum()

    kept = (codes[0] == 0) & (codes[1] == 0)
    for value, part in [
        (found.kept_distance, t - g),
        (found.kept_target_norm, t),
        (found.kept_golden_norm, g),
    ]:
        assert value == pytest.approx(oracle.norm(part[kept]), rel=1e-12, abs=0)

    finite = np.isfinite(t) & np.isfinite(g)
    t, g = np.where(finite, t, 0), np.where(finite, g, 0)
    assert found.distance == pytest.approx(oracle.norm(t - g), rel=1e-12, abs=0)
    assert found.max_absolute_error == np.abs(t - g).max(initial=0)
    zeros = [oracle.norm(side) <= np.finfo(float).eps for side in (t, g)]
    if any(zeros):
        assert found.cosine == 1 if all(zeros) else math.isnan(found.cosine)
    else:
        a, b = t / np.abs(t).max(), g / np.abs(g).max()
        assert found.cosine == pytest.approx(a @ b / oracle.norm(a) / oracle.norm(b), abs=1e-12)

    wide = {"float64", "complex128", *oracle.INTEGERS}
    kind = np.float64 if wide & {target.dtype, golden.dtype} else np.float32
    t, g = t.astype(kind), g.astype(kind)
    shift = np.where(g == 0, np.finfo(kind).eps, 0).astype(kind)
    relative = np.abs((t + shift - (g + shift)) / (g + shift))
    assert found.max_relative_error == relative.max(initial=0)
    assert found.within_one_thousandth == (relative < kind(0.001)).sum()
    assert found.within_five_thousandths == (relative < kind(0.005)).sum()


def test_random_pairs_of_dtypes_agree_with_float64_oracle(instruction_set):
    rng = np.random.default_rng(list(instruction_set.encode()))
    for trial in range(250):
        shape = oracle.random_shape(rng)
        dtypes = rng.choice(list(oracle.COMPLEX) if trial % 10 == 0 else REAL, 2)
        check(*(oracle.random_sample(rng, str(dtype), shape) for dtype in dtypes))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_close_pairs_agree_with_float64_oracle(dtype, instruction_set):
    golden = torch.randn(300, 1001).relu()
    golden[::7, ::5] = -math.inf
    target = (golden * (1 + 0.002 * torch.randn_like(golden))).to(dtype)
    samples = [
        oracle.Sample(
            str(tensor.dtype).removeprefix("torch."),
            tensor.view(torch.uint8).numpy().view(f"V{tensor.element_size()}").T,
        )
        for tensor in (target, golden)
    ]
    check(*samples)


def test_large_integers_that_float64_cannot_tell_apart_are_unequal():
    a, b = torch.tensor([2**60, 5]), torch.tensor([2**60 + 1, 5])
    assert _core.difference(view_of(a), view_of(b)).unequal == 1


def test_other_shapes_are_refused():
    with pytest.raises(ValueError, match=r"float32 \[2\] with float32 \[3\]"):
        _core.difference(view_of(torch.ones(2)), view_of(torch.ones(3)))
