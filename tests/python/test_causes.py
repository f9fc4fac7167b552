"""Which differences are causes, which follow from them, and which do not matter."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

from recordings import compare, record
from small_job import (
    Scale,
    against_clean,
    in_bfloat16,
    recorded,
    tanh_gelu,
    transpose_weight,
    with_activation,
)


def together(*changes):
    return lambda job: [change(job) for change in changes]


def places(answer):
    return [(finding["kind"], finding["module"]) for finding in answer.summary["findings"]]


def test_consequences_are_folded_under_their_cause(tmp_path):
    answer = against_clean(tmp_path, with_activation(F.relu))
    assert places(answer) == [("different_calls", "1.2")]
    consequences = answer.cause["consequences"]
    warned = {(row["Step"], row["Module"]) for row in answer.rows if row["Result"] == "warning"}
    assert consequences["records"] > 20 and {("0", "2"), ("2", "0")} <= warned
    assert "2" in consequences["modules"] and "up to step 2" in answer.out


def test_independent_causes_are_reported_apart(tmp_path):
    def small_epsilon(job):
        job.norm.eps = 2e-5

    def other_rate(job):
        job.optimizer.param_groups[0]["lr"] = 0.06

    faults = (small_epsilon, transpose_weight, other_rate)
    answer = against_clean(tmp_path, together(*faults))
    assert sorted(places(answer)) == [("argument", "1.0"), ("optimizer", "0"), ("weights", "1.1")]
    assert "Other causes" in answer.out
    assert answer.summary["findings"][places(answer).index(("optimizer", "0"))]["repeats"]["places"]


def test_a_large_fault_is_found_downstream_of_a_small_one(tmp_path, monkeypatch):
    golden = recorded(tmp_path / "golden", with_activation(Scale.apply))
    monkeypatch.setattr(Scale, "factors", (1.5, 1))
    change = together(with_activation(Scale.apply), lambda job: setattr(job.norm, "eps", 1e-3))
    answer = compare(recorded(tmp_path / "target", change), golden, tmp_path / "out")
    assert places(answer) == [("argument", "1.0"), ("operator", "1.2")]


def test_wholly_different_weights_are_one_cause(tmp_path):
    def start_afresh(job):
        for parameter in job.model.parameters():
            nn.init.normal_(parameter)

    answer = against_clean(tmp_path, start_afresh)
    assert places(answer) == [("weights", "0")] and answer.cause["repeats"]["places"] == 3


@pytest.mark.parametrize(
    ("change", "module", "text"),
    [
        (with_activation(tanh_gelu), "1.2", "approximate is 'tanh'"),
        (lambda job: setattr(job.norm, "eps", 1e-6), "1.0", "eps is 1e-06"),
    ],
)
def test_a_setting_whose_effect_is_beneath_the_noise(change, module, text, tmp_path):
    answer = against_clean(tmp_path, together(in_bfloat16, change))
    assert places(answer) == [("argument", module)]
    assert text in answer.cause["message"] and "too small to tell" in answer.cause["message"]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_coarser_dtype_in_one_place(dtype, tmp_path):
    answer = against_clean(tmp_path, with_activation(lambda x: F.gelu(x.to(dtype)).float()))
    assert places(answer) == [("dtype", "1.2")]
    assert f"computes in {str(dtype).removeprefix('torch.')}" in answer.cause["message"]


def test_a_difference_that_nothing_uses_is_only_mentioned(tmp_path):
    def logging(factor):
        def activation(x):
            (x.detach() * factor).norm().item()
            return F.gelu(x)

        return with_activation(activation)

    paths = [recorded(tmp_path / str(factor), logging(factor)) for factor in (1234.5, 0.54321)]
    answer = compare(*paths, tmp_path / "out")
    assert (answer.status, "nothing depends on it" in answer.out) == (0, True)


def test_a_difference_that_returns_as_a_number_is_a_cause(tmp_path):
    def scaling(factor):
        return with_activation(lambda x: F.gelu(x) * (x.detach() * factor).norm().item())

    paths = [recorded(tmp_path / str(factor), scaling(factor)) for factor in (0.12345, 0.54321)]
    answer = compare(*paths, tmp_path / "out")
    assert answer.cause["name"] == "Tensor.__mul__.0.forward" and len(places(answer)) == 1


@pytest.mark.parametrize(("then", "status"), [(torch.tanh, 0), (torch.reciprocal, 1)])
def test_an_overflow_matters_only_if_it_lasts(then, status, tmp_path):
    class Cube(nn.Module):
        def forward(self, x):
            return then(x.pow(3))

    model, x = Cube(), 100 + torch.rand(8, 8)
    for dtype in (torch.float16, torch.float32):
        record(tmp_path / str(dtype), model, lambda _, dtype=dtype: model(x.to(dtype)))
    answer = compare(tmp_path / "torch.float16", tmp_path / "torch.float32", tmp_path / "out")
    assert answer.status == status
    assert status == 0 or (answer.cause["kind"], answer.cause["name"]) == (
        "nan_or_inf",
        "Tensor.pow.0.forward",
    )


@pytest.mark.parametrize("options", [{}, {"amsgrad": True}, {"fused": True}, {"maximize": True}])
@pytest.mark.parametrize("optimizer", [torch.optim.Adam, torch.optim.AdamW])
def test_adams_update_is_held_against_its_state(optimizer, options, tmp_path):
    def with_adam(job):
        job.optimizer = optimizer(job.model.parameters(), weight_decay=0.1, **options)

    def nudge(job):
        def after_step(*_):
            job.linear.bias.data[3] += 1e-4 * (len(steps) == 2)

        steps = []
        job.before_step = steps.append
        job.optimizer.register_step_post_hook(after_step)

    golden = recorded(tmp_path / "golden", with_adam, task="tensor")
    files = golden / "step2/rank0/dump_tensor_data"
    before, after, implied = (
        torch.load(files / f"Optimizer.1.1.weight.0.forward.{slot}.pt")
        for slot in ("input.0", "output.0", "output.1")
    )
    torch.testing.assert_close(implied, after - before, atol=2e-7, rtol=0)
    rounded = recorded(tmp_path / "rounded", together(with_adam, in_bfloat16))
    assert compare(rounded, golden, tmp_path / "out").verdict == "within_noise"
    target = recorded(tmp_path / "target", together(with_adam, in_bfloat16, nudge))
    answer = compare(target, golden, tmp_path / "out")
    assert (places(answer), answer.cause["step"]) == ([("optimizer", "1.1")], 1)
    assert "away from what its optimizer's state calls for" in answer.cause["message"]


class Computes(nn.Module):
    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second, self.function = nn.Linear(32, 32), nn.Linear(32, 32), function

    def forward(self, x):
        return self.function(self, x)


def compare_functions(target, golden, folder, autocast=False):
    x = torch.randn(8, 32)
    for name, function in {"target": target, "golden": golden}.items():
        model = Computes(function)

        def run_step(_, model=model, name=name):
            with torch.autocast("cpu", enabled=autocast and name == "target"):
                loss = model(x).float().square().mean()
            loss.backward()

        record(folder / name, model, run_step)
    return compare(folder / "target", folder / "golden", folder / "out")


REWRITES = {
    "swapped": (lambda m, x: x + m.first(x), lambda m, x: m.first(x) + x),
    "silu": (
        lambda m, x: F.silu(m.first(x)) * m.second(x),
        lambda m, x: (y := m.first(x)) * y.sigmoid() * m.second(x),
    ),
    "scale": (
        lambda m, x: (m.first(x) * 0.2) @ m.second(x).mT,
        lambda m, x: (m.first(x) @ m.second(x).mT) * 0.2,
    ),
    "scaled_scores": (
        lambda m, x: (((y := m.first(x)) @ y.mT) * 0.2).softmax(-1) @ y,
        lambda m, x: (((y := m.first(x)) * 0.2) @ y.mT).softmax(-1) @ y,
    ),
    "chunks": (
        lambda m, x: torch.cat([m.first(part) for part in x.chunk(2)]),
        lambda m, x: m.first(x),
    ),
}


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", REWRITES)
def test_the_same_result_by_other_code(name, autocast, tmp_path):
    answer = compare_functions(*REWRITES[name], tmp_path, autocast)
    assert (answer.status, answer.verdict) == (0, "within_noise"), answer.out


@pytest.mark.parametrize(
    ("target", "golden", "kind"),
    [
        (lambda m, x: (y := m.first(x)) * (y < 0), lambda m, x: (y := m.first(x)) * (y > 0), None),
        (
            lambda m, x: x.gather(1, m.first(x).argsort(descending=True)) * m.second(x),
            lambda m, x: x.gather(1, m.first(x).argsort()) * m.second(x),
            "argument",
        ),
        (
            lambda m, x: (y := m.first(x)) + m.second(y.detach()),
            lambda m, x: (y := m.first(x)) + m.second(y),
            "missing_gradient",
        ),
    ],
)
def test_a_wrong_choice_or_a_cut_gradient_is_no_noise(target, golden, kind, tmp_path):
    answer = compare_functions(target, golden, tmp_path, autocast=True)
    assert kind is None or answer.cause["kind"] == kind, answer.out
    assert len(places(answer)) == 1, answer.out


class Holder(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.network = model

    def forward(self, x):
        return self.network(x)


def hold(job):
    job.model = Holder(job.model)


def checkpoint_block(job):
    job.model[1] = checkpoint_wrapper(job.model[1])


def compile_block(job):
    job.model[1] = torch.compile(job.model[1], backend="aot_eager")


def compile_all(job):
    job.model = torch.compile(job.model, backend="aot_eager")


@pytest.mark.parametrize("is_target", [True, False])
@pytest.mark.parametrize(
    ("wrap", "module"),
    [(hold, "1.2"), (checkpoint_block, "1.2"), (compile_block, "1"), (compile_all, "")],
)
def test_a_wrapper_in_one_run(wrap, module, is_target, tmp_path):
    def answer(name, *changes):
        target = recorded(tmp_path / name, together(in_bfloat16, *changes, *[wrap] * is_target))
        return compare(target, golden, tmp_path / "out")

    golden = recorded(tmp_path / "golden", together(*[wrap] * (not is_target)))
    clean = answer("clean")
    assert (clean.status, clean.verdict) == (0, "within_noise"), clean.out + clean.err
    cause = answer("faulty", with_activation(torch.tanh)).cause
    path = cause["module"].replace("network.", "").replace("_checkpoint_wrapped_module.", "")
    assert (path.startswith(module), cause["phase"], cause["step"]) == (True, "forward", 0)


def test_clipping_accumulated_gradients_that_are_all_noise_is_sound(tmp_path):
    def trained(name, is_cast):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.Conv2d(8, 2, 3))
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.03)

        def run_step(_):
            for images in torch.randn(2, 4, 3, 12, 12):
                with torch.autocast("cpu", enabled=is_cast):
                    loss = model(images).float().square().mean()
                loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

        return record(tmp_path / name, model, run_step, steps=2)

    answer = compare(trained("target", True), trained("golden", False), tmp_path / "out")
    assert answer.verdict == "within_noise", answer.out
