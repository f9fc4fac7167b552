"""The monitor's files, as other programs read them, and msprobe's converters."""

import contextlib
import csv
import json
import shutil
import signal
import sqlite3
import subprocess
import sys

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from monitored import EVERYTHING, OPS, figures, monitoring, small_model, train
from recordings import run, run_python
from series_files import NAMES, healthy, places, trend, write_probe, write_run
from tensorprobe._msprobe_monitor import (
    CSV2DBConfig,
    GradComparator,
    csv2db,
    csv2tensorboard_by_step,
)
from test_msprobe_fixtures import FIXTURES
from warm import DYNAMO, PEER, warm_python, warm_python_for

MONITORS = FIXTURES.with_name("msprobe-monitor")
needs_fixtures = pytest.mark.skipif(not MONITORS.exists(), reason="the fixtures are not here")
ROWS = """SELECT rank, step, metric_name, target_name, micro_step, norm FROM trend_data
JOIN monitoring_targets USING (target_id) JOIN monitoring_metrics USING (metric_id)
WHERE norm IS NOT NULL"""


def rows_of(path, sql=ROWS):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return sorted(database.execute(sql))


def events_in(folder):
    events = EventAccumulator(str(folder), {"histograms": 0})
    events.Reload()
    return events


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("job"), small_model()
    optimizer = torch.optim.Adam(model.parameters())
    settings = {"format": ["csv", "tensorboard"], "ops": OPS, "ur_distribution": True}
    with monitoring(folder, model, optimizer, **EVERYTHING, **settings, step_count_per_record=3):
        train(model, optimizer, 3)
    state = optimizer.state[model.fc1.weight]
    ratio = state["exp_avg"] / (1 - 0.9**3) / (state["exp_avg_sq"] / (1 - 0.999**3)).sqrt()
    return folder, next(folder.glob("*-rank0-*")), model, ratio.numpy()


def test_tensorboard_loads_the_events(job):
    _, rank_folder, model, ratio = job
    events = events_in(rank_folder)
    norms = events.Scalars("0:fc1.weight/rank0/post_grad_norm")
    assert [event.step for event in norms] == [0, 1, 2]
    assert norms[-1].value == pytest.approx(model.fc1.weight.grad.norm().item())
    histogram = events.Histograms("0:fc1.weight/rank0/adam_ratio")[-1].histogram_value
    assert histogram.bucket == list(np.histogram(ratio, [-9, *np.linspace(-1, 1, 31), 9])[0])


def test_the_csv_files_hold_the_database_rounded(job):
    folder, rank_folder, _, _ = job
    stored = figures(folder)
    with (rank_folder / "actv_0-2.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["vpp_stage", "name", "step", "micro_step", *OPS, "shape", "dtype"]
    assert len(rows) == sum(key[1] == "actv" for key in stored)
    for row in rows:
        exact = stored[int(row["step"]), "actv", row["name"], int(row["micro_step"])]
        assert [float(row[op]) for op in OPS] == [round(exact[op], 6) for op in OPS]


KILLED = """
import os, signal, sqlite3, glob, torch
from tensorprobe.pytorch import TrainerMon
open("c.json", "w").write('{"wg_distribution": true}')
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
monitor = TrainerMon("c.json")
monitor.set_monitor(model, optimizer)
for step in range(6):
    if step == 3:
        reader = sqlite3.connect(glob.glob("monitor_output/*/series.db")[0])
        unfinished = reader.execute("SELECT * FROM figures")
    model(torch.full([2], float("nan") if step == 5 else 1.0)).sum().backward()
    optimizer.step()
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_run_that_is_killed_while_a_reader_holds_it_loses_nothing(tmp_path):
    done = run_python(KILLED, tmp_path, warm_python(DYNAMO))
    assert done.returncode == -signal.SIGKILL, done.stderr
    answer = trend(tmp_path / "out", tmp_path / "monitor_output")
    assert places(answer) == [("nan_or_inf", 5, 0, "weight")]
    assert answer.summary["runs"][0]["steps"] == 6


def test_the_converters_keep_every_figure(tmp_path):
    norms = healthy(30, ranks=2).round(6)
    folder = write_run(tmp_path / "run", {"grad_reduced": norms, "exp_avg": norms})
    write_run(folder, {"grad_reduced": norms + 1}, time="Mar02_10-00-00")
    choice = {"time_end": "Mar01_23-00-00", "data_type_list": ["grad_reduced"]}
    csv2db(CSV2DBConfig(folder, **choice, output_dirpath=tmp_path))
    assert rows_of(tmp_path / "monitor_metrics.db") == sorted(
        (rank, step, "grad_reduced", NAMES[at], 0, norm)
        for (rank, step, at), norm in np.ndenumerate(norms)
    )
    csv2tensorboard_by_step(folder, **choice)
    (converted,) = folder.glob("*-csv2tensorboard_by_step/rank1/*")
    scalars = events_in(converted).Scalars(f"vp0:{NAMES[2]}/norm")
    assert [event.value for event in scalars] == pytest.approx(norms[1, :, 2])
    with pytest.raises(ValueError, match="could not convert"):
        csv2db(CSV2DBConfig(folder, data_type_list=["actv"], output_dirpath=tmp_path))


def test_data2db_maps_names_and_keeps_them_as_text(tmp_path):
    names = ["a.'); DROP TABLE trend_data; --", "a.0.b"]
    folder = write_run(tmp_path / "run", {"actv": healthy(2, names=names)}, names=names)
    (tmp_path / "mapping.json").write_text('{"a.": "layers."}')
    done = run(
        "data2db", "--data", folder, "--db", tmp_path, "--mapping", tmp_path / "mapping.json"
    )
    assert done.returncode == 0, done.stderr
    found = {row[3] for row in rows_of(tmp_path / "monitor_data.trend.db")}
    assert found == {name.replace("a.", "layers.") for name in names}


@needs_fixtures
def test_data2db_writes_what_msprobe_does(tmp_path):
    folder = shutil.copytree(MONITORS / "monitor_v1", tmp_path / "run")
    (tmp_path / "peer").mkdir()
    command = ["data2db", "--data", folder, "--db"]
    peer = [warm_python_for("msprobe"), PEER.with_name("msprobe"), *command, tmp_path / "peer"]
    subprocess.run(peer, check=True, capture_output=True)
    assert run(*command, tmp_path / "own").returncode == 0
    own, theirs = (rows_of(tmp_path / it / "monitor_data.trend.db") for it in ("own", "peer"))
    assert own == theirs != []


@needs_fixtures
def test_msprobes_runs_give_the_real_spike_and_no_false_alarm(tmp_path):
    assert [it[:2] for it in places(trend(tmp_path, MONITORS / "monitor_v1"))] == [("spike", 2)]
    second = trend(tmp_path, MONITORS / "monitor_v2")
    rows = sum(len(it.read_text().splitlines()) - 1 for it in MONITORS.glob("monitor_v2/*/*.csv"))
    assert (second.verdict, second.summary["coverage"]["compared"]) == ("clean", rows)


@needs_fixtures
def test_the_anomaly_processor_agrees_with_msprobes(tmp_path):
    folder = MONITORS / "monitor_v1/anomaly_detected"

    def earliest(*flags):
        command = [sys.executable, "-m", "tensorprobe.anomaly_processor", "-d", folder]
        subprocess.run([*command, "-o", tmp_path, *flags], check=True, capture_output=True)
        return json.loads((tmp_path / "anomaly_analyse.json").read_text())

    expected = json.loads((folder / "anomaly_analyse.json").read_text())
    assert list(earliest("-k", "3").items()) == list(expected.items())
    assert {entry["step"] for entry in earliest("-s", "[2]").values()} == {2}


def test_signs_are_compared_as_numpy_would(tmp_path):
    random = np.random.default_rng(0)
    golden = [{"w": random.normal(size=(300, 200)), "=b": random.normal(size=7)} for _ in range(3)]
    target = [{name: it.copy() for name, it in step.items()} for step in golden]
    target[1]["=b"][:2] *= -1
    target[2]["w"][:30] *= -1
    runs = write_probe(tmp_path / "target", target), write_probe(tmp_path / "golden", golden)
    GradComparator.compare_distributed(*runs, tmp_path / "out")
    with (tmp_path / "out/rank0/similarities.csv").open(newline="") as file:
        table = {name: [float(cell) for cell in cells] for name, *cells in csv.reader(file)}
    summary = [1, 1 - 2 / 60007, 1 - 6000 / 60007]
    expected = {"step": [0, 1, 2], "'=b": [1, 5 / 7, 1], "w": [1, 1, 0.9], "summary": summary}
    assert table == {name: pytest.approx(row) for name, row in expected.items()}
    assert ("signs", 2, 0, "w") in places(trend(tmp_path / "out", *runs))
    with pytest.raises(ValueError, match="no signs"):
        GradComparator.compare_distributed(runs[0], tmp_path / "absent", tmp_path / "out")
