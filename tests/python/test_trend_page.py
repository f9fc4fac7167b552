"""trend.html, in Chromium."""

import numpy as np
import pytest

from report_page import Report, corners
from series_files import NAMES, healthy, trend, write_probe, write_run

HOSTILE = '</script><img src=x onerror="alert(1)">'


@pytest.fixture
def open_trend(browser, tmp_path):
    """Each page must also get through its test without an error, or a request for anything."""
    pages = []

    def open_trend(*arguments, fragment="", **options):
        trend(tmp_path / "out", *arguments)
        pages.append(Report(browser, tmp_path / "out/trend.html", fragment, **options))
        return pages[-1]

    yield open_trend
    for report in pages:
        report.page.close()
    assert [trouble for report in pages for trouble in report.troubles] == []


def chart(report, name):
    return report.page.get_by_role("img", name=name, exact=True).first


def at_flag(report, name):
    """The tooltip of the first finding on a map."""
    x, y = corners(chart(report, name).locator(".flag").first)[0]
    return report.tooltip(chart(report, name), x, y + 6)


def test_findings_lead_to_their_cells(open_trend, tmp_path):
    names = [*NAMES[:3], HOSTILE]
    norms = healthy(ranks=3)
    norms[2, 30, 1], norms[1, 50, 3] = 75, np.nan
    report = open_trend(write_run(tmp_path / "run", {"grad_unreduced": norms}, names=names))
    assert report.heading() == f"A spike in step 30 on rank 2, at {NAMES[1]}."
    assert [row[:2] for row in report.rows("Findings")] == [
        ["step 30", "rank 2"],
        ["step 50", "rank 1"],
    ]
    assert at_flag(report, "Map of steps and layers")[:3] == [NAMES[1], "step 30", "75"]
    total = report.section("Total gradient norm").get_by_role("img")
    shown = report.tooltip(total, *corners(total.locator(".target .dots"))[30])[1]
    assert float(shown.split(": ")[1]) == pytest.approx(np.linalg.norm(norms[2, 30]), 1e-4)

    report.press("n")
    assert report.heading() == f"NaN or Inf in step 50 on rank 1, at {HOSTILE}."
    assert at_flag(report, "Map of steps and ranks") == ["rank 1", "step 50", "NaN or Inf"]
    report.page.reload()
    report.settle()
    assert "step 50" in report.heading()

    report.press("/", *"blocks")
    labels = chart(report, "Map of steps and layers").locator("text.end").all_text_contents()
    assert labels == NAMES[1:3]


def test_a_long_run_fits_and_keeps_its_extremes(open_trend, tmp_path):
    norms = healthy(10_000)
    norms[0, 7777, 2] = 500
    run = write_run(tmp_path / "run", {"grad_reduced": norms}, steps_per_file=10_000)
    report = open_trend(run, "--report-size", "0.15", fragment="zoom=3&kind=none&series=x")
    assert (tmp_path / "out/trend.html").stat().st_size <= 150_000
    name, steps, values, _ = at_flag(report, "Map of steps and layers")
    first, last = map(int, steps.removeprefix("steps ").split(" to "))
    low, high = map(float, values.split(" to "))
    assert (name, high, first <= 7777 <= last) == (NAMES[2], 500, True)
    assert low == pytest.approx(norms[0, first : last + 1, 2].min(), 1e-4)


def test_two_runs_are_overlaid_with_their_histograms(open_trend, tmp_path):
    golden = [{"w": np.array([[-1.0, 2], [2, 4]])} for _ in range(6)]
    target = golden[:4] + [{"w": -2 * step["w"]} for step in golden[4:]]
    runs = write_probe(tmp_path / "target", target), write_probe(tmp_path / "golden", golden)
    report = open_trend(*runs, color_scheme="dark")
    assert report.heading() == "The runs part in step 4, at w."
    curves = chart(report, "norm over the steps")
    assert curves.locator(".callout text").text_content() == "step 4: the runs part"
    point = corners(curves.locator(".target .dots"))[4]
    assert report.tooltip(curves, *point) == ["step 4", "target: 10", "golden: 5"]
    bins = chart(report, "Map of steps and bins")
    assert report.tooltip(bins, 90, 10) == ["(0, inf)", "step 0", "75%"]
    report.choose("Kind", "Gradient signs")
    assert at_flag(report, "Map of steps and layers") == ["w", "step 4", "0"]
