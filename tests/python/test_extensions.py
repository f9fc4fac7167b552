"""Compiled code, custom operators, single modules and level L2."""

import json
import sys
import types

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend

from programs import run
from recordings import calls, capturing, compare, load, own, record, records


def gated(x, scale):
    y = x.sin() * scale
    torch._dynamo.graph_break()
    return y * y.cos()


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_compiled_function_is_one_record_and_is_compiled_once(backend, tmp_path):
    torch._dynamo.reset()
    counter = CompileCounterWithBackend(backend)
    compiled, x = torch.compile(gated, backend=counter), torch.randn(5, requires_grad=True)
    path = record(
        tmp_path / "dump", None, lambda _: compiled(x, 2).sum().backward(), steps=4, step=[0, 2]
    )
    assert counter.frame_count == 2
    (expected,) = torch.autograd.grad(gated(x, 2).sum(), x)
    for step in (0, 2):
        found = records(path, step)
        assert [name for name in found if "sum" not in name] == [
            "Compiled.gated.0.forward",
            "Compiled.gated.0.backward",
        ]
        assert found["Compiled.gated.0.forward"]["output"][0]["Max"] == gated(x, 2).max().item()
        gradient = found["Compiled.gated.0.backward"]["output"][0]
        assert gradient["Norm"] == pytest.approx(expected.norm().item())


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("level", ["L0", "L1", "mix"])
def test_a_compiled_module_is_one_record(level, in_place, tmp_path):
    torch._dynamo.reset()
    counter, inner = (
        CompileCounterWithBackend("aot_eager"),
        nn.Sequential(nn.Linear(3, 3), nn.Tanh()),
    )

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = inner

        def forward(self, x):
            return self.inner(x)

    block = Block()
    if in_place:
        block.compile(backend=counter, fullgraph=True)
    model = nn.Sequential(
        block if in_place else torch.compile(block, backend=counter, fullgraph=True)
    )
    x = torch.ones(2, 3)
    path = record(tmp_path / "dump", model, lambda _: model(x), steps=3, step=[0, 2], level=level)
    assert counter.frame_count == 1
    inside = [name for name in records(path, 2) if "Sequential" not in name]
    module = f"Module.0.{type(model[0]).__name__}.forward.0"
    assert inside == ["Compiled.Block.0.forward" if level == "L1" else module]


def test_compiled_code_that_raises(tmp_path):
    compiled = torch.compile(lambda x: x @ x, backend="eager")

    def work():
        with pytest.raises(RuntimeError):
            compiled(torch.ones(2, 3))
        torch.ones(1)

    found = calls(tmp_path, work)
    assert own(found["Compiled.lambda.0.forward"])["raised"] and "Torch.ones.1.forward" in found


def test_custom_apis_and_module_dump(tmp_path):
    source = """
import math, types
from tensorprobe.pytorch import module_dump, module_dump_end
kernels = types.ModuleType("kernels")
kernels.twice = original = lambda x, factor=2: x * factor
class Ops:
    @staticmethod
    def half(x): return x / 2
    def third(self, x): return x / 3
debugger = PrecisionDebugger(dump_path="dump")
debugger.register_custom_api(kernels, "twice")
debugger.register_custom_api(Ops, "half", "mine")
debugger.register_custom_api(Ops, "third")
x = torch.ones(4, 8, requires_grad=True)
debugger.start(model)
Ops().third(Ops().half(kernels.twice(x, factor=6))).sum().backward()
debugger.restore_custom_api(kernels, "twice")
assert kernels.twice is original
debugger.step()

debugger.start(model)
module_dump(model[0], "first")
y = model(x).cos()
module_dump_end()
y.sin().sum().backward()
model(x)
debugger.step()
"""
    assert run(source, tmp_path).stderr == ""
    found = records(tmp_path / "dump")
    assert found["kernels.twice.0.forward"]["input_kwargs"] == {
        "factor": {"type": "int", "value": 6}
    }
    gradients = [
        found[f"{name}.0.backward"]["output"][0]["Max"]
        for name in ("Ops.third", "mine.half", "kernels.twice")
    ]
    assert gradients == pytest.approx([1 / 3, 1 / 6, 1])
    found = list(records(tmp_path / "dump", step=1))
    assert sorted(name for name in found if name.startswith("Module")) == [
        f"Module.first.Linear.{what}.0" for what in ("backward", "forward", "parameters_grad")
    ]
    assert "Tensor.sin.0.forward" in found and not any("cos" in name for name in found)
    assert "Functional.linear.0.forward" in found and "Functional.linear.1.forward" not in found


def two_linears(path, listed):
    torch.manual_seed(0)
    x, weight, bias = (
        torch.randn(shape, requires_grad=True) for shape in ((2, 5, 3), (3, 3), (3,))
    )
    work = lambda: F.linear(F.linear(x, weight, bias).relu(), weight).square().sum().backward()  # noqa: E731
    if path is None:
        work()
        return x.grad
    return calls(path, work, level="L2", task="tensor", options={"list": listed}), x.grad


def test_level_l2_records_the_operators_beneath_the_listed_calls(tmp_path):
    found, gradient = two_linears(tmp_path, ["Functional.linear.0"])
    assert torch.equal(gradient, two_linears(None, None))
    parents = load(tmp_path / "dump", "construct.json")
    beneath = {
        way: {n.split(".")[1] for n in found if parents[n] == f"Functional.linear.0.{way}"}
        for way in ("forward", "backward")
    }
    assert "addmm" in beneath["forward"] and {"mm", "sum"} <= beneath["backward"]
    assert all(name.startswith(("Aten.", "Functional.linear.0.")) for name in found)
    assert own(found["Aten.mm.0.forward"])["phase"] == "backward"
    inner, outer = (
        found[f"{name}.0.forward"]["output"][0] for name in ("Aten.addmm", "Functional.linear")
    )
    assert own(inner)["sketch"] == own(outer)["sketch"]
    assert compare(tmp_path / "dump", tmp_path / "dump", tmp_path / "out").verdict == "identical"


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_level_l2_drives_a_stand_in_for_ascends_dumper(direction, tmp_path, monkeypatch):
    log = []

    def saved():
        return len(list(tmp_path.rglob("Aten.*.pt")))

    npu = types.SimpleNamespace(
        current_device=lambda: 3,
        synchronize=lambda: None,
        init_dump=lambda: log.append(("init", saved())),
        set_dump=lambda path: log.append(("set", path)),
        finalize_dump=lambda: log.append(("finalize", saved())),
    )
    monkeypatch.setitem(sys.modules, "torch_npu", types.SimpleNamespace(npu=npu))
    two_linears(tmp_path, [f"Functional.linear.1.{direction}"])
    folder = tmp_path / "dump/step0/rank0"
    config = folder / "kernel_config_3.json"
    assert saved() > 0 and log == [("init", 0), ("set", str(config)), ("finalize", saved())]
    assert json.loads(config.read_text()) == {
        "dump": {
            "dump_list": [],
            "dump_path": str(folder),
            "dump_mode": "all",
            "dump_op_switch": "on",
        }
    }


def test_a_backward_that_builds_a_graph_is_no_recomputation(tmp_path):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.square()

        @staticmethod
        def backward(ctx, gradient):
            return gradient.mul(*ctx.saved_tensors)

    x = torch.ones(2, requires_grad=True)
    found = calls(
        tmp_path, lambda: torch.autograd.grad(Square.apply(x).sum(), x, create_graph=True)
    )
    assert own(found["Tensor.mul.0.forward"])["phase"] == "backward"
    assert not any(record.get("is_recompute") for record in found.values())


def test_save_at_another_level_says_so(tmp_path, capfd):
    with capturing(tmp_path / "dump") as capture:
        capture.save(torch.ones(1), "x", True)
    assert 'set "level" to "debug"' in capfd.readouterr().err
