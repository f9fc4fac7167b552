import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from free_benchmarks import flagged, names
from jobs import Job

MODES = ["improve_precision", "add_noise", "bit_noise", "change_value", "no_change", "to_cpu"]


def hilbert(size):
    return 1 / (torch.arange(size)[:, None] + torch.arange(size) + 1.0)


@torch.library.custom_op("free::unsteady", mutates_args=())
def unsteady(x: torch.Tensor) -> torch.Tensor:
    unsteady.calls = getattr(unsteady, "calls", 0) + 1
    return x + 1e-6 * unsteady.calls


@torch.library.custom_op("free::running_sum", mutates_args=())
def running_sum(x: torch.Tensor) -> torch.Tensor:
    total = x.new_zeros(())
    for value in x:
        total += value
    return total


@pytest.mark.parametrize("mode", ["add_noise", "bit_noise"])
def test_an_ill_conditioned_call_is_flagged(mode, tmp_path, capfd):
    good, bad, right = torch.eye(6) + hilbert(6), hilbert(6), torch.randn(6)
    rows = flagged(
        tmp_path, lambda _: [torch.linalg.solve(a, right) for a in (good, bad)], pert_mode=mode
    )
    (row,) = rows
    assert row["api_name"] == "Torch.solve.1.forward" and "test_free_benchmark.py:" in row["source"]
    assert list(row.values())[:4] == ["0", mode, "forward", "0"]
    assert (row["dtype"], row["shape"], row["output_index"]) == ("torch.float32", "[6]", "0")
    assert float(row["max_rel"]) > float(row["limit"])
    assert "1 of 2 results moved too far" in capfd.readouterr().err


def test_an_ill_conditioned_gradient_is_flagged(tmp_path):
    near_one, middling = (torch.full((9,), value, requires_grad=True) for value in (1 - 1e-6, 0.5))

    def run_step(_):
        (torch.asin(near_one) + torch.asin(middling)).sum().backward()

    rows = flagged(tmp_path, run_step, pert_mode="bit_noise", fuzz_stage="backward", list=["asin"])
    assert [(row["api_name"], row["stage"]) for row in rows] == [
        ("Torch.asin.0.backward", "backward")
    ]


@pytest.mark.parametrize("mode", ["improve_precision", "to_cpu", "change_value"])
def test_a_sum_in_low_precision_is_flagged(mode, tmp_path):
    x = torch.tensor([*[1.0] * 200, 512], dtype=torch.bfloat16)
    rows = flagged(
        tmp_path,
        lambda _: (x.sum(), running_sum(x if mode == "change_value" else x.flip(0))),
        pert_mode=mode,
        list=["sum"],
    )
    assert names(rows) == ["free.running_sum.0.forward"]


def test_a_kernel_that_is_not_deterministic_is_flagged(tmp_path):
    x = torch.randn(10)
    rows = flagged(
        tmp_path,
        lambda _: (F.dropout(x).exp(), unsteady(x)),
        pert_mode="no_change",
        list=["dropout", "exp", "unsteady"],
    )
    assert names(rows) == ["free.unsteady.0.forward"]


def test_fix_cures_a_float16_overflow(tmp_path):
    x = torch.full((4, 1024), 4000.0, dtype=torch.float16, requires_grad=True)
    upstream, results = torch.randn(4, 1024).half() * 1000, []
    assert not F.normalize(x).any()  # The norm is Inf.

    def run_step(_):
        results.append(F.normalize(x))
        results[0].backward(upstream)

    assert names(flagged(tmp_path, run_step, handler_type="fix")) == [
        "Functional.normalize.0.forward"
    ]
    exact = x.detach().double().requires_grad_()
    F.normalize(exact).backward(upstream.double())
    assert results[0].dtype == torch.float16 and (results[0] == 1 / 32).all()
    torch.testing.assert_close(x.grad, exact.grad.half())


def test_fix_keeps_views_writes_and_running_statistics(tmp_path):
    def work():
        torch.manual_seed(1)
        norm, x = nn.BatchNorm1d(4).bfloat16(), torch.randn(8, 4).bfloat16()
        x.view(-1)[3] = 7
        assert x.mul_(2) is x and x.t_().shape == (4, 8)
        y = F.relu(F.dropout(norm(x.T)), inplace=True)
        y.float().square().sum().backward()
        return x, y, norm.running_var, norm.weight.grad, y.max(1).values, torch.rand(2)

    results = []
    flagged(tmp_path, lambda _: results.extend(work()), handler_type="fix")
    torch.testing.assert_close(results, list(work()), rtol=0.03, atol=0.03)


@pytest.mark.parametrize("stage", ["forward", "backward"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["gpt2", "resnet"])
def test_checking_changes_nothing(name, mode, stage, tmp_path, capfd):
    def state(watch):
        job = Job(name, autocast=torch.bfloat16)
        watch(job)
        return job.model.state_dict(), torch.get_rng_state()

    plain = state(lambda job: job.run_step(0))
    checked = state(lambda job: flagged(tmp_path, job.run_step, pert_mode=mode, fuzz_stage=stage))
    torch.testing.assert_close(checked, plain, rtol=0, atol=0)
    said = capfd.readouterr().err
    assert "results moved too far" in said and "could not" not in said


def test_checkpointing_and_inference_mode_are_not_disturbed(tmp_path, capfd):
    x = torch.randn(5, 5, requires_grad=True)

    def work():
        torch.manual_seed(2)
        y = checkpoint(lambda x: F.dropout(x.sin() @ x), x, use_reentrant=False)
        with torch.inference_mode():
            z = y.clone().add_(1).exp()
        return z, torch.autograd.grad(y.sum(), x)

    for stage in ("forward", "backward"):
        results = []
        flagged(
            tmp_path / stage,
            lambda _, to=results: to.extend(work()),
            pert_mode="add_noise",
            fuzz_stage=stage,
        )
        torch.testing.assert_close(results, list(work()), rtol=0, atol=0)
    assert "could not" not in capfd.readouterr().err


def test_preheat_learns_what_is_usual(tmp_path):
    def run_step(step):
        torch.sin(torch.linspace(1, 4e4 if step < 9 else 4e7, 100))

    assert len(flagged(tmp_path / "plain", run_step, 10, pert_mode="bit_noise", list=["sin"])) == 10
    rows = flagged(
        tmp_path, run_step, 10, pert_mode="bit_noise", list=["sin"], if_preheat=True, preheat_step=5
    )
    assert [row["step"] for row in rows] == ["9"]


def test_a_mode_that_applies_to_nothing_says_so(tmp_path, capfd):
    assert flagged(tmp_path, lambda _: torch.randn(3).exp()) == []
    assert "nothing was checked" in capfd.readouterr().err


def test_fix_needs_a_better_result(tmp_path):
    with pytest.raises(ValueError, match='"fix" needs'):
        flagged(tmp_path, print, handler_type="fix", pert_mode="add_noise")


def test_an_operator_of_the_users_runs_once(tmp_path, capfd):
    runs = []

    @torch.library.custom_op("counted::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        runs.append(x)
        return x * 2

    flagged(tmp_path, lambda _: double(torch.ones(3).half()))
    assert len(runs) == 1 and 'name it in "list"' in capfd.readouterr().err


@pytest.mark.parametrize("options", [{"max_norm": 1.0}, {"sparse": True}])
def test_fix_keeps_odd_embeddings_working(options, tmp_path):
    layer = torch.nn.Embedding(5, 8, dtype=torch.bfloat16, **options)
    flagged(tmp_path, lambda _: layer(torch.tensor([1])).sum().backward(), handler_type="fix")
    assert layer.weight.grad.to_dense().sum() == 8
    assert "sparse" in options or layer.weight[1].norm() < 1.01
