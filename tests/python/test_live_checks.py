"""overflow_check and nan_check: what they catch, keep and spare; and all live checks alike."""

import subprocess
import sys
import types

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from live_catches import assert_same, catches, caught, files, kept
from programs import folders
from recordings import COMMAND, load, own, record, records, run
from small_net import Net

INF, NAN = torch.inf, torch.nan
# Small inputs are always copied. Large ones are borrowed, unless the call may write them.
SIZES = [4, 20_000]


def overflows(folder, work, model=None, *, task="overflow_check", options=None, **settings):
    options = {"overflow_nums": -1} | (options or {})
    return record(folder / "dump", model, lambda _: work(), task=task, options=options, **settings)


# NaN and Inf


@pytest.mark.parametrize("size", SIZES)
def test_only_the_maker_of_a_nan_is_kept(size, host_or_device, tmp_path, capfd):
    x = torch.linspace(-1, 1, size)
    path = overflows(tmp_path, lambda: (x.mul(2).log() + 1).sum())
    assert list(records(path)) == caught(path) == ["Tensor.log.0.forward"]
    assert files(path) == [f"Tensor.log.0.forward.{slot}.pt" for slot in ("input.0", "output.0")]
    assert_same(kept(path, "Tensor.log.0.forward.input.0"), x * 2)
    assert_same(kept(path, "Tensor.log.0.forward.output.0"), (x * 2).log())
    (entry,) = catches(path)
    assert entry["kind"] == "made" and entry["source"].startswith("test_live_checks.py:")
    assert f"at {entry['source']} made {size // 2} NaN in output.0" in capfd.readouterr().err


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda x: x.log_(), "Tensor.log_.0.forward"),
        (lambda x: x.__itruediv__(0), "Tensor.div_.0.forward"),
        (lambda x: torch.log(x, out=x), "Torch.log.0.forward"),
        (lambda x: F.elu(x, alpha=NAN, inplace=True), "Functional.elu.0.forward"),
    ],
)
def test_an_input_is_kept_as_it_was_before_the_call(change, name, size, host_or_device, tmp_path):
    before = torch.linspace(-1, 1, size).view(2, -1).t()
    x = before.clone()
    path = overflows(tmp_path, lambda: (change(x), x.zero_()))
    assert caught(path) == [name]
    assert_same(kept(path, f"{name}.input.0"), before)
    assert_same(kept(path, f"{name}.output.0"), change(before.clone()))


def test_a_module_keeps_nested_and_keyword_inputs_that_it_overwrites(host_or_device, tmp_path):
    class Ratio(nn.Linear):
        def forward(self, parts, *, by):
            return {"ratio": [parts["x"][0].mul_(self.weight[0]).div_(by)]}

    model = nn.Sequential(Ratio(20_000, 1)).requires_grad_(False)
    x, by = torch.randn(20_000), torch.zeros(())
    path = overflows(tmp_path, lambda: model[0]({"x": [x.clone()]}, by=by), model, level="L0")
    (name,) = caught(path)
    assert name == "Module.0.Ratio.forward.0"
    for slot, value in {
        "input.0.x.0": x,
        "kwargs.by": by,
        "parameters.weight": model[0].weight,
    }.items():
        assert_same(kept(path, f"{name}.{slot}"), value)
    assert kept(path, f"{name}.output.0.ratio.0").isinf().all()


def test_a_nan_born_in_the_backward_pass(host_or_device, tmp_path):
    model = nn.Linear(3, 3, bias=False)
    optimizer = torch.optim.Adam(model.parameters())

    def work():
        y = model(torch.zeros(2, 3))
        (3 * y.sqrt() + y).sum().backward()
        optimizer.step()

    path = overflows(tmp_path, work, model, steps=2)
    assert caught(path) == ["Tensor.sqrt.0.backward"]
    assert catches(path)[0]["source"].startswith("test_live_checks.py:")
    assert_same(kept(path, "Tensor.sqrt.0.backward.input.0"), torch.full((2, 3), 3.0))
    assert_same(kept(path, "Tensor.sqrt.0.backward.output.0"), torch.full((2, 3), INF))
    assert model.weight.isnan().all() and caught(path, step=1) == []


def test_a_nan_born_in_the_optimizer(tmp_path):
    model = nn.Linear(3, 3, bias=False)
    before, optimizer = model.weight.clone(), torch.optim.Adam(model.parameters(), eps=0)
    path = overflows(
        tmp_path, lambda: (model(torch.zeros(3)).sum().backward(), optimizer.step()), model
    )
    assert caught(path) == ["Optimizer.weight.0.forward"]
    assert_same(kept(path, "Optimizer.weight.0.forward.input.0"), before)


def test_the_gradient_of_a_caught_call_is_a_consequence(tmp_path):
    x = torch.zeros(3, requires_grad=True)
    path = overflows(tmp_path, lambda: x.log().sum().backward())
    assert caught(path) == ["Tensor.log.0.forward"]


CAUSAL = torch.ones(4, 4).tril()
EARLIER_MASK = CAUSAL.log()
LEAST = torch.finfo(torch.float32).min
MASKS = {
    "masked_fill": lambda s: s.masked_fill(CAUSAL == 0, -INF),
    "full": lambda s: s + torch.full((4, 4), -INF).triu(1),
    "full_like": lambda s: s + torch.full_like(s, -INF).triu(1),
    "filled": lambda s: s + torch.empty(4, 4).fill_(-INF).triu_(1),
    "copied": lambda s: s + torch.empty(4, 4).copy_(EARLIER_MASK),
    "where": lambda s: torch.where(CAUSAL > 0, s, torch.tensor(-INF)),
    "negated": lambda s: torch.where(CAUSAL > 0, s, -torch.tensor(INF)),
    "setitem": lambda s: (s := s.clone(), s.__setitem__(CAUSAL == 0, -INF))[0],
    "product": lambda s: s + (torch.ones(4, 4) * -INF).triu(1),
    "log": lambda s: s + CAUSAL.bool().float().log(),
    "positions": lambda s: s + torch.arange(4).div(2).log(),
    "made earlier": lambda s: (s + EARLIER_MASK[:, :]) / 2,
    "two minima": lambda s: s + ((1 - CAUSAL) * LEAST + (1 - CAUSAL) * LEAST),
    "cast minimum": lambda s: s + ((1 - CAUSAL) * -1e9).half(),
    "plus": lambda s: s - s.masked_fill(CAUSAL == 0, INF).mul(2),
}


@pytest.mark.parametrize("mask", MASKS)
def test_a_mask_leaves_the_quota_alone(mask, tmp_path):
    scores = torch.randn(4, 4, requires_grad=True)

    def work():
        masked = MASKS[mask](scores)
        assert masked.isinf().any()
        masked.softmax(-1).square().sum().backward()
        scores.abs().add(100).exp()

    path = overflows(tmp_path, work, options={"overflow_nums": 1})
    assert caught(path) == ["Tensor.exp.0.forward"]


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (lambda masked: masked.softmax(-1), "Tensor.softmax.0.forward"),
        (lambda masked: masked.mul(0), "Tensor.mul.0.forward"),
        (
            lambda masked: F.cross_entropy(masked[1:], torch.tensor([3, 0, 0])),
            "Functional.cross_entropy.0.forward",
        ),
    ],
)
def test_a_mask_that_goes_wrong_is_caught(use, name, tmp_path):
    path = overflows(
        tmp_path, lambda: use(torch.randn(4, 4).masked_fill(CAUSAL.tril(-1) == 0, -INF))
    )
    assert caught(path) == [name]


@pytest.fixture
def _empty_is_nan():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.usefixtures("_empty_is_nan")
def test_uninitialised_memory_counts_only_once_it_is_computed_with(host_or_device, tmp_path):
    earlier = torch.empty(4, 4)

    def work():
        buffer = torch.empty(4, 4)
        assert buffer.isnan().all()
        for cache in (buffer, earlier):
            cache[:2] = torch.ones(2, 4)
            cache.t().half()[:, :2].sum()
            torch.zeros_like(cache)
        torch.add(CAUSAL, 1, out=torch.empty_like(CAUSAL))
        buffer.mean()

    (entry,) = catches(overflows(tmp_path, work))
    assert (entry["name"], entry["kind"]) == ("Tensor.mean.0.forward", "received")
    assert "8 NaN in input.0" in entry["message"] and "never given a value" in entry["message"]


def test_a_cast_that_overflows_is_caught_unless_it_is_of_uninitialised_memory(tmp_path):
    class Allocator:
        """Hands out memory that happens to hold large numbers."""

        @classmethod
        def __torch_function__(cls, *_call):
            return torch.arange(1.0, 7).view(2, 3) * 1e30

    def work():
        assert torch.empty_like(Allocator()).t().half().isinf().all()
        torch.empty(2, dtype=torch.float16).zero_().copy_(torch.full((2,), 1e5))

    assert caught(overflows(tmp_path, work)) == ["Tensor.copy_.0.forward"]


@pytest.mark.parametrize(
    ("level", "name"),
    [("mix", "Functional.linear.0.forward"), ("L0", "Module.block.0.Linear.forward.0")],
)
def test_a_nan_in_the_data_is_caught_where_it_is_first_used(level, name, tmp_path):
    model, x = Net(), torch.randn(5, 4)
    x[1, 2] = NAN
    path = overflows(tmp_path, lambda: model(x).sum().backward(), model, level=level)
    assert [(entry["name"], entry["kind"]) for entry in catches(path)] == [(name, "received")]


def test_recording_ends_with_the_quota(host_or_device, tmp_path):
    def work():
        torch.ones(2).div(0), torch.ones(2).neg().sqrt()

    path = overflows(tmp_path, work, options={"overflow_nums": 3}, steps=4)
    assert folders(path) == ["step0/rank0", "step1/rank0"]
    assert list(records(path, step=1)) == ["Tensor.div.0.forward"] and len(files(path)) == 6


def test_nan_check_keeps_every_record_and_marks_the_makers(tmp_path):
    def work():
        torch.ones(2).div(0).abs(), torch.ones(2).neg().sqrt()

    options = {"overflow_nums": 1, "tensor_list": ["Torch.ones.0"]}
    path = overflows(tmp_path, work, task="nan_check", options=options, steps=2, level="L1")
    for step in range(2):
        marks = {name.split(".")[1]: found["is_nan"] for name, found in records(path, step).items()}
        assert marks == {"ones": False, "div": True, "abs": False, "neg": False, "sqrt": True}
    assert {file.split(".")[1] for file in files(path)} == {"ones", "div"}
    assert (caught(path), caught(path, 1)) == (["Tensor.div.0.forward"], [])


def test_a_clean_run_says_that_nothing_was_caught(tmp_path, capfd):
    path = overflows(tmp_path, lambda: torch.ones(2).exp())
    assert records(path) == {} and files(path) == []
    assert capfd.readouterr().err == "tensorprobe: rank 0: overflow_check caught no call among 2\n"


def test_a_borrowed_input_that_changed_is_not_passed_off_as_the_original(tmp_path, capfd):
    class Spoiler(nn.Linear):
        def forward(self, x):
            return self.weight.div_(x)

    model = Spoiler(20_000, 1).requires_grad_(False)
    path = overflows(tmp_path, lambda: model(torch.zeros(1)), model, level="L0")
    assert "data_name" not in records(path)["Module.Spoiler.forward.0"]["parameters"]["weight"]
    assert "could not save parameters.weight" in capfd.readouterr().err


# Ascend's saturation mode


class StandInNpu:
    """Has torch_npu's sticky flag, and a kernel that clamps to float16's range and raises it."""

    def __init__(self):
        self.flag, self.is_ieee = False, False

    def clamp(self, x):
        with torch._C.DisableTorchFunction():
            self.flag |= bool(x.abs().max() > 65504)
            return x.clamp(-65504, 65504)

    def scaled(self, x, factor):
        with torch._C.DisableTorchFunction():
            return self.clamp(x.float() * factor)


@pytest.fixture
def npu(monkeypatch):
    device = StandInNpu()
    utils = types.SimpleNamespace(
        is_support_inf_nan=lambda: device.is_ieee,
        get_npu_overflow_flag=lambda: device.flag,
        clear_npu_overflow_flag=lambda: setattr(device, "flag", False),
    )
    api = types.SimpleNamespace(is_initialized=lambda: True, utils=utils)
    monkeypatch.setitem(sys.modules, "torch_npu", types.SimpleNamespace(npu=api))

    def to_npu(x):
        return types.SimpleNamespace(mul=lambda factor: device.scaled(x, factor))

    monkeypatch.setattr(torch.Tensor, "npu", to_npu, raising=False)

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            ctx.factor = factor
            return device.scaled(x, factor)

        @staticmethod
        def backward(ctx, gradient):
            return device.scaled(gradient, ctx.factor), None

    device.scale = Scale.apply
    return device


def test_each_call_that_raises_the_flag_is_caught(npu, host_or_device, tmp_path):
    x, seen = torch.ones(3, requires_grad=True), []

    def work():
        for factor in (2, 1e5, 3, 1e6):
            npu.scale(x, factor).sum()
            seen.append(npu.flag)  # What a loss scaler would read.
        npu.flag = False
        npu.scale(x / 1000, 1000).sum().mul(1000).backward()
        seen.append(npu.flag)

    path = overflows(tmp_path, work)
    names = ["1.forward", "3.forward", "4.backward"]
    assert caught(path) == [f"Function.Scale.{name}" for name in names]
    assert {entry["kind"] for entry in catches(path)} == {"saturated"}
    assert seen == [False, True, True, True, True]
    assert_same(kept(path, "Function.Scale.1.forward.output.0"), torch.full((3,), 65504.0))


def test_a_flag_raised_inside_a_built_in_backward_node(npu, tmp_path):
    def unpack(saved):
        npu.flag = True
        return saved

    def work():
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved, unpack):
            y = torch.ones(3, requires_grad=True).sin()
        y.cos().sum().backward()

    assert caught(overflows(tmp_path, work)) == ["Tensor.sin.0.backward"]


def test_a_flag_that_was_up_before_blames_nobody_and_stays_up(npu, tmp_path):
    npu.flag, model = True, Net()
    path = overflows(tmp_path, lambda: model(torch.randn(5, 4)).sum().backward(), model)
    assert caught(path) == [] and npu.flag


def test_the_flag_is_not_read_in_ieee_mode(npu, tmp_path):
    npu.is_ieee = True
    assert caught(overflows(tmp_path, lambda: npu.scale(torch.ones(3), 1e5))) == []


# All live checks


@pytest.mark.parametrize("task", ["overflow_check", "nan_check", "tensor"])
def test_results_are_unchanged(task, host_or_device, tmp_path):
    def results(recorded):
        torch.manual_seed(0)
        model = nn.Sequential(
            nn.Linear(99, 99), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(99, 9)
        )
        optimizer = torch.optim.AdamW(model.parameters())

        def run_step(_):
            x = model(torch.randn(64, 99))
            x.detach().log()
            (x * x.t().sum(1)).sum().backward()
            optimizer.step()

        recorded(model, run_step)
        return [*model.parameters(), *(p.grad for p in model.parameters()), torch.rand(1)]

    expected = results(lambda _, run_step: [run_step(step) for step in range(2)])
    results(lambda *job: record(tmp_path / "golden", *job, steps=2))
    options = (
        {"bench_path": str(tmp_path / "golden")} if task == "tensor" else {"overflow_nums": -1}
    )
    actual = results(
        lambda *job: record(tmp_path / "dump", *job, steps=2, task=task, options=options)
    )
    assert all(map(torch.equal, actual, expected))
    assert len(caught(tmp_path / "dump", step=1)) == (task != "tensor")


RANKS = """
import sys, torch, torch.distributed as dist
rank = int(sys.argv[1])
dist.init_process_group("gloo", init_method=f"file://{sys.argv[2]}", rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
model(torch.ones(2, 4)).mul(1 - rank).abs().sqrt().sum().backward()
dist.destroy_process_group()
"""


def test_one_rank_makes_a_nan_and_the_other_receives_it(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    (tmp_path / "job.py").write_text(RANKS)
    command = [COMMAND, *"run -o dump --task overflow_check --overflow_nums -1 --".split()]
    jobs = [
        subprocess.Popen(
            [*command, sys.executable, "job.py", rank, tmp_path / "store"], cwd=tmp_path
        )
        for rank in "01"
    ]
    assert [job.wait() for job in jobs] == [0, 0]
    found = [
        [
            (entry["name"], entry["kind"])
            for entry in own(load(tmp_path / "dump", rank=rank))["caught"]
        ]
        for rank in range(2)
    ]
    assert found == [
        [("Distributed.all_reduce.0.forward", "received")],
        [("Tensor.sqrt.0.backward", "made")],
    ]
    assert kept(tmp_path / "dump", "Distributed.all_reduce.0.forward.input.0").isfinite().all()


PROGRAM = """
import os, sys, torch
os.chdir("/")
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GELU(sys.argv[1]))
model(torch.randn(2, 4)).sub(9).log()
os._exit(0) if len(sys.argv) > 2 else None
"""


def test_the_flags_of_run(tmp_path):
    (tmp_path / "job.py").write_text(PROGRAM)

    def recorded(name, flags, *arguments):
        job = [sys.executable, "job.py", *arguments]
        done = run("run", "-o", name, "--seed", 1, *flags.split(), "--", *job, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stderr

    recorded("golden", "--summary_mode md5", "none")
    said = recorded("target", "--summary_mode md5 --bench_path golden --diff_nums -1", "tanh")
    assert caught(tmp_path / "target") == ["Functional.gelu.0.forward"]
    assert "Functional.gelu.0.forward at job.py:5 differs" in said

    # What was caught is on disk even if the job dies at once.
    recorded("nan", "--task overflow_check --overflow_nums 2", "none", "die")
    journal = (tmp_path / "nan/step0/rank0/journal.txt").read_text()
    assert 'caught\t{"name":"Tensor.log.0.forward"' in journal
    assert 'record\t"Tensor.log.0.forward"' in journal
    assert kept(tmp_path / "nan", "Tensor.log.0.forward.output.0").isnan().all()
