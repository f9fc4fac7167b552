"""What the forward records, and the files around them, hold."""

import gc
import weakref
import zlib
from collections import UserDict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import oracle
import small_net
from recordings import calls, capturing, load, own, record, records, run_python, unpack
from small_net import Net, trained
from tensorprobe._debugger import Start
from warm import warm_python


def test_names_and_order_at_level_mix(tmp_path):
    names = list(records(trained(tmp_path / "dump", steps=2), step=1))
    expected = """
        Buffers.Net.0.forward Input.Net.0.forward Functional.linear.0.forward
        Module.block.0.Linear.forward.0 Functional.batch_norm.0.forward Functional.gelu.0.forward
        Module.block.Sequential.forward.0 Functional.linear.1.forward Tensor.__mul__.0.forward
        Module.Net.forward.0 Tensor.sum.0.forward Tensor.sum.0.backward Tensor.__mul__.0.backward
        Functional.linear.1.backward Module.head.Linear.parameters_grad.0
        Module.head.Linear.backward.0 Functional.gelu.0.backward Module.block.2.GELU.backward.0
        Functional.linear.0.backward Module.block.0.Linear.backward.0
        Module.block.Sequential.backward.0 Module.Net.backward.0
        Optimizer.block.0.weight.0.forward Optimizer.head.bias.0.forward
    """.split()
    assert [name for name in names if name in expected] == expected


@pytest.mark.parametrize(
    ("level", "prefixes"),
    [
        ("L0", {"Module", "Input", "Buffers", "Optimizer"}),
        ("L1", {"Functional", "Tensor", "Input", "Output", "Buffers", "Optimizer"}),
    ],
)
def test_levels(level, prefixes, tmp_path):
    path = trained(tmp_path / "dump", level=level)
    assert {name.partition(".")[0] for name in records(path)} == prefixes
    assert (load(path, "construct.json") == {}) == (level == "L1")


def test_header_tree_and_stacks(tmp_path):
    path = trained(tmp_path / "dump")
    dump = load(path)
    top = [dump[key] for key in ("task", "level", "framework", "dump_data_dir")]
    assert top == ["statistics", "mix", "pytorch", None]
    wanted = {"format": 1, "finished": True, "step": 0, "rank": 0, "gradient_order": "inputs"}
    assert wanted.items() <= own(dump).items()
    files = sorted(file.name for file in (path / "step0/rank0").iterdir())
    assert files == ["construct.json", "dump.json", "stack.json"]

    tree = load(path, "construct.json")
    assert tree["Functional.gelu.0.forward"] == "Module.block.2.GELU.forward.0"
    assert tree["Module.block.2.GELU.backward.0"] == "Module.block.Sequential.backward.0"
    assert tree["Tensor.sum.0.forward"] is None

    stacks = load(path, "stack.json")
    assert list(stacks) == [str(index) for index in range(len(stacks))]
    (frames,) = (frames for names, frames in stacks.values() if "Tensor.__mul__.0.forward" in names)
    line = Net.forward.__code__.co_firstlineno + 1
    assert frames[0].startswith(
        f"File {small_net.__file__}, line {line}, in forward, \n return self.head("
    )
    assert not any("tensorprobe/pytorch" in frame for frame in frames)


def test_tensor_figures(tmp_path):
    x = torch.randn(40, 300).t()
    x[0, :3] = torch.tensor([-torch.inf, -torch.inf, torch.finfo(torch.float32).min])
    (call,) = calls(tmp_path, x.exp, options={"summary_mode": "md5"}).values()
    given, result, y = call["input_args"][0], call["output"][0], x.exp().double().numpy()
    assert (result["type"], result["dtype"]) == ("torch.Tensor", "torch.float32")
    assert (result["shape"], result["Max"], result["Min"]) == ([300, 40], y.max(), 0)
    assert [result["Mean"], result["Norm"]] == pytest.approx([y.mean(), np.linalg.norm(y)])
    assert result["md5"] == f"{zlib.crc32(x.exp().contiguous().numpy()):08x}"
    np.testing.assert_allclose(unpack(own(result)["sketch"]), oracle.sketch(y), atol=1e-4)
    wanted = {"device": "cpu", "strides": [1, 300], "nan": 0, "inf": 2, "masked": 1}
    assert wanted.items() <= own(given).items()
    assert (given["Min"], "positions" in own(result)) == (-np.inf, False)
    assert list(unpack(own(given)["positions"])) == list(oracle.sketch([-1, -1, -1]))


def test_operator_names(tmp_path):
    x = torch.randn(3, 3)

    def work():
        (
            torch.linalg.norm(x),
            torch.norm(x),
            x + x,
            x.add(x),
            x[0],
            x.T,
            torch.ops.aten.neg.default(x),
        )
        x.size(), x.shape, x.dim(), x.is_contiguous(), len(x)

    found = {name: own(call)["operator"] for name, call in calls(tmp_path, work).items()}
    assert found == {
        "Torch.norm.0.forward": "torch.linalg.norm",
        "Torch.norm.1.forward": "torch.norm",
        "Tensor.__add__.0.forward": "torch.Tensor.__add__",
        "Tensor.add.0.forward": "torch.Tensor.add",
        "Tensor.__getitem__.0.forward": "torch.Tensor.__getitem__",
        "Tensor.T.0.forward": "torch.Tensor.T",
        "Aten.neg.0.forward": "torch.ops.aten.neg.default",
    }


def test_arguments(tmp_path):
    x, cycle = torch.randn(3, 4), []
    cycle.append(cycle)
    sink = type("Sink", (nn.Module,), {"forward": lambda self, *args, **kwargs: None})()

    def work():
        x[..., 1::2]
        x.to(torch.float16, memory_format=torch.contiguous_format)
        sink(
            np.float32(1.5), np.arange(4.0), -2j, 2**70, "é\ud800", object(), cycle, k={"a": [None]}
        )
        with torch.autocast("cpu"), torch.no_grad():
            F.gelu(x, approximate="tanh")

    found = calls(tmp_path, work)
    index = found["Tensor.__getitem__.0.forward"]
    assert index["input_args"][1] == [
        {"type": "ellipsis", "value": "..."},
        {"type": "slice", "value": [1, None, 2]},
    ]
    assert own(index)["tuples"] == ["input.1"]
    cast = found["Tensor.to.0.forward"]
    assert cast["input_args"][1] == {"type": "torch.dtype", "value": "torch.float16"}
    assert cast["input_kwargs"]["memory_format"]["format"] == "contiguous_format"
    module = found["Module.Sink.forward.0"]
    scalar, array, imaginary, huge, text, *rest = module["input_args"]
    assert scalar == {"type": "float32", "value": 1.5}
    assert (array["type"], array["dtype"], array["Mean"]) == ("numpy.ndarray", "float64", 1.5)
    assert (complex(imaginary["value"]), int(huge["value"])) == (-2j, 2**70)
    assert (text["value"], rest) == ("é\\ud800", [None, [None]])
    assert own(module)["opaque"] == ["input.5: object", "input.6.0: list"]
    assert module["input_kwargs"] == {"k": {"a": [None]}}
    gelu = found["Functional.gelu.0.forward"]
    assert gelu["input_kwargs"] == {"approximate": {"type": "str", "value": "tanh"}}
    assert (own(gelu)["autocast"], own(gelu)["grad_enabled"]) == ("cpu:bfloat16", False)
    assert own(cast)["autocast"] is None


def test_producers_and_changes_in_place(tmp_path):
    x = torch.ones(2, 3)

    def work():
        y = x * 2
        y[0].add_(1)
        y[1] = 7
        y.sum()
        y.data.numpy()[0, 0] = 100
        y.mean()

    found = calls(tmp_path, work)

    def producer(name):
        return own(found[f"Tensor.{name}.0.forward"]["input_args"][0])["producer"]

    assert producer("__mul__") is None
    assert producer("add_") == "Tensor.__getitem__.0.forward.output.0"
    assert producer("__setitem__") == "Tensor.add_.0.forward.output.0"
    assert producer("sum") == "Tensor.__setitem__.0.forward.output.0"
    assert (producer("mean"), found["Tensor.mean.0.forward"]["input_args"][0]["Max"]) == (None, 100)
    add, setitem = found["Tensor.add_.0.forward"], found["Tensor.__setitem__.0.forward"]
    assert (add["input_args"][0]["Max"], add["output"][0]["Max"]) == (2, 3)
    assert (setitem["output"][0]["Max"], own(setitem)["written"]) == (7, 1)


def test_parameters_buffers_and_root_inputs(tmp_path):
    found = records(trained(tmp_path / "dump", steps=2), step=1)
    assert list(found["Module.head.Linear.forward.0"]["parameters"]) == ["weight", "bias"]
    assert own(found["Functional.linear.1.forward"]["input_args"][1])["parameter"] == "head.weight"
    buffers = found["Buffers.Net.0.forward"]["input_kwargs"]
    assert buffers["block.1.num_batches_tracked"]["Max"] == 1
    inputs = found["Input.Net.0.forward"]
    assert (inputs["input_args"][0]["shape"], own(inputs)["phase"]) == ([5, 4], "input")
    assert inputs["input_kwargs"]["scale"]["value"] == 2


@pytest.mark.parametrize("form", ["loop", "foreach", "closure"])
def test_one_record_for_each_parameters_update(form, tmp_path):
    model, x = nn.Linear(30, 20), torch.randn(5, 30)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=form == "foreach")
    before = model.weight.detach().clone()

    def closure():
        model(x).square().sum().backward()

    def run_step(_):
        if form == "closure":
            optimizer.step(closure)
        else:
            closure()
            optimizer.step()

    found = records(record(tmp_path / "dump", model, run_step))
    assert list(found)[-3:] == [
        "Module.Linear.backward.0",
        "Optimizer.weight.0.forward",
        "Optimizer.bias.0.forward",
    ]
    update = found["Optimizer.weight.0.forward"]
    assert (own(update)["phase"], update["input_kwargs"]["lr"]["value"]) == ("optimizer", 0.1)
    assert update["input_args"][1]["Max"] == model.weight.grad.max()
    expected = oracle.sketch((model.weight.detach() - before).double().numpy())
    np.testing.assert_allclose(unpack(own(update)["update"]), expected, atol=1e-5)


def test_recording_goes_on_after_an_optimizer_raises(tmp_path):
    class Failing(torch.optim.SGD):
        def step(self):
            raise KeyError

    optimizer = Failing([nn.Parameter(torch.ones(1))])

    def work():
        with pytest.raises(KeyError):
            optimizer.step()
        torch.zeros(2)

    assert "Torch.zeros.0.forward" in calls(tmp_path, work)


def test_tensor_files_are_loadable_and_repeats_are_hard_links(tmp_path):
    path = trained(tmp_path / "dump", task="tensor")
    found, folder = records(path), path / "step0/rank0/dump_tensor_data"
    assert load(path)["dump_data_dir"] == str(folder)
    result = found["Functional.gelu.0.forward"]["output"][0]
    assert result["data_name"] == "Functional.gelu.0.forward.output.0.pt"
    given = torch.load(folder / "Functional.gelu.0.forward.input.0.pt", weights_only=True)
    assert torch.equal(torch.load(folder / result["data_name"], weights_only=True), F.gelu(given))
    assert (folder / result["data_name"]).samefile(
        folder / "Functional.linear.1.forward.input.0.pt"
    )
    assert (folder / "Module.head.Linear.parameters_grad.0.weight.pt").exists()


def test_file_names_stay_in_their_folder(tmp_path):
    keys = ["../../escape", "长" * 200, "长" * 200 + "b"]
    inputs = {key: torch.full((2,), float(index)) for index, key in enumerate(keys)}
    found = calls(tmp_path, lambda: nn.Identity()(inputs), task="tensor")
    folder = tmp_path / "dump/step0/rank0/dump_tensor_data"
    for key, entry in found["Module.Identity.forward.0"]["input_args"][0].items():
        assert "/" not in entry["data_name"]
        assert torch.equal(torch.load(folder / entry["data_name"]), inputs[key])


def test_selection(tmp_path):
    options = {"list": ["Module.block.2", "sum"], "tensor_list": ["gelu"]}
    path = trained(tmp_path / "dump", steps=5, step=[1, "3-4"], options=options)
    assert sorted(step.name for step in path.iterdir()) == ["step1", "step3", "step4"]
    stems = {name.rsplit(".", 2)[0] for name in records(path, step=1)}
    assert stems == {"Functional.gelu", "Module.block.2.GELU", "Tensor.sum"}
    saved = {file.name[:15] for file in (path / "step1/rank0/dump_tensor_data").iterdir()}
    assert saved == {"Functional.gelu"}


def test_start_and_stop_within_a_step_and_backward_after_stop(tmp_path):
    x = torch.randn(3, requires_grad=True)
    with capturing(tmp_path / "dump") as capture:
        capture.start(Start(None, 0))
        y = x.sin()
        capture.stop()
        assert list(records(tmp_path / "dump")) == ["Tensor.sin.0.forward"]
        y = y.cos()
        with torch.device("cpu"):
            capture.start(Start(None, 0))
        y = y.sin()
        capture.stop()
        y.sum().backward()
        capture.step()
    names = ["sin.0.forward", "sin.1.forward", "sin.1.backward", "sin.0.backward"]
    assert list(records(tmp_path / "dump")) == [f"Tensor.{name}" for name in names]


def test_lazy_module_and_user_dict(tmp_path):
    model = nn.LazyLinear(2)
    batch = UserDict(x=torch.ones(3))
    found = calls(tmp_path, lambda: model(nn.Identity()(batch)["x"]))
    assert found["Input.Identity.0.forward"]["input_args"][0]["x"]["Max"] == 1
    assert found["Functional.linear.0.forward"]["input_args"][1]["shape"] == [2, 3]


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*jit.script")
def test_attention_can_be_scripted_while_recording(tmp_path):
    attention, x = nn.MultiheadAttention(8, 2), torch.randn(3, 8)
    results = []
    calls(tmp_path, lambda: results.append(torch.jit.script(attention)(x, x, x)))
    torch.testing.assert_close(results[0], attention(x, x, x))


def test_a_model_that_changes_after_start(tmp_path):
    model = nn.Sequential(nn.LazyLinear(2), nn.Linear(2, 2).requires_grad_(False), nn.Identity())

    def work():
        model[1].requires_grad_(True)
        model[2] = nn.Linear(2, 1)
        model(torch.ones(3)).backward()

    found = calls(tmp_path, work, model, level="L0")
    assert [name.split(".")[1] for name in found if "parameters_grad" in name] == ["2", "1", "0"]


def test_a_step_ended_from_another_thread_leaves_the_fast_path_open(tmp_path):
    layer, x = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), torch.randn(2, 5, 16)
    with torch.no_grad():
        expected = layer(x)
        with capturing(tmp_path / "dump") as capture, ThreadPoolExecutor(1) as pool:
            capture.start(Start(layer, 0))
            pool.submit(capture.step).result()
            assert torch.equal(layer(x), expected)
    assert not torch.overrides.has_torch_function((x,))


def test_a_step_ended_from_an_optimizers_hook_keeps_its_updates(tmp_path):
    model = nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    with capturing(tmp_path / "dump") as capture:
        optimizer.register_step_post_hook(lambda *_: capture.step())
        capture.start(Start(model, 0))
        model(torch.ones(2)).backward()
        optimizer.step()
    assert (
        records(tmp_path / "dump")["Optimizer.bias.0.forward"]["output"][0]["Max"]
        == model.bias.item()
    )


def test_nothing_is_left_behind(tmp_path):
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, gradient: gradient * 2)

    def patched():
        return [nn.Module.__call__, torch.overrides.has_torch_function, vars(Double)["forward"]]

    before, model = patched(), Net()

    def run_step(_):
        hidden = Double.apply(model(torch.randn(5, 4))).exp()
        saved = weakref.ref(hidden.untyped_storage())
        del hidden
        assert saved() is None  # A graph that is never differentiated is still freed at once.

    gc.disable()
    try:
        record(tmp_path / "dump", model, run_step)
    finally:
        gc.enable()
    assert patched() == before
    assert not torch.overrides.has_torch_function((torch.ones(1),))
    assert not any(parameter._backward_hooks for parameter in model.parameters())


LONG_CHAIN = """
import threading, torch
from tensorprobe.pytorch import PrecisionDebugger

class Chain(torch.nn.Module):
    def forward(self, x):
        for _ in range(10_000):
            x = x.sin()
        return x

def train():
    debugger = PrecisionDebugger(dump_path="dump", level="{level}")
    debugger.start(model := Chain())
    model(torch.ones(2, requires_grad=True)).sum().backward()
    debugger.step()
    print("trained")

threading.stack_size(1 << 20)
threading.Thread(target=train).start()
"""


@pytest.mark.parametrize("level", ["L0", "L1"])
def test_freeing_a_long_graph_does_not_overflow_the_stack(tmp_path, level):
    done = run_python(LONG_CHAIN.format(level=level), tmp_path, warm_python())
    assert (done.returncode, done.stdout) == (0, "trained\n"), done.stderr
