"""The public API, in processes of its own."""

import json
import os
import subprocess
import sys

import pytest
import torch

from programs import LOOP, PRELUDE, folders, run
from recordings import capturing, compare, records
from tensorprobe._debugger import Start
from warm import warm_python


def test_config_file_and_seed_give_identical_runs(tmp_path):
    config = {"task": "statistics", "dump_path": "unused", "rank": [], "step": [], "level": "mix"}
    config["statistics"] = {"scope": [], "list": [], "data_mode": ["all"], "summary_mode": "md5"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    for name in ("运行 a", "b"):
        source = f"debugger = PrecisionDebugger('config.json', dump_path='{name}')" + LOOP
        done = run(source, tmp_path, python=sys.executable)
        assert done.stderr == ""
    assert folders(tmp_path / "b") == ["step0/rank0", "step1/rank0"]
    answer = compare(tmp_path / "运行 a", tmp_path / "b", tmp_path / "out")
    assert (answer.status, answer.verdict) == (0, "identical")


def test_one_debugger_to_a_process_and_misuse(tmp_path):
    source = """
import pytest, random, numpy
with pytest.raises(RuntimeError, match="construct a PrecisionDebugger"):
    PrecisionDebugger.start()
with pytest.raises(ValueError, match='"level" must be one of'):
    PrecisionDebugger(level="L7")
first = PrecisionDebugger(None, "statistics", "dump", "L0", ["1-2"])
assert PrecisionDebugger(dump_path="other", model=model) is first
with pytest.raises(TypeError, match="not str"):
    first.start("model")
PrecisionDebugger.step()
PrecisionDebugger.start(rank_id=3)
work()

def draw():
    return random.random(), numpy.random.rand(), torch.rand(1).item()
seed_all(1, rm_dropout=True)
drawn = draw()
assert model[1](torch.ones(99)).min() == 1
seed_all(1, mode=True)
assert draw() == drawn and model[1](torch.ones(99)).min() == 0
assert torch.are_deterministic_algorithms_enabled()
"""
    assert "new dump_path is ignored" in run(source, tmp_path).stderr
    assert folders(tmp_path / "dump") == ["step1/rank3"]
    assert "Module.0.Linear.backward.0" in records(tmp_path / "dump", step=1, rank=3)


def test_rank_from_the_environment_and_a_used_folder(tmp_path):
    source = "debugger = PrecisionDebugger(dump_path='dump'{})" + LOOP
    environment = os.environ | {"RANK": "5"}
    run(source.format(""), tmp_path, env=environment)
    again = run(source.format(", step=[1]"), tmp_path, env=environment)
    assert "moved the earlier recording of rank5" in again.stderr
    assert folders(tmp_path / "dump") == ["step1/rank5"]
    assert folders(tmp_path / "dump/previous/1") == ["step0/rank5", "step1/rank5"]


def test_folder_held_by_a_live_process(tmp_path):
    source = "debugger = PrecisionDebugger(dump_path='dump')" + LOOP
    command = [warm_python(), "-c", PRELUDE + source + "print(flush=True); input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as holder:
        holder.stdout.readline()
        pid = int(run(source + "print(os.getpid())", tmp_path).stdout)
        holder.communicate(b"\n")
    names = [f"step{step}/{name}" for step in (0, 1) for name in (f"proc{pid}", "rank0")]
    assert folders(tmp_path / "dump") == names


def test_resuming_the_older_stop_and_bad_arguments(tmp_path):
    source = """
import pytest
debugger = PrecisionDebugger(dump_path="dump", step=[100, 101])
debugger.set_init_step(100)
for bad in ({"token_range": [2, 1]}, {"token_range": 3}, {"rank_id": -1},
            {"scheduled_tokens": [1]}):
    with pytest.raises(ValueError, match="must be"):
        debugger.start(model, **bad)
for _ in range(3):
    debugger.start(model)
    work()
    debugger.forward_backward_dump_end()
    torch.ones(1)
    debugger.step()
"""
    assert run(source, tmp_path).stderr == ""
    assert folders(tmp_path / "dump") == ["step100/rank0", "step101/rank0"]
    assert "Torch.ones.0.forward" not in records(tmp_path / "dump", step=101)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rank": [4]}, "asks for 4, but this job has only rank 0; nothing will be recorded"),
        (
            {"step": ["5-9"]},
            'nothing was recorded: "step" asks for 5-9, and the last to start was 1',
        ),
        ({"statistics": {"list": ["Functional.liner"]}}, 'did you mean "Functional.linear"?'),
        ({"statistics": {"list": ["Module.0"]}}, "matches no record of level L1"),
        ({"statistics": {"scope": ["a", "b"]}}, '"scope" never began'),
        ({"level": "debug"}, "only what save() is given"),
        ({"levle": "mix"}, 'did you mean "level"?'),
    ],
)
def test_settings_that_lead_to_nothing_say_so_once(settings, message, tmp_path, capfd):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2))
    options = settings.get("statistics")
    top = {"level": "L1"} | {key: settings[key] for key in settings if key != "statistics"}
    with capturing(tmp_path / "dump", options=options, **top) as capture:
        for _ in range(2):
            capture.start(Start(model))
            model(torch.ones(2))
            capture.step()
    assert capfd.readouterr().err.count(message) == 1


def test_steps_by_the_data_loader(tmp_path):
    config = {"dump_path": "dump", "level": "L0", "enable_dataloader": True}
    (tmp_path / "config.json").write_text(json.dumps(config))
    source = """
PrecisionDebugger("config.json", model=model)
for epoch in range(2):
    for batch in torch.utils.data.DataLoader(torch.arange(32.0).view(4, 8), batch_size=2):
        model(batch)
"""
    run(source, tmp_path)
    firsts = [
        records(tmp_path / "dump", step)["Module.0.Linear.forward.0"]["input_args"][0]["Min"]
        for step in range(len(folders(tmp_path / "dump")))
    ]
    assert firsts == [0, 16, 0, 16]


def test_dropout_removal_and_pinned_generators(tmp_path):
    source = """
import numpy, random
from torch import nn
x = torch.randn(3, 2, 8)
lstm, attention = nn.LSTM(8, 8, 2, dropout=0.5), nn.MultiheadAttention(8, 2, dropout=0.5)
layers = [lambda: lstm(x)[0], lambda: attention(x, x, x, need_weights=False)[0],
          lambda: attention(x, x, x)[0], lambda: nn.AlphaDropout()(x), lambda: nn.Dropout1d()(x)]
assert not any(torch.equal(layer(), layer()) and torch.equal(layer(), layer()) for layer in layers)
seed_all(rm_dropout=True)
assert all(torch.equal(layer(), layer()) for layer in layers)
import pickle
pickle.dumps(nn.functional.scaled_dot_product_attention)
if hasattr(torch.jit, "script"):
    torch.jit.script(model)
PrecisionDebugger(dump_path="dump").start()
work()
PrecisionDebugger.step()

def draw():
    tensors = torch.rand(1), torch.empty(1).normal_()
    return random.gauss(0, 1), numpy.random.rand(), *map(float, tensors)
seed_all(3, is_enhanced=True)
assert draw() == draw()
seed_all(3)
assert all(a != b for a, b in zip(draw(), draw()))
"""
    run(source, tmp_path)
    dropout = records(tmp_path / "dump")["Functional.dropout.0.forward"]
    assert dropout["input_kwargs"]["p"]["value"] == 0
