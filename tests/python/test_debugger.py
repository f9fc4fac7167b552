"""The public API, in processes of its own."""

import json
import os
import signal
import subprocess
import sys

import pytest

from recordings import compare, load, records, run_python, unpack

PRELUDE = """
import os, signal, sys, time
import torch
from tensorprobe.pytorch import PrecisionDebugger, seed_all
seed_all(7)
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(0.5))
def work():
    model(torch.randn(4, 8)).sum().backward()
"""
LOOP = """
for _ in range(2):
    debugger.start(model)
    work()
    debugger.stop()
    debugger.step()
"""


def run(source, folder, status=0, **keywords):
    done = run_python(PRELUDE + source, folder, **keywords)
    assert done.returncode == status, done.stderr
    return done


def folders(path):
    return sorted(str(folder.relative_to(path)) for folder in path.glob("step*/*"))


def test_config_file_and_seed_give_identical_runs(tmp_path):
    config = {"task": "statistics", "dump_path": "unused", "rank": [], "step": [], "level": "mix"}
    config["statistics"] = {"scope": [], "list": [], "data_mode": ["all"], "summary_mode": "md5"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    for name in ("运行 a", "b"):
        done = run(
            f"debugger = PrecisionDebugger('config.json', dump_path='{name}')" + LOOP, tmp_path
        )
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
    command = [sys.executable, "-c", PRELUDE + source + "print(flush=True); input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as holder:
        holder.stdout.readline()
        pid = int(run(source + "print(os.getpid())", tmp_path).stdout)
        holder.communicate(b"\n")
    names = [f"step{step}/{name}" for step in (0, 1) for name in (f"proc{pid}", "rank0")]
    assert folders(tmp_path / "dump") == names


@pytest.mark.parametrize(
    ("ending", "status"),
    [("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL), ("raise KeyError", 1)],
)
def test_a_step_that_dies_is_readable_and_never_a_pass(ending, status, tmp_path):
    run("debugger = PrecisionDebugger(dump_path='golden')" + LOOP, tmp_path)
    source = "PrecisionDebugger(dump_path='dump').start(model); work(); time.sleep(0.3); work(); "
    run(source + ending, tmp_path, status)
    journal = tmp_path / "dump/step0/rank0/journal.txt"
    if journal.exists():
        journal.write_bytes(journal.read_bytes() + b'record\t"torn')
    answer = compare(tmp_path / "dump", tmp_path / "golden", tmp_path / "out")
    assert (answer.status, answer.verdict) == (2, "inconclusive")
    assert "the step did not finish" in answer.err
    assert answer.summary["coverage"]["compared"] >= 7


def test_failure_to_write_or_to_capture_does_not_kill_the_job(tmp_path):
    source = """
import resource
from tensorprobe.pytorch import _graph
debugger = PrecisionDebugger(task="tensor", dump_path="dump")
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
debugger.start()
torch.randn(100_000).sum()
debugger.step()

debugger.start()
for _ in range(500):
    torch.ones(1)
debugger.step()

_graph.Origins.connect = lambda *_: 1 / 0
debugger.start()
work()
debugger.step()
print("done")
"""
    done = run(source, tmp_path)
    assert done.stdout == "done\n"
    assert done.stderr.count("ZeroDivisionError") == 1
    (gap,) = load(tmp_path / "dump")["tensorprobe"]["gaps"]
    assert "File too large" in gap
    assert "Traceback" in (tmp_path / "dump/step2/rank0/dump_error_info.log").read_text()
    answer = compare(tmp_path / "dump", tmp_path / "dump", tmp_path / "out")
    assert (answer.status, answer.summary["coverage"]["unreadable"]) == (2, 2 * 3)


def test_ranks_of_a_process_group_and_shards_of_a_dtensor(tmp_path):
    source = """
import torch.distributed as dist
from torch.distributed.tensor import Shard, distribute_tensor
rank = int(os.fork() == 0)
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
whole = torch.randn(70, 101)
shard = distribute_tensor(whole, dist.init_device_mesh("cpu", (2,)), [Shard(1)])
debugger = PrecisionDebugger(dump_path="dump")
debugger.start()
whole.sin(), shard.sin()
debugger.step()
dist.destroy_process_group()
sys.exit(0 if rank else os.wait()[1])
"""
    run(source, tmp_path)
    ranks = [records(tmp_path / "dump", rank=rank) for rank in (0, 1)]
    whole = ranks[0]["Tensor.sin.0.forward"]["output"][0]["tensorprobe"]
    shards = [found["Tensor.sin.1.forward"]["output"][0]["tensorprobe"] for found in ranks]
    assert [(own["global_shape"], own["offset"]) for own in shards] == [
        ([70, 101], [0, 0]),
        ([70, 101], [0, 51]),
    ]
    total = sum(unpack(own["sketch"]) for own in shards)
    assert total == pytest.approx(unpack(whole["sketch"]), abs=1e-4)
