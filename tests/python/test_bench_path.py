"""bench_path: the calls that differ from a golden run are caught while the job runs."""

import json
import shutil

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from live_catches import assert_same, catches, caught, files, kept
from programs import folders
from recordings import compare, record, records
from small_net import Net

MODES = ["md5", "xor", "statistics"]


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
def test_a_faulty_kernel_that_works_in_place(direction, mode, host_or_device, tmp_path):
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
