"""The mappings, their draft and msprobe's entry points, across frameworks."""

import json
import shlex

import mindspore as ms
import numpy as np
import pytest
import torch
import yaml
from mindspore import nn, ops

import ms_recordings
import recordings
import tensorprobe
from port_runs import example
from recordings import compare, run
from tensorprobe.mindspore import ms_compare, ms_compare_distributed

GENERATOR = np.random.default_rng(0)
X, UP, GATE = GENERATOR.standard_normal((3, 8, 8), np.float32)


class Mlp(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.gate = (torch.nn.Linear(8, 8, bias=False) for _ in range(2))
        self.up.weight.data, self.gate.weight.data = torch.tensor(UP), torch.tensor(GATE)

    def forward(self, x):
        return torch.sub(self.up(x), self.gate(x))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = Mlp()

    def forward(self, x):
        return self.mlp(x)


class FeedForward(nn.Cell):
    def __init__(self, gain):
        super().__init__()
        self.w1 = nn.Dense(8, 8, ms.Tensor(UP), has_bias=False)
        self.w2 = nn.Dense(8, 8, ms.Tensor(gain * GATE), has_bias=False)

    def construct(self, x):
        gate = self.w2(x)
        return ops.subtract(self.w1(x), gate)


class Network(nn.Cell):
    def __init__(self, gain):
        super().__init__()
        self.ffn = FeedForward(gain)

    def construct(self, x):
        return self.ffn(x)


def renamed(folder, level, gain=1):
    """The same model under other names, whose two layers look alike and run in the other order."""
    source, ported = Model(), Network(gain)
    gradients = ms.grad(lambda x: ported(x).sum(), None, ported.trainable_params())
    return (
        ms_recordings.record(
            folder / "port", ported, lambda _: gradients(ms.Tensor(X)), level=level
        ),
        recordings.record(
            folder / "original",
            source,
            lambda _: source(torch.tensor(X)).sum().backward(),
            level=level,
        ),
    )


def with_file(runs, flag, text):
    path = runs[0].with_name("mapping.yaml")
    path.write_text(text)
    return compare(*runs, path.with_name("mapped"), flag, path)


def partners(answer):
    return {row["NPU Name"]: row["Bench Name"] for row in answer.rows}


@pytest.mark.parametrize("level", ["mix", "L0", "L1"])
@pytest.mark.parametrize("order", [1, -1])
def test_the_draft_is_usable_as_it_is(level, order, tmp_path):
    runs = renamed(tmp_path, level)[::order]
    answer = compare(*runs, tmp_path / "first")
    draft = tmp_path / "first" / "draft_mapping.yaml"
    assert answer.summary["next"] in answer.out
    paths = [
        tuple(name.rpartition(".")[0] for name in entry)[::order]
        for entry in yaml.safe_load(draft.read_text()).items()
    ]
    assert sorted(paths) == [("ffn", "mlp"), ("ffn.w1", "mlp.up"), ("ffn.w2", "mlp.gate")]

    done = run(*shlex.split(answer.summary["next"])[1:], cwd=tmp_path)
    summary = json.loads((tmp_path / "output" / "summary.json").read_text())
    assert (done.returncode, summary["verdict"], summary["next"]) == (0, "within_noise", None)
    if level != "L1":  # There the calls pair without their modules.
        assert summary["coverage"]["compared"] > answer.summary["coverage"]["compared"]


@pytest.mark.parametrize(
    ("flag", "text"),
    [
        (
            "-cm",
            "ffn.w1.Dense: mlp.up.Linear\nCell.ffn.w2.Dense: Module.mlp.gate.Linear\nffn.: mlp.",
        ),
        ("-lm", "TopLayer: {ffn: mlp}\nFeedForward: {w1: up, w2: gate}"),
        (
            "-dm",
            "Cell.ffn.w1.Dense.forward.0: Module.mlp.up.Linear.forward.0\n"
            "Cell.ffn.w2.Dense.forward.0: Module.mlp.gate.Linear.forward.0",
        ),
    ],
)
def test_a_mapping_shows_the_wrong_weight(flag, text, tmp_path):
    answer = with_file(renamed(tmp_path, "L0", gain=1.01), flag, text)
    assert (answer.cause["kind"], answer.cause["module"]) == ("weights", "ffn.w2")
    assert (
        partners(answer)["Cell.ffn.w1.Dense.forward.0.parameters.weight"]
        == "Module.mlp.up.Linear.forward.0.parameters.weight"
    )


def test_an_api_mapping_pairs_operators_and_their_arguments(tmp_path):
    runs = (
        ms_recordings.record(
            tmp_path / "port", None, lambda _: ops.less(ms.Tensor(X), ms.Tensor(UP)), level="L1"
        ),
        recordings.record(
            tmp_path / "original",
            None,
            lambda _: torch.gt(*map(torch.from_numpy, (UP, X))),
            level="L1",
        ),
    )
    entry = "- {ms_api: Functional.less, pt_api: Torch.gt, ms_args: [0, 1], pt_args: %s}"
    answer = with_file(runs, "-am", entry % [1, 0])
    assert answer.verdict == "within_noise", answer.out + answer.err
    assert partners(answer)["Functional.less.0.forward.input.0"] == "Torch.gt.0.forward.input.1"
    assert with_file(runs, "-am", entry % [0, 1]).verdict == "diverged"


def test_a_wrapper_and_an_unused_parameter_are_no_differences(tmp_path):
    source, ported = Mlp(), nn.Dense(8, 8, ms.Tensor(UP), has_bias=False)
    holder = nn.SequentialCell()
    holder.up, holder.gate = ported, nn.Dense(8, 8, ms.Tensor(GATE), has_bias=False)
    holder.construct = lambda x: holder.up(x)
    source.forward = lambda x: source.up(x)
    wrapper = nn.WithLossCell(holder, nn.MSELoss())
    optimizer = nn.SGD(wrapper.trainable_params(), 0.1)
    gradients = ms.grad(wrapper, None, optimizer.parameters)
    descent = torch.optim.SGD(source.parameters(), 0.1)

    def train(_):
        torch.nn.functional.mse_loss(source(torch.tensor(X)), torch.tensor(GATE)).backward()
        descent.step()

    runs = (
        ms_recordings.record(
            tmp_path / "port",
            wrapper,
            lambda _: optimizer(gradients(ms.Tensor(X), ms.Tensor(GATE))),
        ),
        recordings.record(tmp_path / "original", source, train),
    )
    for order in (1, -1):
        answer = tensorprobe.compare(*runs[::order])
        assert answer.verdict == "within_noise", (answer.findings, answer.problems)


def test_msprobes_functions_and_command(tmp_path):
    ported, source = (example(name, steps=1) / "step0" for name in ("gelu", "original"))
    paths = {"npu": str(ported / "rank0/dump.json"), "bench": str(source / "rank0/dump.json")}
    ms_compare(
        {f"{side}_json_path": path for side, path in paths.items()},
        tmp_path / "one",
        stack_mode=True,
        cell_mapping=True,
        api_mapping=True,
    )
    ms_compare_distributed(ported, source, tmp_path / "ranks", layer_mapping=None)
    given = tmp_path / "compare.json"
    given.write_text(json.dumps({f"{side}_path": path for side, path in paths.items()}))
    run("-f", "mindspore", "compare", "-i", given, "-o", tmp_path / "command", "-am", "-cm")
    for name in ("one", "ranks", "command"):
        summary = json.loads((tmp_path / name / "summary.json").read_text())
        assert summary["findings"][0]["module"] == "blocks.0.mlp.1"
        assert len(list((tmp_path / name).glob("compare_result*.xlsx"))) == 1


def test_find_nan_knows_mindspores_operators(tmp_path):
    class Ratio(nn.Cell):
        def __init__(self):
            super().__init__()
            self.divide = ops.RealDiv()

        def construct(self, x):
            return self.divide(x, ops.relu(x))

    net = Ratio()
    path = ms_recordings.record(tmp_path / "run", net, lambda _: net(ms.Tensor(X)), task="tensor")
    done = run("find-nan", path, "-o", tmp_path / "out")
    assert done.returncode == 1
    assert "Primitive.divide.RealDiv made" in done.stdout
    assert "a division by 0" in " ".join(done.stdout.split())
    assert "numpy.load" in done.stdout
