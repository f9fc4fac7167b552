"""`trend` on series whose faults were planted."""

import json
import random
import shutil

import numpy as np
import pytest
import torch

from monitored import EVERYTHING, monitoring, small_model, train
from recordings import record
from series_files import NAMES, healthy, places, trend, write_run


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def replicas(ranks, steps=60):
    """Parameters that move, and are the same on all ranks."""
    return np.repeat(3 + np.cumsum(healthy(steps) / 100, axis=1), ranks, axis=0)


def test_a_healthy_run_is_clean(tmp_path, out):
    kinds = {"grad_unreduced": healthy(ranks=3), "param_origin": replicas(3)}
    answer = trend(out, write_run(tmp_path / "run", kinds))
    assert (answer.status, answer.verdict, places(answer)) == (0, "clean", [])
    assert answer.summary["coverage"]["compared"] == 2 * 3 * 60 * len(NAMES)


@pytest.mark.parametrize("seed", range(3))
def test_anomalies_come_in_order_across_ranks(seed, tmp_path, out):
    choice = random.Random(seed)
    gradients, weights = healthy(150, ranks=3, seed=seed), replicas(3, 150)
    steps = choice.sample([30, 60, 90], 3)
    ranks, series = choice.choices(range(3), k=3), choice.sample(range(4), 3)
    gradients[ranks[0], steps[0], series[0]] *= 50
    gradients[ranks[1], steps[1] :, series[1]] = 0
    weights[ranks[2], steps[2] :, series[2]] += 1e-4
    gradients[1, 140:] = np.nan
    run = write_run(tmp_path / "run", {"grad_unreduced": gradients, "param_origin": weights})
    names = [NAMES[at] for at in series]
    planted = zip(["spike", "vanishing", "drift"], steps, ranks, names, strict=True)
    answer = trend(out, run)
    expected = [*sorted(planted, key=lambda it: it[1]), ("nan_or_inf", 140, 1, NAMES[0])]
    assert (answer.status, places(answer)) == (1, expected)
    assert answer.summary["findings"][-1]["consequences"]["anomalies"] == len(NAMES) - 1
    assert places(trend(out, run, "--steps", "100-")) == expected[-1:]


def test_shards_that_begin_equal_have_not_drifted(tmp_path, out):
    weights = np.cumsum(healthy(ranks=2) / 100, axis=1)
    weights[:, 0], weights[:, 1] = 0, 0.004
    assert trend(out, write_run(tmp_path / "run", {"param_origin": weights})).verdict == "clean"


def test_a_frozen_parameter_shows_without_update_ratios(tmp_path, out):
    weights = replicas(1, 61)
    weights[0, 30:, 2] = weights[0, 30, 2]
    kinds = {"param_origin": weights[:, :-1], "param_updated": weights[:, 1:]}
    assert places(trend(out, write_run(tmp_path / "run", kinds))) == [("stalled", 30, 0, NAMES[2])]


def test_the_order_of_rows_and_columns_does_not_matter(tmp_path, out):
    norms = healthy()
    norms[0, 40, 1] = 99
    run = write_run(tmp_path / "run", {"grad_reduced": norms})
    for path in run.glob("*/*.csv"):
        rows = [line.split(",", 3) for line in path.read_text().splitlines()]
        header, *lines = (f"{step}, {name},{chunk},{rest}" for chunk, name, step, rest in rows)
        random.Random(0).shuffle(lines)
        path.write_text("\r\n".join([header.upper(), *lines, ",,,,,"]), encoding="utf-8-sig")
    assert places(trend(out, run)) == [("spike", 40, 0, NAMES[1])]


DAMAGES = {
    "line 3": lambda path: path.write_text(path.read_text().replace("blocks.0", "x,blocks.0", 1)),
    "cut short": lambda path: path.write_text(path.read_text()[:-30]),
    'no column "step"': lambda path: path.write_text(path.read_text().replace(",", ";")),
    "is empty": lambda path: path.write_text(""),
    "rank 1 lacks 25 steps": lambda path: path.unlink(),
    "2 of 3 ranks": lambda path: shutil.rmtree(path.parent),
    "not a database": lambda path: path.with_name("series.db").write_text("text" * 99),
}


@pytest.mark.parametrize("cause", DAMAGES)
def test_damage_is_never_a_pass(cause, tmp_path, out):
    run = write_run(tmp_path / "run", {"grad_unreduced": healthy(ranks=3)})
    DAMAGES[cause](next(run.glob("*-rank1-*/*_25-49.csv")))
    answer = trend(out, run)
    assert (answer.status, answer.verdict) == (2, "inconclusive")
    assert cause in answer.err
    assert str(run) in answer.err


def test_what_is_no_run_is_refused(tmp_path, out):
    run = write_run(tmp_path / "run", {"grad_reduced": healthy()})
    for arguments, cause in [
        ([tmp_path / "absent"], "No such file"),
        ([tmp_path], "no series here"),
        ([run, run, run], "a third run"),
        ([run, "--steps", "9-3"], "--step must be"),
        ([run, "--name", "nothing"], "no norms or other figures"),
    ]:
        answer = trend(out, *arguments)
        assert (answer.status, cause in answer.err) == (2, True), answer.err


def test_the_latest_run_of_a_folder_counts_and_a_resumed_one_goes_on(tmp_path, out):
    folder, broken, late = tmp_path / "run", healthy(ranks=2) * np.nan, healthy(10)
    late[0, 0, 3] = 99
    write_run(folder, {"grad_reduced": broken}, time="Dec31_23-00-00")
    write_run(folder, {"grad_reduced": healthy()}, time="Jan01_01-00-00")
    write_run(folder, {"grad_reduced": late}, time="Jan02_01-00-00", first=50)
    assert places(trend(out, folder)) == [("spike", 50, 0, NAMES[3])]
    earlier = trend(out, *sorted(folder.glob("Dec*")))
    assert (earlier.summary["runs"][0]["ranks"], places(earlier)[0][0]) == ([0, 1], "nan_or_inf")


def monitored_run(folder, fault=lambda model, optimizer: None, noise=0.0, **settings):
    model = small_model(width=32)
    model.fc1.weight.data *= 1 + noise
    optimizer = torch.optim.AdamW(model.parameters())
    with monitoring(folder, model, optimizer, **EVERYTHING, **settings):
        train(model, optimizer, 30)
        fault(model, optimizer)
        train(model, optimizer, 10)
    return folder


@pytest.mark.parametrize("noise", [0, 2e-7])
def test_two_runs_part_where_the_fault_is(noise, tmp_path, out):
    def nudge(model, _):
        model.fc2.weight.data *= 1.05 if noise else 1.00001

    golden = monitored_run(tmp_path / "golden")
    same = trend(out, monitored_run(tmp_path / "same", noise=noise), golden)
    assert (same.status, same.verdict) == (0, "within_noise")
    answer = trend(out, monitored_run(tmp_path / "target", nudge, noise), golden)
    assert (answer.cause["kind"], answer.cause["step"]) == ("parting", 30)
    assert (answer.cause["name"], answer.cause["series"]) == ("fc2.weight", "param_origin")
    assert trend(out, tmp_path / "target", golden, "--tolerance", "0.9").status == 0


def test_two_runs_need_names_in_common(tmp_path, out):
    golden = write_run(tmp_path / "golden", {"grad_reduced": healthy()})
    names = [f"module.net.{name}" for name in NAMES]
    target = write_run(tmp_path / "target", {"grad_reduced": healthy()}, names=names)
    assert trend(out, target, golden).verdict == "inconclusive"
    (tmp_path / "mapping.json").write_text('{"net.": ""}')
    assert trend(out, target, golden, "--mapping", tmp_path / "mapping.json").status == 0


def test_a_run_keeps_its_own_rules_unless_others_are_given(tmp_path, out):
    def inflate(model, _):
        model.fc2.weight.data *= 100

    alert = {"rules": [{"rule_name": "Spike", "enabled": False}]}
    run = monitored_run(tmp_path / "run", inflate, alert=alert)
    assert trend(out, run).verdict == "clean"
    (tmp_path / "rules.json").write_text(json.dumps({"alert": {"rules": []}}))
    answer = trend(out, run, "--config", tmp_path / "rules.json")
    assert places(answer) == [("spike", 30, 0, "fc2.weight")]


def test_a_dump_is_read_as_series(tmp_path, out):
    model = small_model()

    def work(step):
        model.fc2.bias.data[0] = np.inf if step == 3 else 0
        model(torch.randn(16, 4)).sum().backward()

    dump = record(tmp_path / "dump", model, work, steps=4, level="L0")
    assert places(trend(out, dump)) == [("nan_or_inf", 3, 0, "fc2.bias")]


def test_version_1_of_the_database_opens(root, tmp_path, out):
    answer = trend(out, shutil.copytree(root / "tests/samples/series_v1", tmp_path / "run"))
    assert places(answer) == [("spike", 3, 0, "fc2.output")]
    assert answer.summary["runs"][0]["steps"] == 4
