"""report.html as a file: its size, its safety, and the commands that write it."""

import json
import random
import re

import pytest
import torch
from torch import nn

from recordings import compare, record, run
from small_job import recorded, tanh_gelu, with_activation
from test_msprobe_fixtures import FIXTURES, PAIRS

CALLS, STEPS, BAD_STEP = 5000, 4, 2
MARKUP = "</script><img src=x onerror=alert(1)><!--&amp;"


@pytest.fixture(scope="module")
def long_job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    for side in ("target", "golden"):

        def run_step(step, side=side):
            x = torch.randn(8, generator=torch.Generator().manual_seed(step))
            for at in range(CALLS):
                is_faulty = (side, step, at) == ("target", BAD_STEP, 4500)
                x = x.cos() if at % 2 else x.add(0.5 if is_faulty else at / 99)

        record(folder / side, None, run_step, steps=STEPS, level="L1")
    return folder / "target", folder / "golden"


def test_a_long_tree_draws_only_the_lines_in_view(long_job, open_report, tmp_path):
    answer = compare(*long_job, tmp_path)
    assert "--report-size" not in answer.out
    assert (tmp_path / "report.html").stat().st_size < 300_000 + 100 * CALLS * STEPS
    report = open_report(tmp_path, "view=model")
    assert report.heading() == answer.cause["name"] == "Tensor.add.2250.forward"
    tree, rng = report.page.get_by_role("tree"), random.Random(0)
    for line in (rng.randrange(2, CALLS - 40, 2) for _ in range(5)):
        tree.evaluate("(tree, line) => tree.scrollTop = line * 26", line)
        report.settle()
        assert len(report.lines()) < 60
        report.click(tree, position={"x": 300, "y": 13})
        assert report.heading() == f"Tensor.add.{line // 2 - 1}.forward"
        assert float(report.rows("Arguments")[1][1]) == pytest.approx((line - 2) / 99)


def test_a_job_too_large_keeps_the_finding_and_says_what_it_lacks(long_job, open_report, tmp_path):
    answer = compare(*long_job, tmp_path, "--report-size", 0.45)
    assert (tmp_path / "report.html").stat().st_size <= 450_000
    report = open_report(tmp_path)
    banner = report.page.locator(".banner").text_content()
    assert re.search(r"has \d+ of 20004 records in full.* lacks the records of \d of", banner)
    assert banner in " ".join(answer.out.split())
    report.press("2")
    assert report.rows("Outputs", "tr.golden")
    lacking = []
    for step in range(STEPS):
        report.choose("Step", step)
        if f"no room for the records of step {step}, rank 0" in report.page.inner_text("main"):
            lacking.append(step)
    assert f"lacks the records of {len(lacking)} of" in banner and BAD_STEP not in lacking
    report.press("3")
    assert report.page.locator(".cells .pass").get_attribute("d").count("M") == STEPS - 1

    compare(*long_job, tmp_path / "least", "--report-size", 0.001)
    report = open_report(tmp_path / "least", "view=model")
    assert report.rows("Outputs", "tr.golden")
    report.select("Tensor.add.0.forward")
    assert "no room for this record's tensors" in report.record.text_content()


def test_a_size_of_zero_writes_no_page_and_a_bad_one_is_refused(long_job, tmp_path):
    assert compare(*long_job, tmp_path, "--report-size", 0).status == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "compare_result.csv",
        "summary.json",
    ]
    for size in ("-1", "nan", "much"):
        answer = compare(*long_job, tmp_path, f"--report-size={size}")
        assert (answer.status, "--report-size" in answer.err) == (2, True)


def test_a_wrong_path_leaves_the_earlier_report(tmp_path):
    assert run("report", recorded(tmp_path / "dump"), "-o", tmp_path / "out").returncode == 0
    before = (tmp_path / "out/report.html").read_bytes()
    done = run("report", tmp_path / "absent", "-o", tmp_path / "out")
    assert (done.returncode, "absent" in done.stderr) == (2, True)
    assert [path.read_bytes() for path in (tmp_path / "out").iterdir()] == [before]


@pytest.mark.parametrize("command", [["find-nan"], ["compare", "."]])
def test_the_page_agrees_with_the_summary_when_nothing_can_be_read(open_report, tmp_path, command):
    assert run(*command, "absent", "-o", "out", cwd=tmp_path).returncode == 2
    report = open_report(tmp_path / "out")
    assert report.heading().startswith("Inconclusive")
    for key in "23":
        report.press(key)
        assert report.page.inner_text("main")


def test_names_arguments_and_source_lines_stay_text(open_report, tmp_path):
    program = tmp_path / "<b onclick=alert(1)>.py"
    program.write_text(f"def forward(self, x, note): return x * self.factor  # {MARKUP}\n")
    methods = {}
    exec(compile(program.read_text(), program, "exec"), methods)
    x = torch.randn(4, 4)
    for side, factor in (("<i>target", 2), ("golden", 3)):
        layer = type(MARKUP, (nn.Module,), {"forward": methods["forward"], "factor": factor})()
        record(
            tmp_path / side,
            nn.ModuleDict({MARKUP: layer}),
            lambda _, layer=layer: layer(x, MARKUP),
            steps=2,
        )
    compare(tmp_path / "<i>target", tmp_path / "golden", tmp_path / "out")
    assert "<img" not in (tmp_path / "out/report.html").read_text()

    report = open_report(tmp_path / "out")
    assert MARKUP in report.heading()
    assert MARKUP in report.section("Source").text_content()
    report.press("2", "ArrowLeft")
    assert MARKUP in report.section("Arguments").text_content()
    for key in "123":
        report.press(key)
        assert report.page.locator("img, i, [onclick], [onerror]").count() == 0


def test_without_scripts_the_page_still_has_the_answer(long_job, browser, tmp_path):
    compare(*long_job, tmp_path)
    with browser.new_page(java_script_enabled=False) as page:
        page.goto((tmp_path / "report.html").as_uri())
        assert "Tensor.add.2250.forward" in page.inner_text("body")


def test_a_damaged_file_says_so(long_job, browser, tmp_path):
    compare(*long_job, tmp_path)
    path = tmp_path / "report.html"
    path.write_text(re.sub(r'(id="piece-\d+">)....', r"\1", path.read_text()))
    with browser.new_page() as page:
        page.goto(path.as_uri())
        assert "may be damaged" in page.get_by_role("alert").text_content()


def test_msprobes_graph_commands_write_the_report(open_report, tmp_path):
    target = recorded(tmp_path / "target", with_activation(tanh_gelu))
    golden = recorded(tmp_path / "golden")
    for name, paths in (("both", {"bench_path": str(golden)}), ("one", {})):
        settings = {"npu_path": str(target), "is_print_compare_log": True} | paths
        (tmp_path / f"{name}.json").write_text(json.dumps(settings))
    for command, status, heading in (
        (
            ["graph_visualize", "-tp", target, "-gp", golden, "-oc", "-fm", "-lm"],
            1,
            "The runs diverge",
        ),
        (["graph_visualize", "-tp", target, "-progress_log", "-tensor_log"], 0, "No NaN"),
        (["-f", "pytorch", "graph", "-i", tmp_path / "both.json", "-f"], 1, "The runs diverge"),
        (["-f", "pytorch", "graph", "-i", tmp_path / "one.json"], 0, "No NaN"),
    ):
        done = run(*command, "-o", tmp_path / "out")
        assert (done.returncode, done.stderr) == (status, "")
        assert open_report(tmp_path / "out").heading().startswith(heading)
    done = run("graph_visualize", "-tp", target, "--tp", 2, "-o", tmp_path / "out")
    assert (done.returncode, "--tp and --pp do not divide" in done.stderr) == (2, True)


@pytest.mark.parametrize("pair", PAIRS)
def test_msprobes_dumps_show_their_cause(pair, open_report, tmp_path):
    cause = compare(FIXTURES / pair / "target", FIXTURES / pair / "golden", tmp_path).cause
    report = open_report(tmp_path)
    assert report.page.locator(".callout").count() == 1
    report.press("3", "2")
    assert report.heading() == cause["name"]
    assert report.rows("Outputs", "tr.golden")
