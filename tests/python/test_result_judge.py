"""Properties of the judge of single calls, and of the inputs that are rebuilt for it."""

import math

import pytest
import torch
import torch.nn.functional as F

from tensorprobe import _core
from tensorprobe.pytorch._host import view_of
from tensorprobe.pytorch._replay.judgement import FORWARD, Products, judge
from tensorprobe.pytorch._replay.live import invocation_of
from tensorprobe.pytorch._replay.operators import Operator

DTYPES = [torch.float32, torch.bfloat16, torch.float16]
OPERATORS = {
    "mul": lambda x, y: x * y,
    "exp": lambda x, y: x.exp(),
    "gelu": lambda x, y: F.gelu(x),
    "matmul": lambda x, y: x @ y.T,
    "softmax": lambda x, y: x.softmax(-1),
    "layer_norm": lambda x, y: F.layer_norm(x, x.shape[1:], y[0]),
    "sum": lambda x, y: x.sum(1),
}


def verdict(function, inputs, result):
    call = invocation_of(Operator("any", function, function, None), inputs, {}, torch.clone)
    (judged,) = judge(call, {FORWARD: [result]}, Products(False, False))[FORWARD]
    return judged.judge.outcome()["result"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", OPERATORS)
def test_rounding_passes_and_a_fault_fails_at_any_scale(name, dtype):
    function = OPERATORS[name]
    for seed in range(8):
        torch.manual_seed(seed)
        shape = torch.randint(8, 90, (2,)).tolist()
        scale = 10 ** -(torch.rand(()).item() * (2 if dtype == torch.float16 else 6))
        inputs = tuple((torch.randn(2, *shape) * scale).to(dtype))
        exact = function(*(one.double() for one in inputs))
        assert verdict(function, inputs, exact.to(dtype)) == "passed"
        assert verdict(function, inputs, function(*inputs)) == "passed"
        off = exact * (1 + 32 * torch.finfo(dtype).eps)
        assert verdict(function, inputs, off.to(dtype)) == "inaccurate"
        for value, result in (
            (0, "inaccurate"),
            (math.nan, "nan_or_inf"),
            (math.inf, "nan_or_inf"),
        ):
            one_wrong = exact.to(dtype).flatten().index_fill(0, exact.abs().argmax(), value)
            assert verdict(function, inputs, one_wrong.view(exact.shape)) == result


def test_an_overflow_that_the_dtype_forces_is_no_fault_of_the_kernel():
    x = torch.tensor([1.0, 12.0, math.nan]).half()
    assert verdict(torch.exp, (x,), x.exp()) == "passed"
    assert verdict(torch.exp, (x,), x.exp().nan_to_num(math.nan)) == "inaccurate"
    assert verdict(torch.exp, (x,), x.exp().nan_to_num(0, math.inf)) == "nan_or_inf"


def test_any_of_equal_maxima_may_be_chosen():
    x = torch.tensor([1.0, 3.0, 3.0, 2.0])
    verdicts = [verdict(torch.argmax, (x,), torch.tensor(at)) for at in range(4)]
    assert verdicts == ["inaccurate", "passed", "passed", "inaccurate"]


def test_tied_values_may_come_in_any_order_but_each_once():
    x = torch.tensor([[2, 1, 2, 1]])
    orders = {(3, 1, 2, 0): "passed", (1, 1, 0, 2): "inaccurate", (0, 2, 1, 3): "inaccurate"}
    for order, result in orders.items():
        assert verdict(torch.argsort, (x,), torch.tensor([order])) == result


def test_an_unsorted_top_k_may_come_in_any_order():
    def top(x):
        return x.topk(2, sorted=False).indices

    orders = {(0, 2): "passed", (2, 0): "passed", (2, 1): "inaccurate", (2, 9): "inaccurate"}
    for order, result in orders.items():
        assert verdict(top, (torch.tensor([5.0, 1.0, 7.0]),), torch.tensor(order)) == result


@pytest.mark.parametrize("function", [torch.linalg.eigh, torch.linalg.svd])
def test_vectors_of_a_decomposition_may_have_either_sign(function):
    x = torch.randn(6, 6)
    call = invocation_of(Operator("any", function, function, None), (x @ x.T,), {}, torch.clone)
    for factor, result in ((-1, "passed"), (-1.01, "inaccurate")):
        found = [one * factor if one.dim() == 2 else one for one in function(x @ x.T)]
        judged = judge(call, {FORWARD: found}, Products(False, False))[FORWARD]
        vectors = [one.judge.outcome() for one in judged if one.result.dim() == 2]
        assert {outcome["result"] for outcome in vectors} == {result}


def test_long_integers_are_compared_to_the_last_digit():
    x = torch.tensor([2**60])
    assert verdict(torch.neg, (x,), 1 - x) == "inaccurate"


def statistics(values):
    return [getattr(values.double(), name)().item() for name in ("min", "max", "mean", "norm")]


def rebuilt(original, seed=0):
    recipe = dict(zip(("min", "max", "mean", "norm"), statistics(original), strict=True))
    values = torch.empty(original.shape, dtype=torch.float64)
    _core.rebuild(recipe | {"dtype": str(original.dtype), "seed": seed}, view_of(values))
    return values.to(original.dtype)


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x * 1e-5,
        lambda x: x + 300,
        lambda x: x.exp().square(),
        lambda x: x.relu(),
        lambda x: x.softmax(0),
        lambda x: x.sigmoid(),
        lambda x: x.index_fill(0, torch.tensor(0), -500),
    ],
)
def test_rebuilt_values_have_the_recorded_statistics(form):
    for seed in range(20):
        torch.manual_seed(seed)
        original = form(torch.randn(int(torch.randint(16, 3000, ()))))
        typical = original.square().mean().sqrt().item()
        copy = rebuilt(original, seed)
        assert statistics(copy) == pytest.approx(statistics(original), rel=1e-3, abs=1e-3 * typical)
        assert copy.equal(rebuilt(original, seed)) and not copy.equal(rebuilt(original, seed + 1))


@pytest.mark.parametrize("hidden", [-math.inf, torch.finfo(torch.float32).min, True])
def test_a_causal_mask_is_rebuilt_as_one(hidden):
    mask = torch.full((2, 1, 9, 9), hidden).triu(1)
    assert rebuilt(mask).equal(mask)
