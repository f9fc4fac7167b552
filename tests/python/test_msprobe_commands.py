"""msprobe's spellings of our commands, and the files that they write."""

import json
import re
import shutil

import numpy as np
import openpyxl
import pytest

from recordings import run
from small_job import recorded, tanh_gelu, with_activation
from tables import are_equal, only, read_table
from tensorprobe.core import SingleComparator
from tensorprobe.pytorch import compare, compare_distributed

GELU = "Functional.gelu.0.forward"


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    """Of a target with a fault on the second of three ranks, and of the golden run."""
    folder = tmp_path_factory.mktemp("runs")
    for rank in range(3):
        recorded(folder / "golden", steps=1, rank=rank)
        change = with_activation(tanh_gelu) if rank == 1 else lambda job: None
        recorded(folder / "target", change, steps=1, rank=rank)
    return folder / "target/step0", folder / "golden/step0"


def compared(steps, output, *flags):
    done = run("compare", "-tp", steps[0], "-gp", steps[1], "-o", output, *flags)
    assert done.returncode == 1, done.stderr
    return done


def names(folder):
    """Of the files beside the two that every comparison writes."""
    found = {re.sub(r"\d{14,}", "T", path.name) for path in folder.iterdir()}
    always = {"summary.json", "report.html"}
    assert always <= found
    return found - always


def test_the_spelling_of_26(steps, tmp_path):
    compared(steps, tmp_path, "-fm", "-tensor_log", "-m", "auto", "-cm", "-am")
    assert names(tmp_path) == {f"compare_result_rank{rank}_T.csv" for rank in range(3)}


@pytest.mark.parametrize("flags", [["-s", "-f", "-hl"], ["-c"]])
def test_the_spelling_of_8(flags, steps, tmp_path):
    paths = [str(step / "rank1/dump.json") for step in steps]
    settings = {"npu_path": paths[0], "bench_path": paths[1], "is_print_compare_log": True}
    (tmp_path / "compare.json").write_text(json.dumps(settings))
    done = run("-f", "pytorch", "compare", "-i", "compare.json", *flags, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (1, "")
    tables = {"compare_result_T.csv", "compare_result_T.xlsx"}
    assert names(tmp_path / "output") - tables == (set() if "-c" in flags else {"advisor_T.txt"})


def test_a_workbook_is_highlighted_and_has_the_cells_of_the_csv(steps, tmp_path):
    compared(steps, tmp_path, "--xlsx")
    book, table = (only(tmp_path, f"*rank1*.{kind}") for kind in ("xlsx", "csv"))
    sheet = openpyxl.load_workbook(book).active
    assert (sheet.freeze_panes, sheet.auto_filter.ref) == ("A2", sheet.dimensions)
    colours = {}
    for cells, ours, row in zip(list(sheet)[1:], read_table(book), read_table(table), strict=True):
        colours.setdefault(row["Result"], set()).update(
            cell.fill.fgColor.rgb for cell in cells if cell.value
        )
        for column in list(row)[:-2]:
            assert are_equal("" if ours[column] is None else ours[column], row[column]), column
    assert colours["error"] == {"FFFF0000"}
    assert (colours["warning"], colours["pass"]) == ({"FFFFFF00"}, {"00000000"})


def test_the_advisor_and_the_first_difference(steps, tmp_path):
    compared(steps, tmp_path, "--advisor", "-da")
    advice = only(tmp_path, "advisor_rank1_*").read_text()
    line, suspect, _ = re.fullmatch(
        r"Line: (\d+)\nSuspect Nodes: (.+)\nExpert Advice: (.+)\n", advice
    ).groups()
    assert read_table(only(tmp_path, "*rank1*.csv"))[int(line)]["NPU Name"] == suspect
    assert suspect.startswith(GELU)
    assert "on rank 1" in only(tmp_path, "advisor_rank0_*").read_text()
    first = json.loads(only(tmp_path, "diff_analyze_*").read_text())
    assert {rank: [e["op_name"] for e in first[rank]] for rank in first} == {"rank_1": [GELU]}
    records = json.loads(only(tmp_path, "compare_result_rank1_*.json").read_text())
    assert next(name for name in records if not records[name]["is_same"]) == GELU


def test_a_broken_rank_leaves_the_others_their_tables(steps, tmp_path):
    target = shutil.copytree(steps[0], tmp_path / "step0")
    (target / "rank0/dump.json").write_text('{"data": {')
    assert "rank0/dump.json" in compared((target, steps[1]), tmp_path / "out").stderr
    assert names(tmp_path / "out") == {f"compare_result_rank{rank}_T.csv" for rank in (1, 2)}


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_merge_result(kind, steps, tmp_path):
    compared(steps, tmp_path, "--xlsx")
    for path in tmp_path.glob("*.csv" if kind == "xlsx" else "*.xlsx"):
        path.unlink()
    config = tmp_path / "merge.yaml"
    config.write_text(f"api: [{GELU}.output]\ncompare_index: [L2norm diff, Max diff]\n")
    assert run("merge_result", "-i", tmp_path, "-o", tmp_path, "-config", config).returncode == 0
    book = openpyxl.load_workbook(only(tmp_path, "multi_ranks_compare_merge_*.xlsx"))
    assert book.sheetnames == ["L2norm diff", "Max diff"]
    header, (name, *cells) = book["L2norm diff"].values
    assert header == ("NPU Name", "rank0", "rank1", "rank2")
    (row,) = (r for r in read_table(only(tmp_path, "*rank1*")) if r["NPU Name"] == name)
    assert cells == [0, pytest.approx(float(row["L2norm diff"])), 0]
    assert cells[1] != 0


@pytest.mark.parametrize("command", ["nan_analyze", "overflow_check"])
def test_the_nan_analysis(command, tmp_path):
    dump = recorded(tmp_path / "dump", with_activation(lambda x: x.log()), steps=1)
    assert run("-f", "pytorch", command, "-i", dump / "step0", "-o", tmp_path).returncode == 1
    (entry,) = json.loads(only(tmp_path, "anomaly_analyze_*").read_text())["rank_0"]
    assert entry["op_name"] == entry["construct_info"][-1] == "Tensor.log.0.forward"
    assert np.isnan(entry["data_info"]["output"][0]["Max"])


@pytest.mark.parametrize(
    "words",
    [["offline_dump", "-gp", "a"], ["compare", "-m", "atb"], ["compare", "--consistent_check"]],
)
def test_what_is_not_here_says_so(words):
    done = run(*words)
    assert (done.returncode, "not" in done.stderr, "expected" in done.stderr) == (2, True, False)


def test_the_python_functions(steps, tmp_path):
    target, golden = (step / "rank1/dump.json" for step in steps)
    paths = {"npu_json_path": target, "bench_json_path": golden}
    compare(paths, tmp_path / "one", True, False, suffix="_mine")
    assert names(tmp_path / "one") == {"compare_result_mine_T.csv", "compare_result_mine_T.xlsx"}
    compare_distributed(*steps, tmp_path / "all", fuzzy_match=True)
    assert {"compare_result_rank2_T.xlsx", "advisor_rank2_T.txt"} < names(tmp_path / "all")
    with pytest.raises(ValueError, match="could not judge"):
        compare_distributed(tmp_path / "nowhere", steps[1], tmp_path)


def test_single_comparator(tmp_path, capfd):
    x = np.arange(1, 11, dtype="f4")
    runs = {"a": {"k": x, "v": x, "w": x}, "b": {"k": x, "v": np.where(x == 4, 5, x), "w": x[:5]}}
    for side, arrays in runs.items():
        folder = tmp_path / side / "data/cache/step0/rank0/micro_step1"
        folder.mkdir(parents=True)
        for key, array in arrays.items():
            np.save(folder / f"cache.{key}.npy", array)
    SingleComparator.compare(tmp_path / "a", tmp_path / "b", tmp_path / "out")
    same, other, cut = (list(row.values()) for row in read_table(tmp_path / "out/cache.xlsx"))
    assert same == [0, 0, 1, "k", "[10]", "[10]", 100, None, 0, 0, 100, 100]
    assert other[6:] == [90, 3, 1, pytest.approx(0.2), 90, 90]
    assert "cannot be paired" in cut[6]
    assert "cache.w.npy" in capfd.readouterr().err
