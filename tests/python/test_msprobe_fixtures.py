"""Against dumps and results of five versions of msprobe, which are not part of the repository.

MSPROBE_FIXTURES names their folder. Each pair has one fault, in a gelu, on its last rank.
"""

import json
import os
import re
from pathlib import Path

import openpyxl
import pytest

from recordings import compare, run
from tables import are_equal, differing_cells, only, read_table

DEFAULT = Path(__file__).resolve().parents[3] / "shared/fixtures/msprobe"
FIXTURES = Path(os.environ.get("MSPROBE_FIXTURES", DEFAULT))
PAIRS = sorted(path.parent.name for path in FIXTURES.glob("v*/golden"))
GELU = "Functional.gelu.0.forward"
pytestmark = pytest.mark.skipif(not PAIRS, reason="the fixtures are not here")


def as_msprobe(pair, output, *flags):
    target, golden = (FIXTURES / pair / side / "step0" for side in ("target", "golden"))
    if "2rank" not in pair:
        target, golden = (only(side, "*/d[ue][mb]*.json") for side in (target, golden))
    return run("compare", "-tp", target, "-gp", golden, "-o", output, *flags)


def is_figure(cell):
    return re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?%?", str(cell)) is not None


def timeless(path):
    return re.sub(r"_\d{14,}", "_*", path.name)


@pytest.mark.parametrize("pair", PAIRS)
def test_the_true_cause_is_named(pair, tmp_path):
    cause = compare(FIXTURES / pair / "target", FIXTURES / pair / "golden", tmp_path).cause
    assert cause["name"] == ("logits.0.debug" if "debug" in pair else GELU)
    assert cause["rank"] == ("2rank" in pair)
    assert (cause["kind"] == "nan_or_inf") == pair.endswith("nan")


@pytest.mark.parametrize("pair", PAIRS)
def test_the_cells_are_msprobes(pair, tmp_path):
    assert as_msprobe(pair, tmp_path, "--xlsx").returncode == 1
    tables = list((FIXTURES / pair / "expected").glob("*compare_result*"))
    assert tables
    for table in tables:
        ours, theirs = read_table(only(tmp_path, timeless(table))), read_table(table)
        differences = differing_cells(ours, theirs)
        # Older versions have other words for what is no number.
        assert [d for d in differences if is_figure(d[2]) and d[1] != "Data_name"] == []
        if pair.startswith("v26"):
            assert differences == []
            assert [row["NPU Name"] for row in ours] == [row["NPU Name"] for row in theirs]
            assert list(ours[0])[: len(theirs[0])] == list(theirs[0])


@pytest.mark.parametrize("version", ["v1.2.1", "v8.3.3", "v26"])
def test_checksums_of_any_two_versions_compare(version, tmp_path):
    golden = FIXTURES / "v8.3.3-md5/golden"
    assert compare(FIXTURES / f"{version}-md5/golden", golden, tmp_path).status == 0
    assert compare(FIXTURES / f"{version}-md5/target", golden, tmp_path).cause["name"] == GELU


@pytest.mark.parametrize("version", ["v1.1.0", "v1.2.1", "v8.1.1", "v8.3.3"])
def test_statistics_of_any_two_versions_compare(version, tmp_path):
    golden = FIXTURES / "v26-stats-mix/golden"
    assert compare(FIXTURES / f"{version}-stats-mix/golden", golden, tmp_path).status == 0
    assert compare(FIXTURES / f"{version}-stats-mix/target", golden, tmp_path).cause["name"] == GELU


def test_every_type_of_value_compares_across_versions(tmp_path):
    for dump in (FIXTURES / "types").glob("*md5.dump.json"):
        answer = compare(dump, FIXTURES / "types/v26-md5.dump.json", tmp_path)
        assert answer.summary["findings"] == [], dump.name + answer.out
        assert answer.summary["coverage"]["compared"] > 10


def test_the_files_of_the_first_difference(tmp_path):
    as_msprobe("v26-2rank-diff", tmp_path, "-da")
    for path in (FIXTURES / "v26-2rank-diff/expected/first_diff").iterdir():
        theirs = json.loads(path.read_text())
        ours = json.loads(only(tmp_path, timeless(path)).read_text())
        assert list(ours) == list(theirs)
        if path.name.startswith("diff_analyze"):
            assert ours["rank_1"][0].pop("message") and ours == theirs
            continue
        for name, entry in theirs.items():
            assert differing_cells(ours[name]["op_items"], entry["op_items"]) == []
            assert entry["is_same"] or not ours[name]["is_same"]


@pytest.mark.parametrize("pair", [pair for pair in PAIRS if pair.endswith("nan")])
def test_the_file_of_the_nan_analysis(pair, tmp_path):
    command = ["overflow_check"] if "v26" in pair else ["-f", "pytorch", "nan_analyze"]
    assert run(*command, "-i", FIXTURES / pair / "target/step0", "-o", tmp_path).returncode == 1
    ours, theirs = (
        json.loads(only(folder, "anomaly_analyze_*.json").read_text(), parse_constant=str)
        for folder in (tmp_path, FIXTURES / pair / "expected")
    )
    assert all(entry.pop("message") for entries in ours.values() for entry in entries)
    for entries in (*ours.values(), *theirs.values()):
        entries[0]["data_info"].pop("is_recompute", None)  # 8.3.3 leaves it out.
    assert ours == theirs


def test_merging_msprobes_workbooks(tmp_path):
    expected = FIXTURES / "v26-2rank-diff/expected"
    config = expected / "merged/merge.yaml"
    assert (
        run("merge_result", "-i", expected / "xlsx", "-o", tmp_path, "-config", config).returncode
        == 0
    )
    ours, theirs = (
        openpyxl.load_workbook(only(folder, "multi_ranks_compare_merge_*.xlsx"))
        for folder in (tmp_path, config.parent)
    )
    assert ours.sheetnames == theirs.sheetnames
    for mine, other in zip(ours, theirs, strict=True):
        for rows in zip(mine.values, other.values, strict=True):
            assert all(are_equal(*cells) for cells in zip(*rows, strict=True))
