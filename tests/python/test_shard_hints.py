"""The setting `parallel`, and how placements follow calls. One process plays each rank in turn."""

import itertools
import json
import math
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import oracle
from recordings import capturing, load, own, record, records, run, run_python, unpack
from tensorprobe.pytorch._shards import stretches_of
from warm import warm_python

TP, WIDTH = 2, 4


@pytest.fixture(autouse=True)
def two_ranks(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", str(TP))


def heads(x):
    return x.view(*x.shape[:2], -1, WIDTH)


def by_count(x):
    return x.view(*x.shape[:2], x.size(2) // WIDTH, WIDTH)


def attend(x):
    q = heads(x).transpose(1, 2)
    scores = (q @ q.mT / 2).masked_fill(torch.ones(x.size(1), x.size(1)).tril() == 0, -9)
    return torch.matmul(scores.softmax(-1), q).permute(0, 2, 1, 3).flatten(2)


def attend_in_batches(x):
    q = x.transpose(0, 1).reshape(x.size(1), -1, WIDTH).transpose(0, 1)
    return torch.bmm(torch.baddbmm(q[..., :1], q, q.transpose(1, 2)), q)


def rotate(x):
    x = heads(x)
    return x * 0.6 + torch.cat([-x[..., WIDTH // 2 :], x[..., : WIDTH // 2]], dim=-1) * 0.8


def rotate_as_complex(x):
    return torch.view_as_real(torch.view_as_complex(heads(x).unflatten(-1, (-1, 2))) * 1j)


def repeat_heads(x):
    k = heads(x).transpose(1, 2)
    batch, count, length, _ = k.shape
    return k[:, :, None].expand(-1, -1, 3, -1, -1).reshape(batch, 3 * count, length, WIDTH)


def normalise_heads(x):
    x = heads(x)
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1)


def fill(x):
    buffer = torch.zeros(x.shape)
    buffer.copy_(x).mul_(2)
    return torch.add(x, buffer, out=torch.empty(x.shape))


# Each takes [batch, length, heads * WIDTH], and is the same program for any number of heads.
PLACED = [
    attend,
    attend_in_batches,
    rotate,
    rotate_as_complex,
    repeat_heads,
    normalise_heads,
    fill,
    lambda x: F.gelu(x.double()).float() * x,
    lambda x: torch.where(x > 0, x, 0.0).sum(dim=(0, 1)),
    lambda x: by_count(x).permute(2, 0, 3, 1),
    lambda x: by_count(x).split(1, dim=3)[2].transpose(1, 2),
    lambda x: heads(x).repeat_interleave(2, dim=2).transpose(0, 2),
    lambda x: torch.stack(heads(x).unbind(-1), 1),
    lambda x: heads(x).flatten(1, 2).transpose(1, 2),
    lambda x: heads(x).transpose(1, 2).flatten(0, 1).unsqueeze(0).transpose(0, 1).mT,
    lambda x: x.flatten(0, 1).T @ torch.ones(x.size(0) * x.size(1), 3),
    lambda x: F.linear(torch.ones(5, x.size(0) * x.size(1)), x.flatten(0, 1).t(), x[0, -1]),
    lambda x: F.pad(x, (0, 0, 1, 2))[:, ::2].swapaxes(0, 2),
]
UNPLACED = [
    lambda x: x.sum(-1),
    lambda x: heads(x).mean(2, keepdim=True),
    lambda x: x @ x.mT,
    lambda x: x.mT @ x,
    lambda x: x[..., None] * x[..., None, :],
    lambda x: x[..., 1:],
    lambda x: x[..., 0],
    lambda x: x.chunk(2, -1)[0],
    lambda x: torch.cat([x, x], -1),
    lambda x: x.flip(-1),
    lambda x: x[:, :, torch.arange(x.size(2)).flip(0)],
    lambda x: x.clone().copy_(torch.ones(x.shape)),
    lambda x: torch.cumprod(torch.ones(x.shape), 0, out=x.clone()),
    lambda x: F.linear(x, torch.ones(x.size(2), x.size(2))),
]


class Program(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def results_on_ranks(path, functions, shards, hint, **settings):
    """For each function, each rank's record of its result."""
    model = nn.ModuleList(map(Program, functions))
    parallel = {"tp": TP, "modules": {"Program": {"inputs": hint}}}
    found = []
    for rank, inputs in enumerate(shards):

        def run_all(_, inputs=inputs):
            for x, program in itertools.product(inputs, model):
                program(x.clone())

        record(path / "dump", model, run_all, rank=rank, parallel=parallel, **settings)
        data = records(path / "dump", rank=rank)
        found.append([entry["output"][0] for name, entry in data.items() if ".Program." in name])
    return list(zip(*found, strict=True))


def assert_adds_up(shards, whole, what):
    assert {math.prod(own(shard)["global_shape"]) for shard in shards} == {whole.numel()}, what
    total = sum(unpack(own(shard)["sketch"]) for shard in shards)
    assert total == pytest.approx(oracle.sketch(whole.double().numpy()), rel=1e-4, abs=1e-3), what


def test_no_placement_is_wrong_even_with_axes_of_one_element(tmp_path):
    torch.manual_seed(0)
    sizes = list(itertools.product((1, 2), (1, 3), (1, 2)))
    wholes = [torch.randn(batch, length, TP * count * WIDTH) for batch, length, count in sizes]
    shards = [[x.chunk(TP, -1)[rank].contiguous() for x in wholes] for rank in range(TP)]
    results = results_on_ranks(tmp_path, PLACED, shards, -1)
    cases = itertools.product(zip(sizes, wholes, strict=True), enumerate(PLACED))
    placed = 0
    for ((size, x), (index, function)), found in zip(cases, results, strict=True):
        is_placed = all("offset" in own(shard) for shard in found)
        assert is_placed or min(size) == 1, (size, index)
        if is_placed:
            assert_adds_up(found, function(x), (size, index))
        placed += is_placed
    assert placed > 0.75 * len(results)


def test_what_is_not_certain_is_not_placed(tmp_path):
    shards = [[torch.randn(2, 3, 2 * WIDTH)]] * TP
    results = results_on_ranks(tmp_path, UNPLACED, shards, -1)
    assert ["offset" in own(found[1]) for found in results] == [False] * len(UNPLACED)


@pytest.mark.parametrize("on_device", ["0", "1"])
@pytest.mark.parametrize("task", ["statistics", "tensor"])
def test_fused_parts(task, on_device, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORPROBE_HOST_IS_DEVICE", on_device)
    whole = torch.randn(2, 5, 3 * TP * 8)
    shards = [[part.flatten(2)] for part in whole.unflatten(2, (3, -1)).chunk(TP, -1)]
    functions = [
        torch.sin,
        lambda x: x.transpose(0, 2),
        lambda x: x.chunk(3, -1)[1],
        lambda x: x[..., -x.size(2) // 3 * 2 :],
        lambda x: x.view(2, 5, 3, -1, WIDTH).permute(2, 0, 3, 1, 4)[2],
    ]
    results = results_on_ranks(tmp_path, functions, shards, {"axis": -1, "parts": 3}, task=task)
    for index, (function, found) in enumerate(zip(functions, results, strict=True)):
        assert_adds_up(found, function(whole), index)
    second = results[0][1]
    assert [own(second)[key] for key in ("global_shape", "offset", "shard_shape")] == [
        [2, 5, 3, 16],
        [0, 0, 0, 8],
        [2, 5, 3, 8],
    ]
    if task == "tensor":
        saved = torch.load(next(tmp_path.rglob(f"rank1/*/{second['data_name']}")))
        assert torch.equal(saved, shards[1][0].sin())


def test_memory_that_is_used_again_loses_its_placement(tmp_path):
    memory = np.zeros((2, 4), np.float32)
    model = nn.ModuleList([Program(torch.sin), nn.Identity()])

    def run_step(_):
        model[0](torch.from_numpy(memory))
        model[1](torch.from_numpy(memory))

    parallel = {"tp": TP, "modules": {"0": {"inputs": [0]}}}
    found = records(record(tmp_path / "dump", model, run_step, parallel=parallel))
    assert own(found["Module.0.Program.forward.0"]["input_args"][0])["global_shape"] == [4, 4]
    assert "offset" not in own(found["Module.1.Identity.forward.0"]["input_args"][0])


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.w1, self.w2 = (nn.Parameter(torch.ones(2, 4, 6)) for _ in range(2))

    def forward(self, x, *, scale):
        return torch.ones(3), x.sum() * torch.ones(5, 2)


def places(tensors):
    return [(own(one).get("global_shape"), own(one).get("offset")) for one in tensors]


def test_the_long_form(tmp_path):
    model = nn.Sequential(nn.Sequential(Experts()))
    hint = {"parameters": {"w2": None, "w[13]": 2}, "inputs": {"scale": 0}, "outputs": [None, -1]}
    parallel = {"tp": TP, "modules": {"0.0": hint}}

    def run_step(_):
        model[0][0](torch.ones(2), scale=torch.ones(7))

    record(tmp_path / "dump", [model], run_step, rank=1, level="L0", parallel=parallel)
    entry = records(tmp_path / "dump", rank=1)["Module.0.0.0.Experts.forward.0"]
    nowhere = (None, None)
    assert places(entry["parameters"].values()) == [([2, 4, 12], [0, 0, 6]), nowhere]
    assert places([*entry["input_args"], entry["input_kwargs"]["scale"]]) == [nowhere, ([14], [7])]
    assert places(entry["output"]) == [nowhere, ([5, 4], [0, 2])]


def weight_on(rank, path, parallel, **settings):
    model = nn.Linear(2, 3)
    parallel = {"modules": {"Linear": "column"}} | parallel
    record(path, model, lambda _: model(torch.ones(2)), rank=rank, parallel=parallel, **settings)
    return own(records(path, rank=rank)["Module.Linear.forward.0"]["parameters"]["weight"])


@pytest.mark.parametrize(
    ("layout", "indices"),
    [
        ({}, "010101010101"),
        ({"order": "tp-cp-ep-dp-pp"}, "010101010101"),
        ({"order": "pp-dp-tp"}, "000000111111"),
        ({"order": "pp-tp-dp", "pp": 3}, "000111000111"),
        ({"order": "pp-tp-dp", "dp": 3}, "001100110011"),
    ],
)
def test_the_order_of_ranks(layout, indices, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "12")
    offsets = [weight_on(rank, tmp_path / "a", {"tp": 2} | layout)["offset"] for rank in range(12)]
    assert "".join(str(offset[0] // 3) for offset in offsets) == indices


def test_a_single_process_ignores_it(tmp_path, monkeypatch, capfd):
    monkeypatch.delenv("WORLD_SIZE")
    assert "offset" not in weight_on(0, tmp_path / "a", {"tp": 2})
    assert "parallel" not in own(load(tmp_path / "a"))["settings"]
    assert "parallel" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("parallel", "message"),
    [
        ({"tp": 4}, "a job of 2 ranks cannot have its sizes"),
        ({"modules": {"Linaer": "row"}}, '"Linaer" in "parallel" matches the path or class of no'),
        ({"modules": {"Linear": {"style": "column", "parts": 2}}}, "no axis 0 of 2 equal parts"),
        ({"modules": {"Linear": {"style": "column", "parts": [2, 1]}}}, "differ in size"),
        ({"modules": {"Linear": {"parameters": {"weight": 2}}}}, "[3, 2] has no axis 2"),
    ],
)
def test_what_does_not_fit_warns(parallel, message, tmp_path, capfd):
    assert "offset" not in weight_on(1, tmp_path / "a", {"tp": 2} | parallel)
    assert message in capfd.readouterr().err


@pytest.mark.parametrize(
    ("parallel", "message"),
    [
        (2, '"parallel" must be an object'),
        ({}, '"parallel/tp" must be a whole number'),
        ({"tp": 2, "module": {}}, 'has no "module"; did you mean "modules"'),
        ({"tp": 2, "order": "dp-pp"}, 'an order that has "tp"'),
        ({"tp": 2, "order": "tp-tp"}, "each once"),
        ({"tp": 2, "order": "pp-tp-dp"}, 'needs the sizes before "tp" or those after it'),
        ({"tp": 2, "modules": ["fc"]}, '"parallel/modules" must be an object'),
        ({"tp": 2, "modules": {"fc": "col"}}, '"parallel/modules/fc" must be one of "column"'),
        ({"tp": 2, "modules": {"fc": {"parts": 2}}}, 'needs the style "column"'),
        ({"tp": 2, "modules": {"fc": {"parameters": 0}}}, "an object of names and axes"),
        ({"tp": 2, "modules": {"fc": {"inputs": ["last"]}}}, 'fc/inputs/0" must be a whole number'),
    ],
)
def test_a_bad_value_is_refused(parallel, message, tmp_path):
    with pytest.raises(ValueError, match=r"dump\.json: ") as error:
        capturing(tmp_path / "dump", parallel=parallel).__enter__()
    assert message in str(error.value)


PROGRAM = """
import torch
from tensorprobe.pytorch import PrecisionDebugger
hints = {"tp": 2, "modules": {"Linear": "row"}}
debugger = PrecisionDebugger(dump_path="dump", level="L0", parallel=hints)
debugger.start(model := torch.nn.Linear(2, 3))
model(torch.ones(2))
"""


def test_as_an_argument(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    done = run_python(PROGRAM, tmp_path, warm_python())
    entry = records(tmp_path / "dump", rank=1)["Module.Linear.forward.0"]
    assert places(entry["input_args"]) == [([4], [2])], done.stderr


def test_through_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    config = {"dump_path": "dump", "parallel": {"tp": 2, "modules": {"Linear": "column"}}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    program = "import torch; torch.nn.Linear(2, 3)(torch.ones(2)).relu()"
    done = run("run", "--config", "config.json", "--", sys.executable, "-c", program, cwd=tmp_path)
    entry = records(tmp_path / "dump", rank=1)["Tensor.relu.0.forward"]
    assert places(entry["output"]) == [([6], [3])], done.stderr


def test_the_stretches_of_a_dtensor_are_its_indices():
    def chunk(indices, count, index):
        return (*indices.chunk(count), *[indices[:0]] * count)[index]

    random, regular = np.random.default_rng(0), 0
    for _ in range(300):
        extent = int(random.choice([3, 10, 24, 30, 48]))
        indices, divisions = torch.arange(extent), []
        for count, pieces in random.integers((2, 1), (5, 4), (random.integers(1, 3), 2)).tolist():
            divisions.append((count, index := int(random.integers(count)), pieces))
            parts = [chunk(chunk(indices, pieces, at), count, index) for at in range(pieces)]
            indices = torch.cat(parts)
        if stretches := stretches_of(extent, tuple(divisions)):
            box = tuple(slice(first, first + length) for length, _, first in stretches)
            whole = torch.arange(extent).view([size for _, size, _ in stretches])
            assert whole[box].flatten().tolist() == indices.tolist()
        regular += bool(stretches)
    assert regular > 200
