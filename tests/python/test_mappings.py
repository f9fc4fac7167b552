"""msprobe's four kinds of mapping file."""

import pytest
import torch
import torch.nn.functional as F
import yaml
from torch import nn

from recordings import compare, record
from tables import only


class Block(nn.Module):
    def __init__(self, names):
        super().__init__()
        self.names = names
        for name in names:
            self.add_module(name, nn.Linear(8, 8))

    def forward(self, x, order):
        results = {index: getattr(self, self.names[index])(x) for index in order}
        return results[0] - 2 * results[1]


def recorded(path, top, names, order, change=lambda block: None):
    """Two layers that look alike, so only a mapping can say which is which."""
    torch.manual_seed(0)
    model, x = nn.ModuleDict({top: Block(names)}), torch.randn(4, 8)
    change(model[top])
    return record(path, model, lambda _: model[top](x, order).sum().backward(), level="L0")


def mapped(target, golden, flag, text):
    path = target.with_name("mapping.yaml")
    path.write_text(text)
    return compare(target, golden, target.with_name("out"), flag, path)


def partners(answer):
    return {row["NPU Name"]: row["Bench Name"] for row in answer.rows}


MODULE_MAPPINGS = [
    ("-cm", "net.a.Linear: body.up.Linear\nnet.b.Linear: body.gate.Linear\nnet.Block: body.Block"),
    ("--cell_mapping", "\ufeffnet.: body.\r.a.: .up.\r.b.: .gate.\r"),
    ("-lm", "TopLayer:\n  net: body\nBlock:\n  a: up\n  b: gate\n"),
    ("--layer_mapping", "Cell: {net.a: body.up, net.b: body.gate, net: body}"),
]


@pytest.mark.parametrize(("flag", "text"), MODULE_MAPPINGS)
def test_modules_are_renamed(flag, text, tmp_path):
    golden = recorded(tmp_path / "golden", "body", ["up", "gate"], [0, 1])
    target = recorded(tmp_path / "target", "net", ["a", "b"], [1, 0])
    answer = mapped(target, golden, flag, text)
    assert answer.verdict == "within_noise", answer.out + answer.err
    for row in ("forward.0.output.0", "backward.0.input.0", "parameters_grad.0.weight"):
        assert partners(answer)[f"Module.net.b.Linear.{row}"] == f"Module.body.gate.Linear.{row}"

    faulty = recorded(tmp_path / "bad", "net", ["a", "b"], [1, 0], lambda b: b.a.bias.data.add_(1))
    cause = mapped(faulty, golden, flag, text).cause
    assert (cause["kind"], cause["module"]) == ("weights", "net.a")


def test_a_layer_mapping_writes_a_data_mapping_that_does_the_same(tmp_path):
    golden = recorded(tmp_path / "golden", "body", ["up", "gate"], [0, 1])
    target = recorded(tmp_path / "target", "net", ["a", "b"], [1, 0])
    by_layers = partners(mapped(target, golden, *MODULE_MAPPINGS[2]))
    text = only(tmp_path / "out", "data_mapping*.yaml").read_text()
    assert yaml.safe_load(text) == by_layers
    answer = mapped(target, golden, "-dm", text + "no.such.row: other\n")
    assert (answer.verdict, partners(answer)) == ("within_noise", by_layers)
    assert "no.such.row" in answer.out


def test_an_api_mapping_renames_an_operator_and_reorders_its_arguments(tmp_path):
    x, y = torch.randn(2, 5, 6)
    target = record(tmp_path / "target", None, lambda _: F.relu(torch.rsub(y, x)), level="L1")
    golden = record(tmp_path / "golden", None, lambda _: F.relu(torch.sub(x, y)), level="L1")
    text = "- {ms_api: Torch.rsub, pt_api: Torch.sub, ms_args: [0, 1], pt_args: [1, 0]}"
    answer = mapped(target, golden, "-am", text)
    assert answer.verdict == "within_noise"
    assert partners(answer)["Torch.rsub.0.forward.input.0"] == "Torch.sub.0.forward.input.1"
    assert {row["Result"] for row in answer.rows} == {"pass"}


@pytest.mark.parametrize(
    ("flag", "text", "cause"),
    [
        ("-dm", "a: [b", "not valid YAML near line"),
        ("-dm", "- a", "expected lines of the form"),
        ("-cm", "a: b\na: c", "'a' is mapped twice"),
        ("-lm", "Block: a", "expected lines of the form"),
        ("-am", "- {ms_api: a, pt_api: b, ms_args: [0]}", "equal in length"),
        ("-am", "- {ms_api: a, pt_apj: b}", "pt_api"),
    ],
)
def test_a_bad_mapping_is_named(flag, text, cause, tmp_path):
    answer = mapped(tmp_path / "target", tmp_path / "golden", flag, text)
    assert (answer.status, "mapping.yaml" in answer.err, cause in answer.err) == (2, True, True)


@pytest.mark.parametrize("flag", ["-cm", "-dm", "-am", "-lm"])
def test_an_empty_mapping_is_pointed_out(flag, tmp_path):
    run = recorded(tmp_path / "run", "net", "ab", (0, 1))
    answer = mapped(run, run, flag, "# Nothing yet.\n")
    assert answer.status == 0
    assert "mapping.yaml: the mapping is empty" in answer.err
