"""PrecisionChecker, on backends that are sound and on backends that miscompile one operator."""

import copy
import csv
import json
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._inductor import config as inductor
from torch.utils.checkpoint import checkpoint

from gloo_ranks import launch_ranks
from miscompilers import aten, miscompiling, reordering
from tensorprobe.pytorch import PrecisionChecker

DTYPES = [torch.float32, torch.bfloat16]


class Gate(nn.Module):
    """It is the only one with a tanh, and uses that only if a keyword says so."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(16))

    def forward(self, x, *, bend):
        return {"plain": F.dropout(x, 0.3), "gated": x * self.weight.tanh() if bend else x + 1}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.gate, self.head = nn.Linear(16, 16), Gate(), nn.Linear(16, 16)

    def forward(self, x):
        x = self.stem(x)
        for bend in (False, True):
            x = sum(self.gate(x, bend=bend).values())
        return self.head(x)


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()


def train(model, shape=(8, 16)):
    dtype = next(model.parameters(), torch.empty(0)).dtype
    loss = model(torch.randn(shape).to(dtype).requires_grad_()).float().square().mean()
    loss.backward()
    return loss


def checked(model, backend, step=train, **options):
    checker = PrecisionChecker(backend, **options)
    checker.wrap_all_children(model, 0)
    return checker.compare(step, model)


def failing(result):
    return [(row.module, row.call, row.check_type, row.tensor) for row in result.failures]


def notes(result):
    return {row.module: row.note for row in result.rows if row.check_type == "note"}


def scaled(factor):
    return lambda tensor: tensor * factor


@pytest.mark.parametrize("dtype", DTYPES)
def test_sound_rounding_passes_in_execution_order(dtype):
    result = checked(Net().to(dtype), reordering(), single_pass=False)
    assert result.all_pass, failing(result)
    calls = [("stem", 0), ("gate", 0), ("gate", 1), ("head", 0)]
    assert [(diff.name, diff.call) for diff in result.diffs] == calls
    backward = [(row.module, row.call) for row in result.rows if row.check_type == "grad_input"]
    assert backward == calls[::-1]
    for diff in result.diffs:
        assert all(row.allclose for row in diff.fwd_input + diff.fwd_output)
        # Those of a module with several results are not judged, so rounding may show in them.
        may_show = diff.name == "gate" and dtype == torch.bfloat16
        assert all(row.allclose or may_show for row in diff.grad_output)
    assert [row.tensor for row in result.diffs[0].grad_param] == ["self.weight", "self.bias"]
    assert result.loss_diff == abs(result.loss_eager - result.loss_compiled) < 0.01


@pytest.mark.parametrize(("dtype", "factor"), [(torch.float32, 1.0001), (torch.bfloat16, 1.1)])
def test_a_forward_fault_behind_a_keyword_in_a_dict_at_the_second_call(dtype, factor):
    result = checked(Net().to(dtype), miscompiling(aten.tanh, scaled(factor)))
    assert failing(result)[0] == ("gate", 1, "fwd_output", "output['gated']")
    assert {place[:2] for place in failing(result)} == {("gate", 1)}
    assert result.failures[0].error == pytest.approx(factor - 1, rel=0.05)


@pytest.mark.parametrize(("dtype", "factor"), [(torch.float32, 1.001), (torch.bfloat16, 1.2)])
def test_a_fault_in_only_a_parameters_gradient(dtype, factor):
    backend = miscompiling(aten.tanh_backward, scaled(factor), "backward")
    assert failing(checked(Net().to(dtype), backend)) == [("gate", 1, "grad_param", "self.weight")]


def test_two_passes_blame_no_module_for_what_it_inherits():
    model, x = Net(), torch.randn(8, 16)

    def step(model):
        torch.manual_seed(1)
        loss = model(x).square().mean()
        loss.backward()
        return loss

    result = checked(model, miscompiling(aten.tanh, scaled(2)), step, single_pass=False)
    assert {row.module for row in result.failures} == {"gate"}
    assert [(row.status, row.note) for row in result.diffs[-1].fwd_input] == [("SKIP", "INHERITED")]
    assert all(parameter.grad is None for parameter in model.parameters())
    assert result.loss_eager == step(model).item() != result.loss_compiled


def test_the_figures_are_msprobes_and_the_files_hold_them(tmp_path, capsys):
    x, layer = torch.randn(8, 16), nn.Tanh()
    checker = PrecisionChecker(miscompiling(aten.tanh, lambda result: result + x.abs() / 8))
    checker.wrap(layer, "=cmd()")
    result = checker.compare(lambda model: model(x).sum(), layer)
    checker.report(result, tmp_path / "new/rows.csv", summary_path=tmp_path / "summary.json")
    assert "RESULT: FAIL. =cmd() departs from eager, forward." in capsys.readouterr().out
    with (tmp_path / "new/rows.csv").open() as file:
        header, overall, row = csv.reader(file)
    columns = "module_name check_type tensor_index status max_abs_diff mean_abs_diff max_rel_diff"
    assert header[:9] == [*columns.split(), "shape", "note"]
    assert overall[:4] == ["LOSS", "loss", "0", "FAIL"]
    assert [*row[:4], row[7]] == ["'=cmd()", "fwd_output", "0", "FAIL", "(8, 16)"]
    errors = x.abs() / 8
    expected = [errors.max(), errors.mean(), (errors / (x.tanh().abs() + 1e-8)).max()]
    assert [float(cell) for cell in row[4:7]] == pytest.approx(list(map(float, expected)), rel=1e-4)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["verdict"], summary["coverage"]["compared"]) == ("diverged", 1)
    assert [(one["module"], one["phase"]) for one in summary["findings"]] == [("=cmd()", "forward")]
    assert pickle.loads(pickle.dumps(result)).failures[0].max_abs == float(row[4])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda result: result.index_fill(1, torch.tensor(3), torch.nan), "NaN or Inf"),
        (lambda result: result[:4], "Its shape is [4, 16]"),
        (torch.Tensor.double, "Its dtype is float64"),
    ],
)
def test_no_threshold_hides_a_wrong_kind_of_result(change, words):
    checker = PrecisionChecker(miscompiling(aten.tanh, change), threshold=10)
    result = checker.compare(lambda model: model(torch.randn(8, 16)).sum(), checker.wrap(nn.Tanh()))
    assert words in result.failures[0].note


def test_a_threshold_allows_more_than_rounding():
    backend = miscompiling(aten.tanh, scaled(1.001))
    assert checked(nn.Sequential(nn.Tanh()), backend, threshold=0.1).verdict == "within_noise"
    assert checked(nn.Sequential(nn.Tanh()), backend, threshold=1e-4).verdict == "diverged"


def convolutions():
    block = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.Dropout(0.2))
    return nn.Sequential(block, nn.Flatten(), nn.Linear(144, 4))


def test_an_installed_job_is_bit_identical_and_is_checked_at_each_step():
    def run(model, after_step):
        torch.manual_seed(1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(2):
            loss = train(model, (4, 3, 8, 8))
            optimizer.step()
            after_step(loss)
        return model.state_dict(), torch.get_rng_state()

    model, results = convolutions(), []
    plain = copy.deepcopy(model)
    checker = PrecisionChecker("aot_eager")
    checker.wrap(model[0])
    checker.install(model)
    found = run(model, lambda loss: results.append(checker.collect(loss)))
    torch.testing.assert_close(found, run(plain, id), rtol=0, atol=0)
    assert [(one.step, one.verdict) for one in results] == [(0, "identical"), (1, "identical")]
    assert "self.1.running_var" in [row.tensor for row in results[1].diffs[0].fwd_state]
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin[0].forward.__self__ is twin[0]
    checker.uninstall()
    assert "forward" not in vars(model[0])
    train(model, (4, 3, 8, 8))
    assert checker.collect().verdict == "inconclusive"


class Cache:
    def __init__(self):
        self.rows = [torch.zeros(16)]


class Attend(nn.Module):
    def forward(self, x, cache):
        cache.rows.append(x.sum(0).sin())
        return x * len(cache.rows)


def test_a_fault_in_what_a_call_leaves_in_its_argument():
    cache, checker = Cache(), PrecisionChecker(miscompiling(aten.sin, scaled(2)))
    model = checker.install(checker.wrap(Attend()))
    model(torch.randn(8, 16), cache)
    assert failing(checker.collect()) == [("Attend", 0, "fwd_state", "args[1].rows[1]")]
    assert len(cache.rows) == 2


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing_repeats_no_call(is_reentrant):
    def step(model):
        return train(Lambda(lambda x: checkpoint(model, x, use_reentrant=is_reentrant)))

    model = nn.Sequential(nn.Tanh(), nn.Dropout(), nn.Linear(16, 4))
    result = checked(model, miscompiling(aten.tanh_backward, scaled(2), "backward"), step)
    assert failing(result) == [("0", 0, "grad_input", "args[0]")]
    assert ([diff.name for diff in result.diffs], notes(result)) == (["0", "1", "2"], {})


def test_a_backward_fault_under_a_loss_whose_gradient_cancels():
    layer = nn.Sequential(nn.Tanh(), nn.LayerNorm(16, eps=1e-7))
    checker = PrecisionChecker(miscompiling(aten.tanh_backward, scaled(1.05), "backward"))
    result = checker.compare(train, checker.wrap(layer))
    assert failing(result) == [("Sequential", 0, "grad_input", "args[0]")]
    assert "random signs" in result.failures[0].note


def test_a_result_that_feeds_another_raises_no_alarm_in_two_passes():
    def step(model):
        logits, loss = model[0](torch.randn(8, 16, requires_grad=True))
        (logits.mean() + loss).backward()
        return loss

    model = nn.Sequential(Lambda(lambda x: (logits := x.sin(), logits.square().sum())))
    assert checked(model, "aot_eager", step, single_pass=False).all_pass


def test_batch_norm_may_round_a_momentum_near_one():
    model = nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16, momentum=0.9997))
    model[1].running_var.fill_(1e4)
    assert checked(model, "aot_eager_decomp_partition").verdict == "within_noise"


def test_a_module_that_dynamo_gives_up_leaves_the_others_compiled():
    model = nn.Sequential(nn.GRU(16, 16), nn.Tanh())
    backend = miscompiling(aten.tanh, scaled(2))
    result = checked(model, backend, lambda model: model[1](model[0](torch.randn(2, 16))[0]).sum())
    assert (notes(result), result.failures[0].module) == ({"0": "SKIP_not_compiled"}, "1")


def test_a_cache_that_only_eager_code_keeps_is_no_fault():
    def forward(x):
        if not torch.compiler.is_compiling():
            model[0].last = x.cos()
        return x.sin()

    model, checker = nn.Sequential(Lambda(forward)), PrecisionChecker("eager")
    checker.install(checker.wrap_all_children(model))
    assert checker.collect(train(model)).verdict == "identical"
    assert not hasattr(model[0], "last")


def test_checking_nothing_is_no_pass(capsys):
    checker, model = PrecisionChecker("eager"), Net()
    result = checker.compare(train, model)
    checker.report(result)
    assert (result.all_pass, "INCONCLUSIVE" in capsys.readouterr().out) == (False, True)
    result = checked(nn.Sequential(Lambda(torch.compiler.disable(lambda x: x + 1))), "eager")
    assert (result.all_pass, notes(result)) == (False, {"0": "SKIP_not_compiled"})


def test_a_failed_replay_is_no_pass_and_does_not_stop_the_job():
    runs = []

    def only_once(gradient):
        runs.append(gradient)
        assert len(runs) == 1, "out of memory"
        return gradient

    backend = miscompiling(aten.tanh_backward, only_once, "backward")
    result = checked(nn.Sequential(nn.Tanh()), backend)
    assert (result.verdict, result.all_pass) == ("inconclusive", False)
    assert "out of memory" in notes(result)["0"]


def test_a_state_outside_the_module_is_not_taken_for_noise_or_for_a_fault():
    factors = iter(range(2, 100))
    draw = torch.compiler.disable(lambda: torch.tensor(next(factors)))
    result = checked(nn.Sequential(Lambda(lambda x: x.sin() * draw())), "eager")
    assert (result.verdict, "Two eager runs" in notes(result)["0"]) == ("inconclusive", True)


class Average:
    value = 0.0

    def __call__(self, x):
        self.value = (self.value + x.detach().mean()) / 2
        return x - self.value


class Stateful(nn.Module):
    """Each change is one that neither a parameter's version nor a shallow copy shows."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(16))
        self.seen, self.average = set(), Average()
        self.far = SimpleNamespace(away=SimpleNamespace(calls=0))

    def forward(self, x):
        self.weight.data.mul_(0.5)
        self.seen.add(len(self.seen))
        self.far.away.calls += 1
        return self.average(x) * self.weight * len(self.seen) * self.far.away.calls


def test_reruns_leave_no_trace_in_any_state_of_the_module():
    model, checker = Stateful(), PrecisionChecker("eager")
    checker.install(checker.wrap(model))
    x = torch.randn(8, 16)
    model(x).sum().backward()
    result = checker.collect()
    assert result.verdict == "identical", (failing(result), notes(result))
    assert (model.seen, model.far.away.calls, model.average.value) == ({0}, 1, x.mean() / 2)


@pytest.mark.parametrize("zeros", [torch.zeros, np.zeros])
def test_a_change_that_cannot_be_put_back_is_not_repeated(zeros):
    @torch.compiler.disable
    def count():
        model[0].far.away.calls += 1

    model, checker = nn.Sequential(Lambda(lambda x: count() or x.sin())), PrecisionChecker("eager")
    model[0].far = SimpleNamespace(away=SimpleNamespace(calls=zeros(1)))
    checker.install(checker.wrap_all_children(model))
    assert "changes self.far.away.calls in place" in notes(checker.collect(train(model)))["0"]
    assert model[0].far.away.calls == 1


def test_a_backward_fault_behind_a_closed_gate():
    def step(model):
        return train(Lambda(lambda x: x + 0 * model(x)))

    backend = miscompiling(aten.tanh_backward, scaled(2), "backward")
    result = checked(nn.Sequential(nn.Tanh()), backend, step)
    assert failing(result) == [("0", 0, "grad_input", "args[0]")]


def test_nothing_but_nan_is_no_pass():
    result = checked(nn.Sequential(Lambda(lambda x: x * torch.nan)), "eager")
    assert (result.verdict, "NaN" in notes(result)["0"]) == ("inconclusive", True)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit.script:DeprecationWarning")
def test_a_torchscript_module_may_be_in_the_model():
    model, checker = (
        nn.Sequential(torch.jit.script(nn.ReLU()), nn.Tanh()),
        PrecisionChecker("eager"),
    )
    checker.install(checker.wrap_by_policy(model, nn.Tanh))
    assert checker.collect(train(model)).verdict == "identical"


def test_selection_casting_and_saved_graphs(tmp_path):
    model = nn.Sequential(nn.Sequential(nn.Linear(16, 16), nn.ReLU()), nn.Tanh(), nn.Linear(16, 2))
    checker = PrecisionChecker("aot_eager", 1e-4, True, tmp_path, torch.bfloat16)
    checker.wrap_by_policy(model, (nn.Linear, nn.Tanh))
    checker.wrap(model[0])
    checker.ignore_by_policy(model, (nn.Tanh,))
    checker.ignore(model[2])
    result = checker.compare(train, model)
    assert notes(result) == {"0.0": "SKIP_inside_compiled", "1": "IGNORED", "2": "IGNORED"}
    assert (result.all_pass, result.cast_dtype) == (True, torch.bfloat16)
    graphs = {path.name.split(".")[1]: path.read_text() for path in tmp_path.glob("__compiled_fn*")}
    assert graphs.keys() == {"captured", "joint", "forward", "backward"}
    assert "bf16" in graphs["backward"]


@pytest.mark.parametrize(
    "options", [{"backend": "indctor"}, {"threshold": -1}, {"cast_dtype": torch.int8}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        PrecisionChecker(**options)


# These spare it several runs of the C++ compiler.
@inductor.patch(
    {"cpp.vec_isa_ok": False, "compile_threads": 1}
    | {name: False for name in ["cpp_cache_precompile_headers"] if hasattr(inductor, name)}
)
def test_inductor_with_dropout_in_bfloat16():
    layer = nn.Sequential(nn.Dropout(), nn.GELU(), nn.Softmax(1), nn.Linear(16, 16)).bfloat16()
    checker = PrecisionChecker()
    result = checker.compare(train, checker.wrap(layer))
    assert result.verdict == "within_noise", (failing(result), notes(result))


def test_fsdp2_on_two_ranks_through_msprobes_import(tmp_path):
    launch_ranks("compile_ranks.py", tmp_path)
    for rank in range(2):
        summary = json.loads((tmp_path / f"{rank}.json").read_text())
        found = [(one["module"], one["kind"], one["rank"]) for one in summary["findings"]]
        assert (found, summary["problems"]) == ([("1", "grad_input", rank)], [])
        assert summary["coverage"]["backward"] == 3
