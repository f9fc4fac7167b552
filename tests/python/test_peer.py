"""Against the released msprobe, which `make test` installs in an environment of its own."""

import csv
import json
import subprocess
from pathlib import Path

import pytest
import torch

from recordings import compare, load
from warm import PEER, warm_python_for

MSPROBE = PEER.with_name("msprobe")
PROGRAM = Path(__file__).with_name("peer_program.py")
CONFIGS = {
    "statistics": {"task": "statistics"},
    "md5": {"task": "statistics", "statistics": {"summary_mode": "md5"}},
    "tensor": {"task": "tensor"},
}
pytestmark = pytest.mark.skipif(not MSPROBE.exists(), reason="run `make test` once")


def recorded(tool, mode, path, *flags, level="mix"):
    config = path.with_suffix(".json")
    config.write_text(json.dumps(CONFIGS[mode] | {"level": level, "risk_level": "ALL"}))
    subprocess.run([warm_python_for(tool), PROGRAM, tool, config, path, *flags], check=True)
    return path


@pytest.mark.parametrize("mode", CONFIGS)
def test_msprobe_compares_our_recordings(mode, tmp_path):
    golden = recorded("tensorprobe", mode, tmp_path / "golden")
    target = recorded("tensorprobe", mode, tmp_path / "target", "faulty")
    arguments = ["-tp", target / "step0", "-gp", golden / "step0", "-o", tmp_path / "theirs"]
    subprocess.run([warm_python_for("msprobe"), MSPROBE, "compare", *arguments], check=True)
    (table,) = (tmp_path / "theirs").glob("compare_result*.csv")
    with table.open(newline="") as file:
        theirs = {row["NPU Name"]: row for row in csv.DictReader(file)}
    ours = {row["NPU Name"]: row for row in compare(target, golden, tmp_path / "ours").rows}

    given, result = (f"Functional.gelu.0.forward.{side}.0" for side in ("input", "output"))
    columns = list(theirs[result])
    assert list(ours[result])[: len(columns)] == columns
    assert len(theirs.keys() & ours.keys()) > 0.95 * len(theirs) > 300
    for name in (given, result):
        for column in columns[: columns.index("Result")]:
            cells = [table[name][column].rstrip("%") for table in (ours, theirs)]
            assert cells[0] == cells[1] or float(cells[0]) == pytest.approx(float(cells[1])), column
    changed = [column for column in columns[2:] if theirs[result][column] != theirs[given][column]]
    assert {"statistics": "L2norm diff", "md5": "Result", "tensor": "EucDist"}[mode] in changed


def tensors(value):
    if isinstance(value, dict) and "dtype" in value and "shape" in value:
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors(item)


def test_our_forward_figures_are_msprobes(tmp_path):
    paths = [recorded(tool, "md5", tmp_path / tool) for tool in ("tensorprobe", "msprobe")]
    ours, theirs = (load(path)["data"] for path in paths)
    tree = load(paths[1], "construct.json")
    forward = [name for name in theirs if ".forward" in name and tree.get(name) != "optimizer"]
    assert len(forward) > 20
    dtypes = set()
    for name in forward:
        for mine, peer in zip(tensors(ours[name]), tensors(theirs[name]), strict=True):
            for key in ("dtype", "shape", "Max", "Min", "md5", "requires_grad"):
                assert mine[key] == peer[key], (name, key)
            dtypes.add(peer["dtype"].removeprefix("torch."))
            if peer["Mean"] is not None:
                unit = torch.finfo(getattr(torch, peer["dtype"].removeprefix("torch."))).eps
                rms = abs(peer["Norm"]) / torch.Size(peer["shape"]).numel() ** 0.5
                slack = min(rms, 1e30) * 2**-23  # Of the float32 sum beneath a mean near zero.
                assert mine["Mean"] == pytest.approx(peer["Mean"], rel=unit, abs=slack), name
                assert mine["Norm"] == pytest.approx(peer["Norm"], rel=max(unit, 1e-6)), name
    assert dtypes == {"float32", "float16", "bfloat16", "int64", "bool"}

    answer = compare(*paths, tmp_path / "out")
    assert (answer.status, answer.verdict) == (0, "within_noise"), answer.out + answer.err


@pytest.mark.parametrize(("mode", "level"), [("statistics", "L1"), ("tensor", "mix")])
def test_one_run_recorded_by_each_tool(mode, level, tmp_path):
    theirs = recorded("msprobe", mode, tmp_path / "theirs", level=level)
    ours = recorded("tensorprobe", mode, tmp_path / "ours", level=level)
    for sides in ((ours, theirs), (theirs, ours)):
        answer = compare(*sides, tmp_path / "out")
        assert answer.verdict == "within_noise", answer.out + answer.err
        gradients = [row["Result"] for row in answer.rows if ".backward.input" in row["NPU Name"]]
        assert gradients.count("pass") > 15
    faulty = recorded("tensorprobe", mode, tmp_path / "faulty", "faulty", level=level)
    assert compare(faulty, theirs, tmp_path / "out").cause["name"] == "Functional.gelu.0.forward"
