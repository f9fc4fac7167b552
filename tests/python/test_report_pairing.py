"""Records that are paired by hand in the report become mapping files that compare takes."""

import torch
import yaml
from torch import nn

from recordings import compare, record


def saved(report, name, folder):
    with report.page.expect_download() as download:
        report.click(f"Save {name}")
    assert download.value.suggested_filename == name
    download.value.save_as(folder / name)
    return folder / name


def test_two_calls_are_paired_with_their_gradients(open_report, tmp_path):
    x = torch.randn(5, 6, requires_grad=True)
    record(tmp_path / "target", None, lambda _: (x.pow(2) + x.sin().exp()).sum().backward())
    record(tmp_path / "golden", None, lambda _: (x.sin().exp() + torch.square(x)).sum().backward())
    sides = tmp_path / "target", tmp_path / "golden"
    (tmp_path / "given.yaml").write_text("Tensor.sin.0.forward: Tensor.sin.0.forward\n")
    before = compare(*sides, tmp_path / "before", "-dm", tmp_path / "given.yaml")
    assert before.summary["coverage"]["target_only"] == 2

    report = open_report(before.folder, "view=model")
    report.select("Tensor.pow.0.forward")
    report.click("Pair with Torch.square.0.forward")
    assert [line["golden"] for line in report.lines() if line["target"] == "pow"] == ["square"]
    assert report.rows("Outputs", "tr.target")[0][1:] == report.rows("Outputs", "tr.golden")[0][1:]
    path = saved(report, "data_mapping.yaml", tmp_path)
    assert list(yaml.safe_load(path.read_text())) == [
        "Tensor.sin.0.forward",
        "Tensor.pow.0.forward",
        "Tensor.pow.0.backward",
    ]
    after = compare(*sides, tmp_path / "after", "--data_mapping", path)
    coverage = after.summary["coverage"]
    assert (after.status, coverage["target_only"], coverage["golden_only"]) == (0, 0, 0)

    report.click("Unpair")
    assert report.section("Pairs").count() == 0


class Cube(nn.Module):
    def forward(self, x):
        return x * x * x


class Power(nn.Module):
    def forward(self, x):
        return x**3


def test_two_modules_are_paired_by_their_paths(open_report, tmp_path):
    odd = 'a: "b" #\u2028é'
    for side, name, kind in (("target", odd, Cube), ("golden", "power", Power)):
        torch.manual_seed(0)
        model, x = nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 2)), torch.randn(4, 6)
        model.add_module(name, kind())
        record(tmp_path / side, model, lambda _, m=model, x=x: m(x).sum().backward(), level="L0")
    sides = tmp_path / "target", tmp_path / "golden"
    before = compare(*sides, tmp_path / "before")
    assert before.summary["coverage"]["target_only"] == 2

    report = open_report(before.folder, "view=model")
    report.select("Module.power.Power.forward.0")
    report.click(report.section("Pair by hand").get_by_role("button", name="Pair with"))
    path = saved(report, "cell_mapping.yaml", tmp_path)
    assert yaml.safe_load(path.read_text()) == {f"{odd}.Cube": "power.Power"}
    after = compare(*sides, tmp_path / "after", "--cell_mapping", path)
    assert (after.status, after.summary["coverage"]["target_only"]) == (0, 0)
