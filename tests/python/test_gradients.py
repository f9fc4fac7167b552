"""Backward records against plain autograd."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from recordings import record, records


class Lambda(nn.Module):
    def __init__(self, function, **children):
        super().__init__()
        self.function = function
        for name, child in children.items():
            setattr(self, name, child)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


class Recording:
    def __init__(self, folder, model, work, **settings):
        self.path = record(folder / "dump", model, lambda _: work(), task="tensor", **settings)
        self.records = records(self.path)

    def tensors(self, name, side):
        folder = self.path / "step0/rank0/dump_tensor_data"
        entries = self.records[name][side]
        return [entry and torch.load(folder / entry["data_name"]) for entry in entries]

    def check(self, name, function):
        """The record's outputs are what autograd gives for its forward inputs and its inputs."""
        forward = self.records[name]["tensorprobe"]["forward"]
        arguments = self.records[forward]["input_args"]
        arguments = [*arguments, *self.records[forward]["input_kwargs"].values()]
        entries = [entry for entry in arguments if "dtype" in (entry or {})]
        folder = self.path / "step0/rank0/dump_tensor_data"
        inputs = [
            torch.load(folder / entry["data_name"]).requires_grad_(entry["requires_grad"])
            for entry in entries
        ]
        outputs = function(*(tensor.clone() for tensor in inputs))
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        pairs = zip(outputs, self.tensors(name, "input"), strict=True)
        sum((output * given).sum() for output, given in pairs if given is not None).backward()
        torch.testing.assert_close(self.tensors(name, "output"), [tensor.grad for tensor in inputs])


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def loss(*tensors):
    sum((tensor.float() * torch.randn(tensor.shape)).sum() for tensor in tensors).backward()


@pytest.mark.parametrize(
    ("name", "function", "shapes"),
    [
        ("Functional.linear", F.linear, [(2, 3, 4), (5, 4), (5,)]),
        ("Functional.layer_norm", lambda x, w: F.layer_norm(x, (4,), w), [(3, 4), (4,)]),
        ("Tensor.__add__", lambda a, b: a + b, [(3, 4), (4,)]),
        ("Torch.einsum", lambda a, b: torch.einsum("bij,bkj->bik", a, b), [(2, 3, 4), (2, 5, 4)]),
        ("Functional.normalize", F.normalize, [(3, 4)]),
        ("Torch.var_mean", lambda x: torch.var_mean(x, 1), [(3, 4)]),
        (
            "Functional.scaled_dot_product_attention",
            F.scaled_dot_product_attention,
            [(2, 3, 4)] * 3,
        ),
    ],
)
@pytest.mark.parametrize("are_leaves", [True, False])
def test_call_gives_its_own_share_in_the_order_of_its_inputs(
    name, function, shapes, are_leaves, tmp_path
):
    inputs = [leaf(*shape) if are_leaves else leaf(*shape).sin() for shape in shapes]

    def work():
        result = function(*inputs)
        loss(*(result if isinstance(result, tuple) else [result]), *inputs)

    Recording(tmp_path, None, work).check(f"{name}.0.backward", function)


def test_unused_output_and_constant_input_are_null(tmp_path):
    x, constant = leaf(4, 3), torch.randn(2, 3)
    recording = Recording(tmp_path, None, lambda: loss(constant * x.chunk(2)[1]))
    assert recording.tensors("Tensor.chunk.0.backward", "input")[0] is None
    recording.check("Tensor.chunk.0.backward", lambda x: x.chunk(2))
    recording.check("Tensor.__mul__.0.backward", torch.mul)


@pytest.mark.parametrize("level", ["L0", "mix"])
def test_module_sums_its_own_uses_of_an_input_only(level, tmp_path):
    block = Lambda(
        lambda m, x: (m.a(x) * m.b(x) + x, x.cos()), a=nn.Linear(4, 4), b=nn.Linear(4, 4)
    )

    def body(m, x):
        hidden = x.tanh()
        return hidden.sin() + m.block(hidden)[0] + hidden.exp()

    model, x = Lambda(body, block=block), leaf(3, 4)
    recording = Recording(tmp_path, model, lambda: loss(model(x)), level=level)
    gradients = recording.records["Module.block.a.Linear.parameters_grad.0"]
    assert gradients["weight"][0]["Max"] == block.a.weight.grad.max()
    assert gradients["bias"][0]["Min"] == block.a.bias.grad.min()
    recording.check("Module.block.Lambda.backward.0", block)
    names = list(recording.records)
    assert names.index("Module.block.Lambda.backward.0") < names.index("Module.Lambda.backward.0")


def test_changes_in_place_on_views(tmp_path):
    x, weight, factor = leaf(2, 3, 4), leaf(6, 4), leaf(3)

    def work():
        hidden = F.linear(x, weight, weight[:, 0])
        hidden[..., 1::2].mul_(factor)
        loss(hidden)

    recording = Recording(tmp_path, None, work)
    recording.check("Tensor.mul_.0.backward", torch.mul)
    recording.check("Functional.linear.0.backward", F.linear)


def test_weight_that_autocast_casts_once_for_two_calls(tmp_path):
    layer, x = nn.Linear(4, 4), leaf(3, 4)

    def work():
        with torch.autocast("cpu"):
            result = layer(layer(x))
        loss(result)

    recording = Recording(tmp_path, layer, work)
    for call in (0, 1):
        recording.check(f"Functional.linear.{call}.backward", torch.autocast("cpu")(F.linear))


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, label, factor):
        ctx.save_for_backward(x, factor)
        return x * factor

    @staticmethod
    def backward(ctx, gradient):
        x, factor = ctx.saved_tensors
        return gradient * factor, None, (gradient * x).sum(0)


class ScaleWithSetup(Scale):
    @staticmethod
    def forward(x, label, factor):
        return x * factor

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0], inputs[2])


@pytest.mark.parametrize("function", [Scale, ScaleWithSetup])
def test_custom_function_even_if_bound_early(function, tmp_path):
    apply, x, factor = function.apply, leaf(3, 4), leaf(4)
    recording = Recording(tmp_path, None, lambda: loss(apply(x, "text", factor)))
    stem = f"Function.{function.__name__}.0"
    recording.check(f"{stem}.backward", torch.mul)
    forward = recording.records[f"{stem}.forward"]
    assert forward["input_args"][1] == {"type": "str", "value": "text"}
    assert forward["tensorprobe"]["operator"] == f"{__name__}.{function.__name__}.apply"
    inside = recording.records["Tensor.sum.1.forward"]
    assert inside["tensorprobe"]["phase"] == "backward"


@pytest.mark.parametrize("reentrant", [True, False])
def test_recomputation_is_marked(reentrant, tmp_path):
    model, x = nn.Sequential(nn.Tanh(), nn.Linear(4, 4)), leaf(3, 4)
    recording = Recording(
        tmp_path, model, lambda: loss(checkpoint(model, x, use_reentrant=reentrant))
    )
    marks = [recording.records[f"Torch.tanh.{call}.forward"].get("is_recompute") for call in (0, 1)]
    assert marks == [None, True]
    recording.check(f"Torch.tanh.{int(reentrant)}.backward", torch.tanh)


def test_each_pass_through_a_graph_gets_a_record(tmp_path):
    layer = nn.Linear(2, 1)

    def work():
        result = layer(torch.ones(2)).sum()
        result.backward(retain_graph=True)
        (3 * result).backward()

    found = Recording(tmp_path, layer, work).records
    biases = [found[f"Module.Linear.parameters_grad.{k}"]["bias"][0]["Max"] for k in (0, 1)]
    assert biases == [1, 3]
    assert [found[f"Functional.linear.{k}.backward"]["input"][0]["Max"] for k in (0, 1)] == [1, 3]
