"""Level L2, and the reading of what MindSpore's own dumper writes on the CPU."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import mindspore
import numpy as np
import pytest

import tensorprobe
from graph_models import line_of, state, trainer
from recordings import compare, run
from tensorprobe._debugger import Start
from tensorprobe.mindspore import _internals, ms_graph_compare
from tensorprobe.mindspore._kernel_dump import KernelDump


def program(factory, name, *faults):
    folder = factory.mktemp(name)
    command = [sys.executable, Path(__file__).with_name("graph_programs.py"), name, folder, *faults]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    (folder / "stderr").write_text(done.stderr)
    return folder


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    faults = ("golden", "noise", "scale", "weight", "lr")
    return program(tmp_path_factory, "graph_mode", *faults)


@pytest.fixture(scope="module")
def jitted(tmp_path_factory):
    return program(tmp_path_factory, "jit", "golden", "noise", "epsilon")


def first_nan(dump, output):
    assert run("find-nan", dump, "-o", output).returncode == 1
    return json.loads((output / "summary.json").read_text())["findings"][0]


def test_sound_runs_raise_no_alarm(graphs, jitted, tmp_path):
    for runs in (graphs, jitted):
        answer = compare(runs / "noise", runs / "golden", tmp_path)
        assert (answer.status, answer.verdict) == (0, "within_noise"), answer.out + answer.err
    assert run("find-nan", graphs / "golden", "-o", tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("fault", "module", "operator"),
    [("scale", "blocks.1", "Mul"), ("weight", "blocks.1.fc", "MatMul")],
)
def test_a_fault_is_mapped_to_its_line(graphs, tmp_path, fault, module, operator):
    answer = compare(graphs / fault, graphs / "golden", tmp_path)
    cause = answer.cause
    assert len(answer.summary["findings"]) == 1
    assert (cause["module"], cause["source"], cause["step"]) == (module, line_of(fault), 0)
    assert cause["operator"] == f"mindspore.ops.{operator}"


def test_a_learning_rate_is_found_in_the_update(graphs, tmp_path):
    (cause,) = compare(graphs / "lr", graphs / "golden", tmp_path).summary["findings"]
    assert (cause["phase"], cause["step"]) == ("optimizer", 0)
    assert "0.011" in cause["message"]


def test_statistics_of_a_jitted_cell_locate_a_fault(jitted, tmp_path):
    assert [file.name[:4] for file in (jitted / "epsilon").rglob("0/*.npy")] == ["Log."] * 2
    cause = compare(jitted / "epsilon", jitted / "golden", tmp_path).cause
    assert (cause["module"], cause["source"]) == ("blocks.1.norm", line_of("epsilon"))
    steps = {row["step"] for row in tensorprobe.read(jitted / "golden")}
    assert steps == {0, 1, 3}


def test_the_dumper_changes_no_result(graphs):
    mindspore.set_context(mode=mindspore.GRAPH_MODE)
    try:
        net, train = trainer()
        for step in range(4):
            train(step)
    finally:
        mindspore.set_context(mode=mindspore.PYNATIVE_MODE)
    assert state(net) == (graphs / "golden.state").read_text()


def test_records_agree_with_the_files_and_the_model(graphs):
    rows = tensorprobe.read(graphs / "scale/rank_0", step=1)
    for row in rows:
        assert not row["file"] or row["max"] == np.load(row["file"]).max()
    # MindSpore gives all of these the scope of the first block, or none.
    for name in ("Log", "Div", "Add", "Tanh", "MatMul", "LayerNormGrad", "TanhGrad", "DropoutGrad"):
        modules = {row["name"]: row["module"] for row in rows if f".{name}." in row["name"]}
        blocks = [module.split(".")[:2] for module in modules.values()]
        assert blocks.count(["blocks", "0"]) == blocks.count(["blocks", "1"]) > 0, modules
    assert len({row["name"] for row in rows if row["name"].startswith("Optimizer.")}) == 13


def test_every_reader_takes_it(graphs, tmp_path):
    step = next((graphs / "golden/rank_0/Net").glob("*/3"))
    assert "step 3, rank 0" in run("show", step).stdout
    assert run("report", graphs / "golden", "-o", tmp_path).returncode == 0
    assert (tmp_path / "report.html").exists()
    assert run("trend", graphs / "golden", "-o", tmp_path).returncode == 0
    runs = {"npu_path": graphs / "scale", "bench_path": graphs / "golden", "step_id": [1]}
    ms_graph_compare(runs, tmp_path / "as_msprobe")
    assert len(list((tmp_path / "as_msprobe").glob("*.xlsx"))) == 1


def test_code_mapping_follows_the_renumbered_kernels(graphs, tmp_path):
    assert run("code_mapping", "--dump_data", graphs / "scale", "-o", tmp_path).returncode == 0
    with next(tmp_path.iterdir()).open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if "/Mul." in row["File Path"]]
    factor = np.float32(0.51)
    scaled = [row for row in rows if np.array_equal(np.load(row["File Path"]), factor)]
    assert len(scaled) == 4  # Forward and backward, in two steps.
    assert all(line_of("scale") in row["Code Stack"] for row in scaled)


def test_a_step_that_was_cut_short_is_no_pass(graphs, tmp_path):
    subprocess.run(["cp", "-al", graphs / "noise", tmp_path / "cut"], check=True)
    for file in (tmp_path / "cut").rglob("1/Adam.*"):
        file.unlink()
    answer = compare(tmp_path / "cut", graphs / "golden", tmp_path)
    assert (answer.status, "did the step finish?" in answer.err) == (2, True)


def test_one_start_at_the_top_keeps_the_first_overflow(tmp_path_factory, tmp_path):
    folder = program(tmp_path_factory, "started_once")
    kept = list(folder.rglob("*.npy"))
    assert {(file.parent.name, file.name.split(".")[0]) for file in kept} == {("0", "Log")}
    assert [file.parent.name for file in sorted(folder.rglob("statistic.csv"))] == ["0", "2"]
    assert "made a NaN or an Inf in step 0" in (folder / "stderr").read_text()
    finding = first_nan(folder / "live run.1", tmp_path)
    assert (finding["module"], finding["source"]) == ("blocks.1", line_of("nan"))


def test_it_says_why_nothing_is_dumped(tmp_path, monkeypatch, capfd):
    arguments = {"level": "L2", "dump_path": str(tmp_path)}
    monkeypatch.setenv("MINDSPORE_DUMP_CONFIG", "")
    monkeypatch.setattr(_internals, "set_dump_iteration", lambda _: None)
    for has_compiled, cause in ((True, "make the PrecisionDebugger earlier"), (False, "PyNative")):
        monkeypatch.setattr(_internals, "has_compiled", lambda answer=has_compiled: answer)
        capture = KernelDump(None, arguments)
        capture.start(Start())
        capture.close(finished=True)
        assert cause in capfd.readouterr().err
