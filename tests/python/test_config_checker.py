"""ConfigChecker and random_save, on real runs."""

import argparse
import copy
import csv
import json
import os
import pickle
import random
import subprocess
import sys
import types
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

from setups import all_bytes, check_config, findings, settings, stored
from tensorprobe.core import ConfigChecker
from tensorprobe.pytorch import _random_calls, _seeding
from tensorprobe.pytorch._random_calls import random_save


class Net(nn.Module):
    def __init__(self, drop=0.1):
        super().__init__()
        self.embedding = nn.Embedding(8, 4)
        self.norm = nn.BatchNorm1d(4)
        self.drop = nn.Dropout(drop)
        self.head = nn.Linear(4, 2)

    def forward(self, ids, scale=1.0, extra=None):
        return self.head(self.drop(self.norm(self.embedding(ids)))) * scale


def train(path, *, seed=1, drop=0.1, ids=(1, 2, 3), before=None, wrap=None, **inputs):
    """Returns all that the run has computed. Without a path it takes no snapshot."""
    if path:
        ConfigChecker.apply_patches()
    torch.manual_seed(seed), random.seed(1), np.random.seed(1)
    model = Net(drop)
    if before:
        before(model)
    if path:
        ConfigChecker(model, output_zip_path=path, batches=2)
    run = wrap(model) if wrap else model
    results = [torch.randperm(5), torch.tensor([random.random(), np.random.rand()])]
    for _ in range(3):
        results.append(run(torch.tensor(ids), **inputs))
        results[-1].sum().backward()
    return [*results, *(weight.grad for weight in model.parameters()), torch.get_rng_state()]


@pytest.fixture(autouse=True)
def _leaves_no_patch():
    originals = (nn.Module.__call__, torch.randn, random.random, np.random.rand)
    yield
    assert originals == (nn.Module.__call__, torch.randn, random.random, np.random.rand)


@pytest.fixture
def check(tmp_path, capfd):
    return lambda *arguments: check_config(capfd, tmp_path / "out", *arguments)


@pytest.fixture
def against_plain(tmp_path, check):
    def against_plain(**changes):
        train(tmp_path / "golden.zip")
        train(tmp_path / "target.zip", **changes)
        return check(tmp_path / "target.zip", tmp_path / "golden.zip")

    return against_plain


def test_a_repeated_run_is_the_same(against_plain):
    answer = against_plain()
    assert (answer.status, answer.verdict, answer.err) == (0, "same", "")
    assert answer.summary["items"]["unrecorded"] == ["hyperparameters"]


def flip(model):
    model.head.weight.data = model.head.weight.data.flip(0)


def nudge(model):
    model.head.bias.data[0] = model.head.bias.data[0].nextafter(torch.tensor(9.0))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"ids": (3, 2, 1)}, {"args.0": "results"}),
        ({"before": flip}, {"head.weight": "results"}),
        ({"before": nudge}, {"head.bias": "rounding"}),
        ({"before": lambda model: model.norm.running_var.mul_(2)}, {"norm.running_var": "results"}),
        ({"before": lambda model: model.norm.eval()}, {"modules_in_eval": "results"}),
        ({"before": lambda model: model.head.requires_grad_(False)}, {"frozen_weights": "results"}),
        ({"before": lambda _: torch.randperm(2)}, {"torch.randperm": "results"}),
        ({"before": lambda _: np.random.shuffle([1, 2])}, {"np.random.shuffle": "results"}),
        (
            {"before": lambda _: torch.native_dropout(torch.ones(9), 0.5, True)},
            {"torch": "possible"},
        ),
        ({"drop": 0.2}, {"torch.nn.functional.dropout": "results"}),
        ({"scale": 2}, {"kwargs.scale": "possible"}),
        ({"seed": 2}, {"torch.manual_seed": "results", "embedding.weight": "results"}),
    ],
)
def test_a_planted_difference_is_named_first(changes, expected, against_plain):
    assert list(findings(against_plain(**changes)).items()) == list(expected.items())


def test_a_random_call_is_placed_on_the_users_line(against_plain):
    def draw(_):
        nn.init.normal_(torch.empty(3))

    finding = against_plain(before=draw).summary["findings"][0]
    assert finding["source"] == f"test_config_checker.py:{draw.__code__.co_firstlineno + 1}"


def test_switches_are_those_of_the_first_call(against_plain, monkeypatch):
    def switch(model):
        monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
        torch.backends.cuda.matmul.allow_tf32 = True
        return torch.autocast("cpu")(model.__call__)

    expected = dict.fromkeys(["cuda_tf32_matmul", "cudnn_benchmark", "autocast"], "rounding")
    try:
        assert findings(against_plain(wrap=switch)) == expected
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False


def test_a_cast_is_rounding(against_plain):
    answer = against_plain(before=lambda model: model.bfloat16())
    assert set(findings(answer).values()) == {"rounding"}


def test_generators_that_nothing_drew_from_do_not_count(check, tmp_path):
    for seed in (1, 2):
        torch.manual_seed(0), random.seed(seed), np.random.seed(seed)
        ConfigChecker(model := Net(), output_zip_path=tmp_path / f"{seed}.zip", batches=1)
        model(torch.arange(3))
    assert check(tmp_path / "1.zip", tmp_path / "2.zip").verdict == "equivalent"


def copied(model):
    assert b"tensorprobe" not in pickle.dumps(copy.deepcopy(model))
    return model


def compiled(model):
    def add_noise(_module, _inputs, result):
        return result * torch.rand_like(result) + torch.from_numpy(np.random.rand(2))

    model.head.register_forward_hook(add_noise)
    return torch.compile(model, backend="eager", fullgraph=True)


@pytest.mark.parametrize("wrap", [copied, compiled])
def test_the_run_is_bit_for_bit_the_same(wrap, tmp_path):
    watched, plain = train(tmp_path / "a.zip", wrap=wrap), train(None, wrap=wrap)
    assert all(map(torch.equal, watched, plain))
    assert [len(stored(tmp_path / "a.zip")[item]) for item in ("weights", "batches")] == [1, 2]


@pytest.fixture
def seed_all(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    yield _seeding.seed_all
    _seeding.seed_all()


def test_pinned_draws_in_a_loop_of_pytorchs_end(seed_all):
    seed_all(1, is_enhanced=True)
    first, second = (nn.init.trunc_normal_(torch.empty(999)) for _ in range(2))
    assert torch.equal(first, second)
    assert pickle.loads(pickle.dumps(random.choice)) is random.choice


def test_seed_all_leaves_a_program_compilable(seed_all):
    seed_all(1, rm_dropout=True, is_enhanced=True)
    graphs = []

    def backend(graph, _inputs):
        graphs.append(graph.code)
        return graph

    torch.compile(lambda x: x + random.randint(1, 5), backend=backend, fullgraph=True)(
        torch.ones(1)
    )
    torch.compile(nn.LSTM(2, 2, 2, dropout=0.5), backend=backend)(torch.ones(1, 1, 2))
    assert "lstm" not in "".join(graphs)  # Dynamo leaves it out, as its backends may fail on it.


def test_it_works_with_seed_all(tmp_path, check, seed_all):
    def run(name, **options):
        ConfigChecker.apply_patches()
        seed_all(1, **options)
        ConfigChecker(model := Net(), output_zip_path=tmp_path / name, batches=1)
        is_pinned = random.random() == random.random()
        _seeding._patches.restore()
        model(torch.arange(3))
        return is_pinned

    assert (run("a.zip", is_enhanced=True), run("b.zip")) == (True, False)
    assert "seed_all_is_enhanced" in findings(check(tmp_path / "a.zip", tmp_path / "b.zip"))


def test_nested_inputs_are_read_and_cleaned(tmp_path):
    extra = {"api_key": "hunter22", "a": [np.arange(3), types.SimpleNamespace(b=torch.ones(1))]}
    extra["itself"] = extra
    train(tmp_path / "a.zip", before=lambda _: random.choice(["hunter22"]), extra=extra)
    batch = stored(tmp_path / "a.zip")["batches"][0]
    assert batch["kwargs.extra.a.0"]["Max"] == 2
    assert batch["kwargs.extra.a.1.b"]["shape"] == [1]
    content = all_bytes(tmp_path / "a.zip")
    assert b"hunter22" not in content
    assert os.fsencode(os.sep + "tests") not in content


def ones(first):
    return torch.cat([torch.tensor([first]), torch.ones(10**6)]).bfloat16()


@pytest.mark.parametrize(
    ("target", "golden", "verdict", "words"),
    [
        ({"token": "cat"}, {"token": "dog"}, "inconclusive", "withheld"),
        (*[{"ab12" * 8: torch.ones(1), "cd34" * 8: torch.zeros(1)}] * 2, "same", ""),
        (torch.relu, torch.tanh, "different", "relu"),
        ({1, 2}, {1, 3}, "different", "another argument"),
        (ones(1), ones(-1), "different", "changes the results"),
        (*(torch.tensor([torch.nan, one]) for one in (1, 2)), "different", "differ by"),
    ],
)
def test_an_argument_is_judged_truly(target, golden, verdict, words, tmp_path, check):
    train(tmp_path / "a.zip", extra=target), train(tmp_path / "b.zip", extra=golden)
    answer = check(tmp_path / "a.zip", tmp_path / "b.zip")
    assert answer.verdict == verdict
    assert words in answer.out


def freed():
    (tensor := torch.ones(9)).untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize("make", [freed, lambda: torch.empty(2, device="meta"), lambda: iter([1])])
def test_what_cannot_be_read_is_no_pass(make, tmp_path, check):
    train(tmp_path / "a.zip", extra=make())
    answer = check(tmp_path / "a.zip", tmp_path / "a.zip")
    assert (answer.status, answer.summary["unchecked"][0]["name"]) == (2, "kwargs.extra")


def test_failures_do_not_stop_the_job(tmp_path, check, capfd):
    (tmp_path / "file").touch()
    assert all(map(torch.equal, train(tmp_path / "file/a.zip"), train(None)))
    assert "the snapshot is not saved" in capfd.readouterr().err
    ConfigChecker(model := Net(), tmp_path / "absent.sh", tmp_path / "b.zip", batches=1)
    assert "absent.sh: cannot read" in capfd.readouterr().err
    answer = check(tmp_path / "b.zip", tmp_path / "b.zip")
    assert answer.status == 2
    assert "could not record absent.sh" in answer.err
    assert "saw no call of its model" in answer.err
    with pytest.raises(IndexError):
        model(torch.tensor([99]))
    assert "head.bias" in stored(tmp_path / "b.zip")["weights"][0]


def test_an_unknown_framework_is_refused():
    with pytest.raises(ValueError, match=r"fmk must be .* not 'jax'"):
        ConfigChecker.apply_patches("jax")


def test_megatrons_arguments_are_taken(tmp_path, monkeypatch):
    parsed = argparse.Namespace(lr=1e-4, dtype=torch.bfloat16, act=lambda: 0, wandb_key="hunter22")
    module = types.SimpleNamespace(get_args=lambda: parsed)
    monkeypatch.setitem(sys.modules, "megatron.training.global_vars", module)
    ConfigChecker(output_zip_path=tmp_path / "a.zip")
    taken = settings(tmp_path / "a.zip", "megatron")
    assert taken.pop("act").endswith("<lambda>")
    assert taken == {"lr": "0.0001", "dtype": "torch.bfloat16", "wandb_key": "<withheld>"}


def test_ranks_share_a_zip_and_an_earlier_runs_do_not_stay(tmp_path, check):
    def job(name, ranks, odd=None):
        children = []
        for rank in ranks:
            if (child := os.fork()) == 0:
                try:
                    os.environ.update(RANK=str(rank), WORLD_SIZE="3")
                    train(tmp_path / name, ids=(1, 2, 4) if rank == odd else (1, 2, 3))
                finally:
                    os._exit(0)
            children.append(child)
        for child in children:
            os.waitpid(child, 0)
        return tmp_path / name

    golden = job("golden.zip", range(3))
    (finding,) = check(job("target.zip", range(3), odd=2), golden).summary["findings"]
    assert (finding["name"], finding["ranks"]) == ("args.0", [2])
    answer = check(job("target.zip", range(2)), golden)
    assert (answer.status, answer.summary["coverage"]["unreadable"]) == (2, 1)
    train(tmp_path / "alone.zip")
    assert "ranks" in findings(check(tmp_path / "alone.zip", golden))


def test_random_save_logs_each_call(tmp_path):
    torch.utils._device._device_constructors.cache_clear()
    random_save(tmp_path)
    try:
        dict(password="hunter22", seeded=torch.manual_seed(3))  # noqa: C408
        drawn = [torch.randn(2) for _ in range(2)]
        random.random(), np.random.rand(2), torch.zeros(2).exponential_()
        with torch.device("meta"):
            assert torch.rand(1).is_meta
    finally:
        functions = _random_calls.random_functions
        functions.stop_listening(*functions._listeners)
    torch.manual_seed(3)
    assert torch.equal(drawn[0], torch.randn(2))
    with next(tmp_path.glob("random_proc*.csv")).open(encoding="utf-8-sig", newline="") as file:
        rows = {row["api_name"]: row["stack"] for row in csv.DictReader(file)}
    assert list(rows) == [
        *(f"torch_random.{name}" for name in ("manual_seed.0", "randn.0", "randn.1")),
        *("python_random.random.0", "numpy_random.rand.0", "tensor_random.exponential_.0"),
        "torch_random.rand.0",
    ]
    assert "hunter22" not in rows["torch_random.manual_seed.0"]
    assert "torch.randn(2)" in rows["torch_random.randn.1"].splitlines()[1]


PROGRAM = """
import random, torch
from {package} import ConfigChecker
ConfigChecker.apply_patches("pytorch")
torch.manual_seed(0), random.seed(0), random.random()
model = torch.nn.Linear(300, 200)
ConfigChecker(model, ["a.sh"], "{name}", "pytorch")
for _ in range(4):
    model(torch.randn(4, 300))
"""


def test_ours_agrees_with_msprobes(root, tmp_path, check, monkeypatch):
    peer = root / ".venv-peer/bin/python"
    if not peer.exists():
        pytest.skip("msprobe is not installed")
    (tmp_path / "a.sh").write_text("LR=1e-4\ntorchrun t.py --lr $LR --bf16")
    monkeypatch.chdir(tmp_path)
    program = PROGRAM.format(package="msprobe.core.config_check", name="theirs.zip")
    subprocess.run([peer, "-c", program], check=True, capture_output=True)
    exec(PROGRAM.format(package="tensorprobe.core", name="ours.zip"))
    summary = check(tmp_path / "ours.zip", tmp_path / "theirs.zip").summary
    assert {finding["kind"] for finding in summary["findings"]} <= {"packages", "environment"}
    assert {"hyperparameters", "random_calls", "weights", "batches"} < {
        *summary["items"]["compared"]
    }
    assert "switches" in summary["items"]["one_sided"]

    with zipfile.ZipFile(tmp_path / "theirs.zip") as theirs:
        weights = json.loads(theirs.read(name := "weights/step0/rank0/weight.json"))
    weights["bias"]["max"] *= 1.001
    with zipfile.ZipFile(tmp_path / "changed.zip", "w") as changed:
        changed.writestr(name, json.dumps(weights))
    assert findings(check(tmp_path / "ours.zip", tmp_path / "changed.zip")) == {"bias": "results"}


def test_the_first_format_gives_its_answer(root, check):
    samples = root / "tests/samples/snapshot_v1"
    answer = check(samples / "target.zip", samples / "golden.zip")
    assert findings(answer) == {
        "lr": "results",
        "torch.nn.functional.dropout": "results",
        "args.0": "results",
        "cuda_tf32_matmul": "rounding",
        "NVIDIA_TF32_OVERRIDE": "rounding",
    }
    assert len(answer.summary["items"]["compared"]) == 9
    assert check(samples / "golden.zip", samples / "golden.zip").verdict == "same"
