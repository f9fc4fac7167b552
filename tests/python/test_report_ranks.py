"""The report of a job on three gloo ranks."""

import pytest

from gloo_ranks import launch_ranks
from recordings import compare, run
from report_page import corners


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    dumps = launch_ranks("report_ranks.py", tmp_path_factory.mktemp("ranks"))
    assert compare(dumps / "ddp_forward", dumps / "ddp", dumps / "compared").cause["rank"] == 2
    return dumps


def test_the_map_of_the_job_has_each_step_and_rank(dumps, open_report):
    report = open_report(dumps / "compared", "view=job")
    chart = report.page.get_by_role("img", name="Map of steps and ranks")
    cells = sorted(cell for path in chart.locator(".cells path").all() for cell in corners(path))
    words = ["within noise"] * 3 + ["differs", "differs", "cause"]
    places = [f"step {step}, rank {rank}" for step in range(2) for rank in range(3)]
    shown = [report.tooltip(chart, x + 9, y + 9) for x, y in cells]
    assert shown == [[place, f"Result: {word}"] for place, word in zip(places, words, strict=True)]

    report.choose("Colour by", "Gradient norm")
    assert sorted(corners(chart.locator(".broken"))) == cells[3:]
    report.click(chart, position={"x": cells[4][0] + 9, "y": cells[4][1] + 9})
    report.click("Open its tree")
    assert report.page.get_by_role("combobox", name="Rank").input_value() == "1"
    assert [line["status"] for line in report.lines() if line["depth"] == 0] == [
        "pass",
        "differs",
        "differs",
    ]


def test_a_collective_leads_to_the_other_ranks(dumps, open_report):
    report = open_report(dumps / "compared", "view=model&step=1&rank=0")
    name = "Distributed.all_reduce.1.forward"
    report.select(name)
    assert report.record.locator(".tag").first.text_content() == "NaN passes"
    assert [row[:2] for row in report.rows("On other ranks")] == [
        ["rank 1", name],
        ["rank 2", name],
    ]
    report.click(report.section("On other ranks").get_by_role("button").last)
    assert report.heading() == name
    assert [row[0] for row in report.rows("On other ranks")] == ["rank 0", "rank 1"]


@pytest.mark.parametrize(
    ("case", "place", "name", "counterparts"),
    [
        ("pipeline", "step=0&rank=1", "isend.0", [("rank 2", "irecv.0")]),
        ("pipeline", "step=1&rank=1", "send.0", [("rank 0", "recv.0")]),
        ("shifted_pipeline", "step=0&rank=1", "recv.0", [("rank 0, step 1", "send.0")]),
        ("subgroup", "step=0&rank=0", "all_reduce.0", [("rank 2", "all_reduce.0")]),
    ],
)
def test_only_those_who_take_part_are_counterparts(
    dumps, open_report, tmp_path, case, place, name, counterparts
):
    assert run("report", dumps / case, "-o", tmp_path).returncode == 0
    report = open_report(tmp_path, f"view=model&{place}")
    report.select(f"Distributed.{name}.forward")
    expected = [[rank, f"Distributed.{other}.forward"] for rank, other in counterparts]
    assert [row[:2] for row in report.rows("On other ranks")] == expected
