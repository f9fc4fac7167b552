"""Workers that share a command: lost ones, reruns, and check-ops. See test_find_nan_ranks.py."""

import os
import signal
import subprocess
import sys

import pytest
import torch
from torch import nn

from checks import Check, table
from nodes import LOOPBACK, WORKER, assert_same_answer, deal, free_port, run_crew, start_crew
from recordings import COMMAND, Answer, record, run
from warm import warm_command

# A worker with a file "mishap" in its folder runs that, when it has a step's results to send.
UNLUCKY = f"""
import os, signal, time
from pathlib import Path
from tensorprobe._torchrun import Launch

class Store:
    def __init__(self, store):
        self.store, self.has_orders = store, False
        self.compare_set = store.compare_set

    def delete_key(self, key):
        self.has_orders |= key.startswith("to/")
        self.store.delete_key(key)

    def set(self, key, value):
        is_due = key.startswith("to/") or (self.has_orders and key.startswith("from/"))
        if is_due and Path("mishap").exists():
            source = Path("mishap").read_text()
            Path("mishap").unlink()
            exec(source)
        self.store.set(key, value)

connect = Launch.connect
Launch.connect = lambda self, seconds: Store(connect(self, seconds))
Path("process").write_text(str(os.getpid()))
{WORKER}
"""
KILL = "os.kill(os.getpid(), signal.SIGKILL)"
IMPATIENT = {"TENSORPROBE_WORKER_TIMEOUT": 2}


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    """Three ranks that do not communicate, with whole tensors."""
    path = tmp_path_factory.mktemp("cluster") / "dump"
    for rank in range(3):
        model = nn.Sequential(nn.Linear(8, 8), nn.Tanh() if rank else nn.Sigmoid())

        def run_step(_, model=model):
            model(torch.randn(4, 8)).sum().backward()

        record(path, model, run_step, steps=2, rank=rank, level="L1", task="tensor")
    return path


@pytest.fixture
def nodes(dump, tmp_path):
    return deal(tmp_path, [[0], [1], [2]], dump=dump)


def alone(folder, *arguments):
    done = run(*arguments, cwd=folder, program=warm_command())
    return Answer(done.returncode, done.stdout, done.stderr, folder / "output")


def start_with_mishap(nodes, worker, source, **variables):
    (nodes[worker] / "mishap").write_text(source)
    return start_crew(nodes, "find-nan", "dump", program=UNLUCKY, **variables)


def assert_failed(answers, words):
    for answer in answers:
        assert (answer.status, answer.out) == (2, ""), answer.err
        assert words in answer.err
    assert answers[0].verdict == "inconclusive"


def test_a_killed_worker_is_named_and_a_rerun_reuses_the_rest(dump, nodes):
    first, _, last = start_with_mishap(nodes, 1, KILL, **IMPATIENT).finish()
    assert_failed([first, last], f"worker 1 on {os.uname().nodename} was lost")
    assert "worker 1" in first.summary["problems"][0]

    again = run_crew(nodes, "find-nan", "dump")
    assert "reused the finished work on 3 of 6 steps and ranks" in again.err
    assert_same_answer(again, alone(dump.parent, "find-nan", "dump"))

    (nodes[1] / "output/finished_work/find-nan/step0.rank1").write_text("torn")
    (nodes[2] / "dump/step1/rank2/dump.json").write_text("{")
    changed = run_crew(nodes, "find-nan", "dump")
    assert "reused the finished work on 4 of 6" in changed.err
    assert (changed.status, changed.summary["coverage"]["unreadable"]) == (2, 1)


def test_a_killed_leader_leaves_no_earlier_verdict(nodes):
    assert run_crew(nodes, "find-nan", "dump").verdict == "clean"
    assert_failed(start_with_mishap(nodes, 0, KILL).finish()[1:], "worker 0")


def test_the_workers_that_torchrun_stops_name_the_one_that_died(nodes):
    job = start_with_mishap(nodes, 2, KILL, GROUP_RANK=0, LOCAL_WORLD_SIZE=3)
    job.processes[2].wait()
    os.kill(int((nodes[1] / "process").read_text()), signal.SIGTERM)
    assert_failed(job.finish()[:2], f"worker 2 on {os.uname().nodename} was lost: its process")


def test_a_node_that_falls_silent_with_the_store(nodes):
    job = start_with_mishap(nodes[:2], 0, "os.kill(os.getpid(), signal.SIGSTOP)", **IMPATIENT)
    try:
        job.processes[1].wait(60)
    finally:
        os.kill(int((nodes[0] / "process").read_text()), signal.SIGKILL)
    assert_failed(job.finish()[1:], "it has not answered for 2 seconds")


def test_a_slow_worker_is_not_a_lost_one(nodes):
    answers = start_with_mishap(nodes, 1, "time.sleep(4)", **IMPATIENT).finish()
    assert [answer.status for answer in answers] == [0, 0, 0], answers[0].err
    assert not (nodes[1] / "mishap").exists()


def test_workers_that_share_a_disk_or_see_nothing(dump, tmp_path):
    whole, shared, blind = deal(tmp_path, [range(3), range(3), []], dump=dump)
    answer = run_crew([blind, shared], "find-nan", "dump", workers=2)
    assert_same_answer(answer, alone(whole, "find-nan", "dump"))
    assert "nothing for worker 0" in answer.err
    assert len(list((shared / "output/finished_work/find-nan").iterdir())) == 6
    nowhere = ("find-nan", "nowhere")
    assert_same_answer(run_crew([blind, shared], *nowhere), alone(whole, *nowhere))


def test_other_commands_run_on_worker_0(nodes):
    first, second = start_crew(nodes[:2], "show", "dump").finish()
    assert (first.status, first.out) == (0, alone(nodes[0], "show", "dump").out)
    assert "worker 0 runs it alone" in first.err
    assert (second.status, second.out, second.err) == (0, "", "")


@pytest.mark.parametrize("how", ["child", "orphan", "call"])
def test_a_command_within_one_rank_of_a_job_waits_for_nobody(dump, tmp_path, how):
    place = {"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": LOOPBACK, "TORCHELASTIC_RUN_ID": "job"}
    words = ["find-nan", str(dump)]
    source = {
        "child": "import subprocess, sys; subprocess.run(sys.argv[1:], start_new_session=True)",
        "orphan": "import os, sys, time; parent = os.getpid()\nif os.fork(): sys.exit()\n"
        "while os.getppid() == parent: time.sleep(0.01)\nos.execv(sys.argv[1], sys.argv[1:])",
        "call": "import sys; from tensorprobe._command import run_command\n"
        "run_command(sys.argv[2:]); assert 'torch' not in sys.modules",
    }[how]
    done = subprocess.run(
        [sys.executable, "-c", source, COMMAND, *words],
        env=os.environ | place | {"MASTER_PORT": str(free_port())},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (done.stdout.split(":")[0], done.stderr) == ("clean", "")


def damage_results(dump, rank):
    for path in dump.glob(f"step*/rank{rank}/dump_tensor_data/Torch.tanh.0.forward.output.0.pt"):
        tensor = torch.load(path)
        path.unlink()
        torch.save(tensor * 1.01, path)


def rows_of(answer):
    return [table(answer.folder, f"accuracy_checking_{name}") for name in ("result", "details")]


def drop_tables(answer):
    for path in answer.folder.glob("*.csv"):
        path.unlink()


def test_check_ops_on_nodes(dump, tmp_path):
    whole, *nodes = deal(tmp_path, [range(3), [0, 2], [1]], dump=dump)
    for folder in (whole, *nodes):
        damage_results(folder / "dump", 1)
        (folder / "job.py").write_text("import os; assert 'MASTER_ADDR' not in os.environ")
    words = ("check-ops", "dump", "--import", "job.py")
    expected = alone(whole, *words)
    assert Check(**vars(expected)).failures["Torch.tanh.0.forward"] == "inaccurate"
    for remark in ("", "reused the finished work on 24 of 24 calls"):
        shared = run_crew(nodes, *words)
        assert_same_answer(shared, expected)
        assert rows_of(shared) == rows_of(expected)
        assert (remark in shared.err, "reused" in shared.err) == (True, bool(remark))
        drop_tables(shared)

    (nodes[1] / "job.py").write_text("kernels = 'mended'")
    assert "reused the finished work on 16 of 24 calls" in run_crew(nodes, *words).err


def test_check_ops_leaves_out_the_repeats_of_other_nodes(dump, tmp_path):
    whole, *nodes = deal(tmp_path, [range(3), [2], [0, 1]], dump=dump)
    damage_results(whole / "dump", 1)
    damage_results(nodes[1] / "dump", 1)
    words = ("check-ops", "dump", "--unique", "--save")
    shared, expected = run_crew(nodes, *words), alone(whole, *words)
    assert shared.summary == expected.summary
    assert rows_of(shared) == rows_of(expected)
    (saved,) = (nodes[1] / "output").glob("ut_error_data*")
    assert saved.name in shared.err
    names = sorted(path.name for path in expected.folder.glob("ut_error_data*/*"))
    assert sorted(path.name for path in saved.iterdir()) == names


def test_an_error_on_one_worker_is_reported_by_name(nodes):
    (nodes[0] / "job.py").touch()
    answers = start_crew(nodes[:2], "check-ops", "dump", "--import", "job.py").finish()
    assert_failed(answers, f"worker 1 on {os.uname().nodename}: job.py: it cannot be imported")
