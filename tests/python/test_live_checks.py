"""overflow_check, nan_check and bench_path: what they catch, keep and spare."""

import json
import shutil
import subprocess
import sys
import types

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from programs import folders
from recordings import COMMAND, compare, load, own, record, records, run
from small_net import Net

INF, NAN = torch.inf, torch.nan
# Small inputs are always copied. Large ones are borrowed, unless the call may write them.
SIZES = [4, 20_000]
MODES = ["md5", "xor", "statistics"]


@pytest.fixture(params=["host", "device"])
def place(request, monkeypatch):
    monkeypatch.setenv("TENSORPROBE_HOST_IS_DEVICE", str(int(request.param == "device")))


def catches(path, step=0):
    header = own(load(path, step=step))
    assert header["gaps"] == []
    return header.get("caught", [])


def caught(path, step=0):
    return [entry["name"] for entry in catches(path, step)]


def files(path):
    return sorted(file.name for file in path.glob("step*/rank0/dump_tensor_data/*"))


def kept(path, name, step=0):
    return torch.load(path / f"step{step}/rank0/dump_tensor_data/{name}.pt", weights_only=True)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected.detach(), rtol=0, atol=0, equal_nan=True)


def overflows(folder, work, model=None, *, task="overflow_check", options=None, **settings):
    options = {"overflow_nums": -1} | (options or {})
    return record(folder / "dump", model, lambda _: work(), task=task, options=options, **settings)


def benched(folder, work, mode="statistics", *, build=lambda _: None, options=None, **settings):
    """Record `work(is_target, model)` twice, the second time against the first."""
    check = {"bench_path": str(folder / "golden"), "diff_nums": -1} | (options or {})
    for name, task, extra in (("golden", "statistics", {}), ("target", "tensor", check)):
        torch.manual_seed(0)
        is_target = name == "target"
        model = build(is_target)
        record(
            folder / name,
            model,
            lambda _, is_target=is_target, model=model: work(is_target, model),
            task=task,
            options={"summary_mode": mode} | extra,
            **settings,
        )
    return folder / "target"


# NaN and Inf


@pytest.mark.parametrize("size", SIZES)
def test_only_the_maker_of_a_nan_is_kept(size, place, tmp_path, capfd):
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
def test_an_input_is_kept_as_it_was_before_the_call(change, name, size, place, tmp_path):
    before = torch.linspace(-1, 1, size).view(2, -1).t()
    x = before.clone()
    path = overflows(tmp_path, lambda: (change(x), x.zero_()))
    assert caught(path) == [name]
    assert_same(kept(path, f"{name}.input.0"), before)
    assert_same(kept(path, f"{name}.output.0"), change(before.clone()))


def test_a_module_keeps_nested_and_keyword_inputs_that_it_overwrites(place, tmp_path):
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


def test_a_nan_born_in_the_backward_pass(place, tmp_path):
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
def test_uninitialised_memory_counts_only_once_it_is_computed_with(place, tmp_path):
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


def test_recording_ends_with_the_quota(place, tmp_path):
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


def test_each_call_that_raises_the_flag_is_caught(npu, place, tmp_path):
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


# Against a golden run


def with_wrong_gelu(is_target):
    model = Net()
    model.block[2].approximate = "tanh" if is_target else "none"
    return model


def learn(_is_target, model):
    model(torch.randn(5, 4)).square().sum().backward()
    torch.optim.AdamW(model.parameters()).step()


def kernel(forward_gain=1.0, backward_gain=1.0):
    """Doubles its first input in place, and adds a nested one."""

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, rest):
            ctx.mark_dirty(x)
            with torch._C.DisableTorchFunction():
                return x.mul_(2 * forward_gain).add_(rest["bias"][0])

        @staticmethod
        def backward(ctx, gradient):
            with torch._C.DisableTorchFunction():
                return gradient * 2 * backward_gain, None

    return Kernel.apply


@pytest.mark.parametrize("mode", MODES)
def test_an_equal_run_has_nothing_caught(mode, tmp_path, capfd):
    path = benched(tmp_path, learn, mode, build=lambda _: Net(), steps=2)
    assert caught(path) == caught(path, 1) == files(path) == []
    assert list(records(path)) == list(records(tmp_path / "golden"))
    compared, _, seen = capfd.readouterr().err.partition("it compared ")[2].split()[:3]
    assert int(compared) == int(seen) > 50


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("level", "name"),
    [
        ("mix", "Functional.gelu.0.forward"),
        ("L1", "Functional.gelu.0.forward"),
        ("L0", "Module.block.2.GELU.forward.0"),
    ],
)
def test_the_call_that_differs_is_kept_and_its_consequences_are_not(level, name, mode, tmp_path):
    path = benched(tmp_path, learn, mode, build=with_wrong_gelu, level=level)
    assert caught(path) == [name]
    assert files(path) == [f"{name}.input.0.pt", f"{name}.output.0.pt"]
    given, result = (kept(path, f"{name}.{side}.0") for side in ("input", "output"))
    assert_same(result, F.gelu(given, approximate="tanh"))
    assert (
        level == "L0" or "kwargs.approximate is 'tanh', not 'none'" in catches(path)[0]["message"]
    )


@pytest.mark.parametrize("mode", ["md5", "statistics"])
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_a_faulty_kernel_that_works_in_place(direction, mode, place, tmp_path):
    x, bias, weights = torch.randn(3, 20_000)

    def work(is_target, _):
        apply = kernel(**{f"{direction}_gain": 1.01 if is_target else 1})
        y = apply(x.clone().requires_grad_().clone(), {"bias": [bias]})
        y.mul(weights).sum().backward()

    path = benched(tmp_path, work, mode)
    name = f"Function.Kernel.0.{direction}"
    assert caught(path) == [name]
    assert_same(kept(path, f"{name}.input.0"), x if direction == "forward" else weights)
    if direction == "forward":
        assert_same(kept(path, f"{name}.input.1.bias.0"), bias)


@pytest.mark.parametrize("mode", ["md5", "statistics"])
def test_keyword_nested_and_saved_tensors_are_inputs_too(mode, tmp_path, capfd):
    x, gradient = torch.randn(4, requires_grad=True), torch.randn(4)
    others = [torch.randn(4), torch.randn(4)]

    def work(is_target, _):
        other = others[int(is_target)]
        torch.add(x, other=other), torch.cat([x, other])
        x.mul(other).backward(gradient)

    path = benched(tmp_path, work, mode)
    assert caught(path) == []
    assert "had other inputs" in capfd.readouterr().err


@pytest.mark.parametrize("mode", ["md5", "statistics"])
def test_pairing_survives_extra_and_missing_calls(mode, tmp_path):
    def work(is_target, _):
        x = torch.randn(50)
        for layer in range(40):
            if is_target == (layer < 30):
                x.mul(7).sum().item(), x.sum(0, keepdim=True), kernel()(-x, {"bias": [x]})
            x = x.mul(0.5).sin()
            x = kernel(1.01 if is_target and layer == 35 else 1)(x, {"bias": [x.sum()]})

    path = benched(tmp_path, work, mode)
    assert caught(path) == ["Function.Kernel.65.forward"]
    assert "from the golden run's Function.Kernel.41.forward" in catches(path)[0]["message"]


def test_a_last_bit_counts_by_checksum_and_not_within_noise(tmp_path):
    def work(is_target, _):
        kernel(1 + 2**-23 * is_target)(torch.randn(100), {"bias": [torch.zeros(1)]}).exp()

    assert caught(benched(tmp_path / "md5", work, "md5")) == ["Function.Kernel.0.forward"]
    assert caught(benched(tmp_path / "sketch", work)) == []


@pytest.mark.parametrize("is_faulty", [False, True])
def test_bfloat16_against_float32(is_faulty, tmp_path):
    class Last(nn.Module):
        gain = 1

        def forward(self, x):
            return kernel(self.gain)(x.clone(), {"bias": [torch.zeros(1)]})

    def build(is_target):
        layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True)
        model = nn.Sequential(nn.Linear(32, 32), layer, nn.Linear(32, 32), Last())
        model[-1].gain = -1 if is_target and is_faulty else 1
        return model

    def work(is_target, model):
        with torch.autocast("cpu", torch.bfloat16, enabled=is_target):
            y = model(torch.randn(4, 8, 32))
        F.cross_entropy(y.float(), torch.randint(8, (4, 32))).backward()

    path = benched(tmp_path, work, build=build)
    assert caught(path) == ["Function.Kernel.0.forward"] * is_faulty


def test_other_insides_are_caught_at_the_module_and_other_weights_are_not(tmp_path):
    class Activation(nn.Module):
        def forward(self, x):
            return self.function(x)

    def build(is_target):
        model = nn.Sequential(Activation(), nn.Identity())
        model[0].function = F.silu if is_target else F.gelu
        return model

    path = benched(tmp_path / "a", lambda _, model: model(torch.randn(9)), "md5", build=build)
    assert caught(path) == ["Module.0.Activation.forward.0"]

    def reweighted(is_target):
        model = Net()
        model.head.weight.data *= 1 + is_target
        return model

    assert caught(benched(tmp_path / "b", learn, "md5", build=reweighted)) == []


def test_an_output_of_another_shape_differs(tmp_path):
    def work(is_target, _):
        class Head(torch.autograd.Function):
            @staticmethod
            def forward(_ctx, x):
                return x.new_zeros(2 + is_target)

        Head.apply(torch.ones(5))

    (entry,) = catches(benched(tmp_path, work, "md5"))
    assert "output.0 has the shape [3], not [2]" in entry["message"]


def test_uninitialised_memory_and_strides_do_not_differ(tmp_path):
    def work(is_target, _):
        torch.full((64, 64), 1.0 + is_target)  # Its memory is used again.
        torch.empty(64, 64).copy_(torch.randn(64, 64).t()).t()[::2].exp()

    assert caught(benched(tmp_path, work, "md5")) == []


def test_diff_nums_ends_recording_after_a_whole_step(tmp_path):
    def work(is_target, _):
        for _ in range(3):
            kernel(1 + is_target)(torch.randn(4), {"bias": [torch.ones(1)]})

    path = benched(tmp_path, work, "md5", options={"diff_nums": 2}, steps=2)
    assert caught(path) == [f"Function.Kernel.{index}.forward" for index in range(2)]
    assert folders(path) == ["step0/rank0"]
    answer = compare(path / "step0", tmp_path / "golden/step0", tmp_path / "out")
    assert answer.cause["name"] == "Function.Kernel.0.forward"


def test_a_golden_run_of_msprobes(tmp_path):
    def without_ours(value):
        return {key: item for key, item in value.items() if key != "tensorprobe"}

    benched(tmp_path, learn, "md5", build=with_wrong_gelu, level="L1")
    dump = tmp_path / "golden/step0/rank0/dump.json"
    dump.write_text(json.dumps(json.loads(dump.read_text(), object_hook=without_ours)))
    dump.parent.rename(dump.parent.with_name("proc77"))
    torch.manual_seed(0)
    model = with_wrong_gelu(True)
    options = {"summary_mode": "md5", "bench_path": str(tmp_path / "golden")}
    path = record(tmp_path / "again", model, lambda _: learn(True, model), options=options)
    assert caught(path) == ["Functional.gelu.0.forward"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (shutil.rmtree, "golden: No such file or directory"),
        (lambda path: shutil.rmtree(path / "step0"), "golden: no recording here"),
        (
            lambda path: (path / "step0").rename(path / "step7"),
            "golden: it has no step 0 of rank 0",
        ),
        (lambda path: (path / "step0/rank0/dump.json").write_text('{"data": {"a'), "dump.json: "),
        (lambda path: (path / "step0/rank0/dump.json").write_text('{"data": {}}'), "no records"),
        (
            lambda path: (path / "step0/rank0/dump.json").write_text('{"data": {"a": {}}}'),
            "rank0: it has no sketches",
        ),
    ],
)
def test_a_bad_bench_path_is_named_and_the_job_goes_on(spoil, message, tmp_path, capfd):
    golden = record(tmp_path / "golden", None, lambda _: torch.ones(2))
    spoil(golden)
    options = {"bench_path": str(golden)}
    path = record(tmp_path / "target", None, lambda _: torch.ones(2), options=options, steps=3)
    (line,) = (line for line in capfd.readouterr().err.splitlines() if "cannot be used" in line)
    assert message in line and str(golden) in line
    assert list(records(path, step=2)) == ["Torch.ones.0.forward"]


# Both


@pytest.mark.parametrize("task", ["overflow_check", "nan_check", "tensor"])
def test_results_are_unchanged(task, place, tmp_path):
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
