import json
import os
from types import SimpleNamespace

import mindspore as ms
import numpy as np
import pytest
import torch
from mindspore import Tensor, mint, nn, ops
from mindspore.experimental import optim

from ms_programs import PROGRAMS, Block, batch
from ms_recordings import calls, capturing, record
from recordings import compare, load, own, records, run
from tensorprobe._debugger import Start
from tensorprobe.mindspore import seed_all
from tensorprobe.mindspore._optimizer_state import fingerprint_of, members_of


def saved(path, tensor):
    return np.load(path / "dump/step0/rank0/dump_tensor_data" / tensor["data_name"])


def assert_describes(tensor, values, rtol=1e-6):
    values = np.asarray(values, np.float64)
    assert tensor["shape"] == list(values.shape)
    expected = [values.max(), values.min(), values.mean(), np.linalg.norm(values)]
    found = [tensor[key] for key in ("Max", "Min", "Mean", "Norm")]
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=rtol * abs(values).max())


def test_each_kind_of_call_has_its_name(tmp_path):
    @ms.jit
    def compiled(x):
        return ops.exp(x) + 1

    class Net(nn.Cell):
        def __init__(self):
            super().__init__()
            self.product, self.activation = ops.MatMul(transpose_b=True), ops.sigmoid

        def construct(self, x):
            x = self.activation(self.product(x, x))
            x = mint.nn.functional.relu(mint.abs(ops.abs(x)))
            return ops.Neg()(compiled(x)).astype(ms.float16)[..., 1:]

    net = Net()
    data = calls(tmp_path, lambda: net(batch(0)), net)
    assert {name: own(entry)["operator"] for name, entry in list(data.items())[1:-1]} == {
        "Primitive.product.MatMul.0.forward": "mindspore.ops.MatMul",
        "Functional.sigmoid.0.forward": "mindspore.ops.sigmoid",
        "Functional.abs.0.forward": "mindspore.ops.abs",
        "Mint.abs.0.forward": "mindspore.mint.abs",
        "MintFunctional.relu.0.forward": "mindspore.mint.nn.functional.relu",
        "Jit.compiled.0.forward": f"{__name__}.{compiled.__qualname__}",
        "Primitive.Neg.0.forward": "mindspore.ops.Neg",
        "Tensor.astype.0.forward": "mindspore.Tensor.astype",
        "Tensor.__getitem__.0.forward": "mindspore.Tensor.__getitem__",
    }
    assert list(data)[-1] == "Cell.Net.forward.0"
    assert load(tmp_path / "dump")["framework"] == "mindspore"
    product, cast = data["Primitive.product.MatMul.0.forward"], data["Tensor.astype.0.forward"]
    assert product["input_kwargs"]["transpose_b"] == {"type": "bool", "value": True}
    assert cast["input_args"][1] == {"type": "mindspore.dtype", "value": "Float16"}
    assert (cast["output"][0]["type"], cast["output"][0]["dtype"]) == (
        "mindspore.Tensor",
        "Float16",
    )
    assert own(cast["input_args"][0])["producer"] == "Primitive.Neg.0.forward.output.0"
    for names, frames in load(tmp_path / "dump", "stack.json").values():
        assert __file__ in next(one for one in frames if "-packages/mindspore/" not in one), names


def test_values_and_gradients_are_those_of_autograd_in_float64(tmp_path):
    net, x = Block(), batch(0)
    differentiate = ms.value_and_grad(lambda x: net(x).square().sum(), 0, net.trainable_params())
    data = calls(tmp_path, lambda: differentiate(x), net, task="tensor")

    def leaf(tensor):
        return torch.tensor(tensor.asnumpy(), dtype=torch.float64, requires_grad=True)

    weights = {name: leaf(parameter) for name, parameter in net.parameters_and_names()}
    given = leaf(x)
    functional = torch.nn.functional
    normed = functional.layer_norm(given, (8,), weights["norm.gamma"], weights["norm.beta"], 1e-7)
    up = functional.linear(normed, weights["up.weight"], weights["up.bias"])
    active = functional.gelu(up)
    down = functional.linear(active, weights["down.weight"], weights["down.bias"])
    out = given + down
    for tensor in (normed, up, active, down, out):
        tensor.retain_grad()
    out.square().sum().backward()

    for name, (before, after) in {
        "Cell.Block.{}.0": (given, out),
        "Cell.up.Dense.{}.0": (normed, up),
        "Functional.gelu.0.{}": (up, active),
        "Cell.down.Linear.{}.0": (active, down),
    }.items():
        forward, backward = data[name.format("forward")], data[name.format("backward")]
        for tensor, expected in (
            (forward["input_args"][0], before.detach()),
            (forward["output"][0], after.detach()),
            (backward["input"][0], after.grad),
            (backward["output"][0], before.grad),
        ):
            np.testing.assert_allclose(saved(tmp_path, tensor), expected, atol=2e-5)
            assert_describes(tensor, saved(tmp_path, tensor))
    # That of a layer is its own share, without what the residual path brings.
    own_share = data["Cell.norm.LayerNorm.backward.0"]["output"][0]
    assert_describes(own_share, given.grad - out.grad, 1e-4)
    for name, weight in weights.items():
        path, key = name.split(".")
        kind = type(getattr(net, path)).__name__
        assert_describes(data[f"Cell.{path}.{kind}.parameters_grad.0"][key][0], weight.grad, 1e-4)


def test_compiled_code_has_gradients_and_so_have_its_parameters(tmp_path):
    net, run_step = PROGRAMS["jit_from_source"]()
    results = []
    data = calls(tmp_path, lambda: results.extend(run_step(0)), net)
    assert_describes(data["Jit.Compiled.0.backward"]["output"][0], results[1].asnumpy())
    assert_describes(data["Cell.0.up.Dense.parameters_grad.0"]["weight"][0], results[4].asnumpy())


def test_a_compiled_call_has_no_gradient_for_an_input_that_needs_none(tmp_path):
    @ms.jit
    def product(x, y):
        return (x * y * y).sum()

    x, y = batch(0), batch(1)
    data = calls(tmp_path, lambda: ms.grad(lambda x, y: product(x, y), 1)(x, y))
    by_x, by_y = data["Jit.product.0.backward"]["output"]
    assert by_x is None
    assert_describes(by_y, 2 * x.asnumpy() * y.asnumpy())


def test_recomputed_calls_are_marked(tmp_path):
    net, run_step = PROGRAMS["recomputation"]()
    data = calls(tmp_path, lambda: run_step(0), net)
    marks = [data[f"Cell.0.up.Dense.forward.{index}"].get("is_recompute") for index in (0, 1)]
    assert [bool(mark) for mark in marks] == [False, True]
    assert "Cell.0.up.Dense.parameters_grad.0" in data


@pytest.mark.parametrize("is_on_device", [False, True])
def test_every_dtype_and_view_is_read(tmp_path, monkeypatch, is_on_device):
    monkeypatch.setenv("TENSORPROBE_HOST_IS_DEVICE", str(int(is_on_device)))
    values = np.random.default_rng(0).integers(0, 100, (3, 4, 5)).astype(np.float32)
    kinds = (ms.float64, ms.float16, ms.bfloat16, ms.int64, ms.int8, ms.uint8)
    cases = [(Tensor(values).astype(kind), values) for kind in kinds]
    cases += [
        (Tensor(values > 50), values > 50),
        (Tensor(values).permute(2, 0, 1), values.transpose(2, 0, 1)),
        (Tensor(values)[1, :, 1::2], values[1, :, 1::2]),
        (Tensor(values)[2, 3, 4], values[2, 3, 4]),
        (mint.broadcast_to(Tensor(values[:1]), (2, 4, 5)), np.broadcast_to(values[:1], (2, 4, 5))),
    ]
    net = nn.Identity()
    net.construct = lambda *tensors: None
    given = [tensor for tensor, _ in cases]
    data = calls(tmp_path, lambda: net(*given, ops.zeros((0, 2))), net, task="tensor")
    *found, empty = data["Cell.Identity.forward.0"]["input_args"]
    for tensor, (source, expected) in zip(found, cases, strict=True):
        assert tensor["dtype"] == str(source.dtype)
        assert_describes(tensor, expected)
        np.testing.assert_array_equal(saved(tmp_path, tensor), expected)
    assert empty["shape"] == [0, 2]


WRITES = {
    "item": lambda x: x.__setitem__((37, 41), 1e6),
    "primitive": lambda x: ops.ScatterNdUpdate()(x, Tensor([[37, 41]]), Tensor([1e6], ms.float32)),
    "function": lambda x: ops.scatter_nd_add(x, Tensor([[37, 41]]), Tensor([1e6], ms.float32)),
    "numpy": lambda x: x.asnumpy().__setitem__((37, 41), 1e6),
}


@pytest.mark.parametrize("level", ["L0", "mix"])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_to_one_element_is_seen(tmp_path, write, level):
    x, net = ms.Parameter(ops.zeros((100, 100))), nn.ReLU()
    data = calls(tmp_path, lambda: (net(x), WRITES[write](x), net(x)), net, level=level)
    assert x.asnumpy().max() == 1e6
    assert [data[f"Cell.ReLU.forward.{n}"]["input_args"][0]["Max"] for n in (0, 1)] == [0, 1e6]


def test_a_parameter_is_not_initialised_by_being_looked_at(tmp_path):
    with nn.utils.no_init_parameters():
        idle = nn.Dense(2, 2)
    net = nn.ReLU()
    net.construct = lambda weight: None
    data = calls(tmp_path, lambda: net(idle.weight), net)
    assert own(data["Cell.ReLU.forward.0"]["input_args"][0])["unread"] == "not initialised"
    assert idle.weight.has_init


@pytest.mark.parametrize("is_classic", [True, False])
def test_an_update_has_the_options_and_the_state_as_pytorch_names_them(tmp_path, is_classic):
    net = nn.SequentialCell(nn.LayerNorm((2,)), nn.Dense(2, 2))
    parameters = net.trainable_params()
    if is_classic:
        optimizer = nn.AdamWeightDecay(parameters, 0.01, eps=1e-8, weight_decay=0.1)
    else:
        optimizer = optim.AdamW(parameters, 0.01, weight_decay=0.1)
    gradients = tuple(ops.full_like(parameter, 2) for parameter in parameters)
    record(tmp_path / "dump", net, lambda _: optimizer(gradients), steps=2)
    first, second = (records(tmp_path / "dump", step) for step in (0, 1))
    assert [name.split(".", 1)[0] for name in second] == ["Optimizer"] * 4
    update = second["Optimizer.1.weight.0.forward"]
    options = update["input_kwargs"]
    assert [options[key]["value"] for key in ("lr", "eps", "weight_decay")] == [0.01, 1e-8, 0.1]
    assert [beta["value"] for beta in options["betas"]] == [0.9, 0.999]
    assert first["Optimizer.1.weight.0.forward"]["input_kwargs"]["state"] == {}
    assert options["state"]["step"]["Max"] == 1
    assert_describes(options["state"]["exp_avg"], np.full((2, 2), 0.2))
    assert_describes(update["output"][0], net[1].weight.asnumpy())
    decay = second["Optimizer.0.gamma.0.forward"]["input_kwargs"]["weight_decay"]["value"]
    assert decay == (0 if is_classic else 0.1)


class UncountedMomentum(nn.Optimizer):
    def __init__(self, parameters):
        super().__init__(0.5, parameters)
        self.momentum, self.moments = 0.9, self.parameters.clone("moments", "zeros")

    def construct(self, gradients):
        for parameter, moment, gradient in zip(
            self.parameters, self.moments, gradients, strict=True
        ):
            ops.assign(moment, self.momentum * moment + gradient)
            ops.assign_sub(parameter, self.get_lr() * moment)


def test_an_optimizer_that_counts_no_steps_has_its_state_and_its_updates_seen(tmp_path):
    net = nn.Dense(2, 2, has_bias=False)
    optimizer = UncountedMomentum(net.trainable_params())
    before = fingerprint_of(optimizer)
    record(tmp_path / "dump", net, lambda _: optimizer((ops.ones((2, 2)),)), steps=2)
    options = records(tmp_path / "dump", 1)["Optimizer.weight.0.forward"]["input_kwargs"]
    assert_describes(options["state"]["momentum_buffer"], np.ones((2, 2)))
    assert fingerprint_of(optimizer) != before


def test_lars_has_the_options_and_the_state_of_the_optimizer_inside():
    inner = nn.Momentum(nn.Dense(2, 2).trainable_params(), 0.5, 0.9, weight_decay=0.1)
    member = members_of(nn.LARS(inner))[0]
    assert member.options == {"lr": 0.5, "momentum": 0.9, "weight_decay": 0.1}
    assert member.state["momentum_buffer"] is inner.moments[0]


def test_seed_all_does_not_end_a_job_that_has_chosen_its_determinism(monkeypatch, capfd):
    def refuse(_is_on):  # As MindSpore does from the second call on.
        raise RuntimeError("can not be set repeatedly")

    monkeypatch.setattr(ms, "set_deterministic", refuse)
    seed_all(7, mode=True)
    assert (ms.get_seed(), os.environ["HCCL_DETERMINISTIC"]) == (7, "false")
    assert "leaves deterministic computing off" in capfd.readouterr().err


def test_selection(tmp_path):
    net, run_step = PROGRAMS["views_and_writes"]()

    def names(title, **settings):
        return list(records(record(tmp_path / title, net, run_step, **settings)))

    assert names("list", level="L1", options={"list": ["Mint.cat"]}) == [
        "Mint.cat.0.forward",
        "Mint.cat.0.backward",
    ]
    scope = ["Cell.first.Dense.forward.0", "Cell.last.Dense.forward.0"]
    assert names("scope", level="L0", options={"scope": scope}) == scope
    core = names("core", level="L1", risk_level="CORE")
    assert {name.rsplit(".", 2)[0] for name in core[1:]} == {
        "Primitive.matmul.MatMul",
        "Output.Function",
    }
    assert names("structure", task="structure") == []
    parents = load(tmp_path / "structure", "construct.json")
    assert parents["Primitive.matmul.MatMul.1.forward"] == "Cell.last.Dense.forward.0"


class Overflowing(nn.Cell):
    def __init__(self, scale):
        super().__init__()
        self.block, self.scale = Block(), scale

    def construct(self, x):
        return ops.exp(self.block(x) * self.scale)


@pytest.mark.parametrize("task", ["overflow_check", "nan_check", "statistics"])
def test_the_call_that_made_an_inf_is_found(tmp_path, task):
    net = Overflowing(1e4)
    record(tmp_path / "dump", net, lambda _: net(batch(0)), task=task)
    if task != "statistics":
        caught = load(tmp_path / "dump")["tensorprobe"]["caught"][0]
        assert (caught["name"], caught["kind"]) == ("Functional.exp.0.forward", "made")
    if task == "overflow_check":
        given = records(tmp_path / "dump")["Functional.exp.0.forward"]["input_args"][0]
        np.testing.assert_array_equal(saved(tmp_path, given), (net.block(batch(0)) * 1e4).asnumpy())
    assert run("find-nan", tmp_path / "dump", "-o", tmp_path / "out").returncode == 1
    finding = json.loads((tmp_path / "out/summary.json").read_text())["findings"][0]
    assert finding["name"] == "Functional.exp.0.forward"
    assert finding["source"].startswith("test_ms_recorder.py:")


def test_a_run_is_checked_against_a_golden_one_as_it_goes(tmp_path):
    net = Overflowing(1.0)
    record(tmp_path / "golden", net, lambda _: net(batch(0)))
    net.scale = 1.5
    options = {"bench_path": str(tmp_path / "golden")}
    record(tmp_path / "dump", net, lambda _: net(batch(0)), task="tensor", options=options)
    caught = load(tmp_path / "dump")["tensorprobe"]["caught"][0]
    assert (caught["name"], caught["kind"]) == ("Tensor.__mul__.0.forward", "differs")
    cause = compare(tmp_path / "dump", tmp_path / "golden", tmp_path / "out").cause
    assert cause["name"] == caught["name"]


def test_saved_values_and_their_gradients(tmp_path):
    def loss(x):
        doubled = x * 2
        capture.save({"doubled": doubled, "rate": 0.5}, "state", True)
        return doubled.square().sum()

    with capturing(tmp_path / "dump", level="debug") as capture:
        ms.grad(loss)(batch(0))
    data, x = load(tmp_path / "dump", "debug.json")["data"], batch(0).asnumpy()
    assert_describes(data["state.0.debug"]["doubled"], 2 * x)
    assert_describes(data["state_grad.0.debug"]["doubled"], 4 * x)


def test_a_registered_function_is_recorded_with_its_insides(tmp_path):
    kernels = SimpleNamespace(fused=lambda x: ops.sin(x) * 2)
    with capturing(tmp_path / "dump") as capture:
        capture.wrap_api(kernels, "fused", "Mine")
        capture.start(Start())
        ms.grad(lambda x: kernels.fused(x))(batch(0))
    data = records(tmp_path / "dump")
    assert "Functional.sin.0.forward" in data
    assert_describes(data["Mine.fused.0.backward"]["output"][0], 2 * np.cos(batch(0).asnumpy()))


def test_dropout_can_be_removed_and_brought_back():
    from mindspore.ops import dropout

    def outputs():
        x = ops.ones((2, 3, 4, 5))
        layers = [kind(p=0.5).set_train() for kind in (nn.Dropout, nn.Dropout2d)]
        compiled = ms.jit(dropped)
        calls = (*layers, dropout, ops.dropout2d, compiled, lambda x: ops.Dropout(0.5)(x)[0])
        return [call(x).asnumpy() for call in calls]

    def dropped(x):
        return ops.dropout(x, p=0.5)

    try:
        seed_all(1, rm_dropout=True)
        assert all((output == 1).all() for output in outputs())
        ones = ops.ones(8)
        assert mint.nn.functional.dropout(ones, 0.5) is mint.nn.Dropout().set_train()(ones) is ones
    finally:
        seed_all(1)
    assert all((output == 0).any() for output in outputs())
