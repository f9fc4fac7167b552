import re
from functools import partial

import mindspore as ms
import numpy as np
import pytest
from mindspore import amp, mint, nn, ops

import free_benchmarks
from free_benchmarks import names
from ms_recordings import record
from ms_small_jobs import Job
from tensorprobe.mindspore._free_benchmark import benchmark

CHECKS = [
    *(
        (mode, "forward")
        for mode in ("improve_precision", "add_noise", "change_value", "no_change")
    ),
    *((mode, "backward") for mode in ("to_cpu", "bit_noise", "change_value")),
]


flagged = partial(free_benchmarks.flagged, record=record)


def tensor(values, dtype=ms.float32):
    return ms.Tensor(np.asarray(values, np.float32)).astype(dtype)


@pytest.mark.parametrize("mode", ["add_noise", "bit_noise"])
def test_an_ill_conditioned_call_is_flagged(mode, tmp_path, capfd):
    hilbert = 1 / (np.arange(6)[:, None] + np.arange(6) + 1.0)
    good, bad = tensor(hilbert + np.eye(6)), tensor(hilbert)
    (row,) = flagged(tmp_path, lambda _: [ops.inverse(one) for one in (good, bad)], pert_mode=mode)
    assert row["api_name"] == "Functional.inverse.1.forward"
    assert "test_ms_free_benchmark.py:" in row["source"]
    assert (row["pert_type"], row["dtype"], row["shape"]) == (mode, "Float32", "[6, 6]")
    assert "1 of 2 results moved too far" in capfd.readouterr().err


def test_an_ill_conditioned_gradient_is_flagged(tmp_path):
    gradient = ms.grad(lambda a, b: ops.asin(a) + ops.asin(b), (0, 1))
    inputs = tensor([1 - 1e-6] * 9), tensor([0.5] * 9)
    options = {"pert_mode": "bit_noise", "fuzz_stage": "backward", "list": ["mindspore.ops.asin"]}
    rows = flagged(tmp_path, lambda _: gradient(*inputs), **options)
    assert [(row["api_name"], row["stage"]) for row in rows] == [
        ("Functional.asin.0.backward", "backward")
    ]


def test_the_list_takes_full_names(tmp_path, capfd):
    x = tensor([1, 2, 3], ms.bfloat16)
    listed = ["mindspore.ops.add", "mindspore.Tensor.sub", "mindspore.mint.nn.functional.relu"]

    def work(_):
        ops.add(x, x), x.sub(x), mint.nn.functional.relu(x.float()), x.add(x), ops.addn([x, x])

    flagged(tmp_path, work, pert_mode="bit_noise", list=listed)
    said = capfd.readouterr().err
    assert "0 of 3 results" in said and "matches no record" not in said


def test_a_sum_that_depends_on_its_order_is_flagged(tmp_path):
    x, y = tensor([1e8, -1e8, 1]), tensor([1, 2, 3])
    rows = flagged(tmp_path, lambda _: (y @ ops.ones(3), x @ ops.ones(3)), pert_mode="change_value")
    assert names(rows) == ["Tensor.__matmul__.1.forward"]


def test_fix_cures_a_float16_overflow(tmp_path):
    x, results = tensor([[300, 400]], ms.float16), []
    both = ms.value_and_grad(lambda x: ops.cosine_similarity(x, x[:, ::1] * 0 + 100))
    assert not np.allclose(both(x)[0].asnumpy(), 0.99, atol=0.01)
    rows = flagged(tmp_path, lambda _: results.extend(both(x)), handler_type="fix")
    assert names(rows) == ["Functional.cosine_similarity.0.forward"]
    value, gradient = (one.asnumpy() for one in results)
    assert value.dtype == gradient.dtype == np.float16
    np.testing.assert_allclose(value, [0.7 * 2**0.5], rtol=1e-3)
    np.testing.assert_allclose(gradient, np.array([[0.16, -0.12]]) / 500 / 2**0.5, rtol=2e-3)


def test_fix_reaches_into_to_float(tmp_path):
    class Cancels(nn.Cell):
        def construct(self, x):
            return ops.sub(x, 1000), ops.deepcopy(x)

    cell, x, results = Cancels().to_float(ms.float16), tensor([1000.125]), []
    assert cell(x)[0].item() == 0
    flagged(tmp_path, lambda _: results.extend(cell(x)), handler_type="fix", list=["sub"])
    assert [(one.item(), one.dtype) for one in results] == [(0.125, ms.float16), (1000, ms.float16)]
    assert ops.deepcopy(x).dtype == ms.float32


def test_fix_keeps_views_writes_and_running_statistics(tmp_path):
    def work():
        norm = nn.BatchNorm1d(4, dtype=ms.float16).set_train()
        x = tensor(np.arange(32).reshape(8, 4), ms.float16)
        x.view(-1)[3] = 7
        x[1] = 5
        x += 1
        return x, norm(x), norm.moving_mean, x.max(1, return_indices=True)[1]

    results = []
    flagged(tmp_path, lambda _: results.extend(work()), handler_type="fix")
    for found, expected in zip(results, work(), strict=True):
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found.asnumpy(), expected.asnumpy(), rtol=0.01, atol=0.01)


@pytest.fixture(scope="module")
def plain_state():
    job = Job(in_mixed_precision)
    job.step(0), job.step(1)
    return job.state()


def in_mixed_precision(model):
    model.project.to_float(ms.float16)
    return amp.auto_mixed_precision(model, "auto")


@pytest.mark.parametrize(("mode", "stage"), CHECKS)
def test_checking_changes_nothing(mode, stage, plain_state, tmp_path, capfd):
    job = Job(in_mixed_precision)
    rows = flagged(tmp_path, job.step, 2, job.model, pert_mode=mode, fuzz_stage=stage)
    assert job.state() == plain_state
    said = capfd.readouterr().err
    assert "results moved too far" in said and "a call raised" not in said
    assert rows == []


def test_a_kernel_that_refuses_values_gets_no_changed_ones(tmp_path, capfd):
    """After a few calls it shares its work among threads, where an error aborts the process."""
    certain, loss = tensor(np.ones((4, 5))), nn.BCELoss()
    flagged(tmp_path, lambda _: [loss(certain, certain) for _ in range(9)], pert_mode="add_noise")
    said = capfd.readouterr().err
    assert "9 calls could not be checked" in said and "a call raised" not in said


def test_a_second_run_that_raises_spares_the_gradient(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(benchmark, "_REFUSES_VALUES", re.compile("nothing"))
    x, definite, results = tensor([1, 0.5]), tensor([[9, 2, 0], [2, 1, 0], [0, 0, 1]]), []
    gradient = ms.grad(lambda x: x * x * ops.cholesky(definite).sum())
    flagged(tmp_path, lambda _: results.append(gradient(x)), pert_mode="change_value")
    assert results[0].tolist() == gradient(x).tolist()
    assert "random numbers may differ" in capfd.readouterr().err
