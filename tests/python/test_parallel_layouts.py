"""A fault on one of four gloo ranks is blamed on that rank, and on no other."""

import shutil

import pytest
import torch

from gloo_ranks import launch_ranks
from parallel_layouts import FAULTY_RANK, FAULTY_STEP, LAYOUTS, blocks
from recordings import compare, record


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    return launch_ranks("parallel_layouts.py", tmp_path_factory.mktemp("layouts"))


def against_golden(dumps, layout, variant):
    return compare(dumps / f"{layout}-{variant}", dumps / f"{layout}-golden", dumps / "out")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rounding_is_no_fault(dumps, layout):
    answer = against_golden(dumps, layout, "rounded")
    assert (answer.status, answer.verdict) == (0, "within_noise"), answer.out + answer.err


@pytest.mark.parametrize(
    ("layout", "phase"),
    [(layout, "forward") for layout in LAYOUTS]
    + [(layout, "backward") for layout in LAYOUTS if layout != "early_pipeline"],
)
def test_the_rank_of_birth_is_blamed(dumps, layout, phase):
    answer = against_golden(dumps, layout, phase)
    cause = answer.cause
    assert (cause["rank"], cause["step"], cause["phase"]) == (FAULTY_RANK, FAULTY_STEP, phase)
    assert cause["module"].removeprefix("module.") == "1.act"
    assert len(answer.summary["findings"]) == 1, answer.out
    assert len(cause["consequences"]["ranks"]) > 1 or layout == "early_pipeline"  # Its run ends.


def test_a_wrong_reduction_is_one_cause_on_all_ranks(dumps):
    answer = against_golden(dumps, "tensor", "reduction")
    assert (answer.cause["kind"], answer.cause["module"]) == ("collective", "0")
    assert "the reduction is" in answer.cause["message"]
    assert answer.cause["repeats"]["ranks"] == [0, 1, 2, 3]
    assert {finding["kind"] for finding in answer.summary["findings"]} == {"collective"}


@pytest.mark.parametrize(("variant", "status"), [("rounded", 2), ("forward", 1)])
def test_a_rank_is_missing(dumps, variant, status, tmp_path):
    target = shutil.copytree(dumps / f"ddp-{variant}", tmp_path / "target")
    for folder in target.glob("*/rank3"):
        shutil.rmtree(folder)
    answer = compare(target, dumps / "ddp-golden", tmp_path / "out")
    assert (answer.status, "rank3 is missing" in answer.err) == (status, True)
    assert [finding["rank"] for finding in answer.summary["findings"]] == [2] * (status == 1)


@pytest.mark.parametrize("layout", ["pipeline", "tensor", "ddp"])
def test_one_rank_by_itself(dumps, layout):
    paths = [dumps / f"{layout}-{variant}/step0/rank1" for variant in ("rounded", "golden")]
    answer = compare(*paths, dumps / "out")
    assert answer.status == 0, answer.out


def test_one_rank_of_ddp_against_a_single_process(dumps, tmp_path):
    model = blocks()
    torch.manual_seed(0)

    # The ranks average their gradients, so only the forward pass can agree.
    single = record(tmp_path / "single", model, lambda _: model(torch.randn(16, 32)))
    answer = compare(dumps / "ddp-rounded/step0/rank0", single / "step0/rank0", tmp_path / "out")
    assert answer.status == 0, answer.out
    assert answer.summary["coverage"]["golden_only"] == 0
