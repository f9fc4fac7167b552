"""Where the report puts causes that are not one pair of differing results."""

import pytest
import torch

from recordings import compare, run
from small_job import against_clean, recorded, with_activation

TALL = 4000


def causes(report):
    report.press("2")
    report.click("Expand all")
    lines = report.lines()
    return [line for line in lines if line["status"] == "cause" and line["open"] is None]


def test_a_frozen_weight(tmp_path, open_report):
    answer = against_clean(tmp_path, lambda job: job.linear.weight.requires_grad_(False), steps=1)
    report = open_report(answer.folder, height=TALL)
    assert report.page.locator(".callout text").text_content().endswith("100%")
    report.click("Show in the model")
    assert report.record.locator(".message").text_content() == answer.cause["message"]


@pytest.mark.parametrize("is_in_target", [True, False])
def test_a_call_of_one_run_is_the_only_cause(is_in_target, tmp_path, open_report):
    more = with_activation(lambda x: torch.nn.functional.gelu(x).tanh())
    runs = [recorded(tmp_path / "plain", steps=1, task="tensor")]
    runs.insert(not is_in_target, recorded(tmp_path / "more", more, steps=1, task="tensor"))
    answer = compare(*runs, tmp_path / "out")
    report = open_report(answer.folder, height=TALL)
    drawn = report.section("Inside the tensor").locator("code").first.text_content()
    assert drawn.startswith("Module.1.2.Activation.forward.0 ")
    (line,) = causes(report)
    assert line["name"] == answer.cause["name"] == "Tensor.tanh.0.forward"
    assert line["figure"] in answer.cause["message"]


def test_a_harmful_negative_infinity_is_no_mask(tmp_path, open_report):
    dump = recorded(tmp_path / "dump", with_activation(lambda x: (x * 0).log()), steps=1)
    assert run("find-nan", dump, "-o", tmp_path).returncode == 1
    (line,) = causes(open_report(tmp_path, height=TALL))
    assert (line["name"], line["tags"]) == ("Tensor.log.0.forward", ["NaN born"])


def test_uninitialised_memory_leaves_a_step_sound(tmp_path, open_report):
    change = with_activation(lambda x: torch.empty_like(x).copy_(x))
    dump = recorded(tmp_path / "dump", change, steps=1)
    report = open_report(compare(dump, dump, tmp_path / "out").folder, height=TALL)
    report.press("2")
    assert {line["status"] for line in report.lines()} == {"pass"}


def test_a_structure_recording_has_its_tree(tmp_path, open_report):
    dump = recorded(tmp_path / "dump", steps=1, task="structure")
    assert run("graph_visualize", "-tp", dump, "-o", tmp_path).returncode == 0
    report = open_report(tmp_path, height=TALL)
    report.click(report.page.get_by_text("See the model's tree"))
    report.click("Expand all")
    gelu = next(line for line in report.lines() if line["name"] == "Functional.gelu.0.forward")
    assert (gelu["depth"], gelu["status"]) == (4, "unchecked")
