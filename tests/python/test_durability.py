"""Nothing is lost, and the job goes on."""

import json
import signal
import subprocess
import sys

import pytest
import torch

from programs import LOOP, PRELUDE, folders, run
from recordings import calls, compare, load, records
from small_net import trained


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL),
        ("import ctypes; ctypes.string_at(0)", -signal.SIGSEGV),
        ("raise KeyError", 1),
    ],
)
def test_a_step_that_dies_keeps_all_but_its_last_second(ending, status, tmp_path):
    run("debugger = PrecisionDebugger(dump_path='golden', step=[0])" + LOOP, tmp_path)
    # A call that holds the GIL, as a hung extension would.
    source = "PrecisionDebugger(dump_path='dump').start(model); work()\n"
    run(source + "import ctypes; ctypes.PyDLL(None).sleep(1)\n" + ending, tmp_path, status)
    journal = tmp_path / "dump/step0/rank0/journal.txt"
    if journal.exists():
        journal.write_bytes(journal.read_bytes() + b'record\t"torn')
    answer = compare(tmp_path / "dump", tmp_path / "golden", tmp_path / "out")
    assert (answer.status, answer.verdict) == (2, "inconclusive")
    assert "the step did not finish" in answer.err
    assert answer.summary["coverage"]["compared"] == len(records(tmp_path / "golden"))


def test_failure_to_write_or_to_capture_does_not_kill_the_job(tmp_path):
    source = """
import resource
from tensorprobe.pytorch import _values
_values.describe = lambda _: 1 / 0
debugger = PrecisionDebugger(task="tensor", dump_path="dump")
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
debugger.start()
torch.randn(100_000).sum()
debugger.step()

debugger.start()
for _ in range(500):
    torch.ones(1)
debugger.step()

debugger.start()
torch.ones(2).to(torch.int8).to(torch.int16)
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


@pytest.mark.parametrize("task", ["statistics", "tensor"])
def test_a_full_disk(task, tmp_path):
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=1m none disk && "$@" && cp -r disk/dump .'
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*private, "mkdir", "disk/dump"], cwd=tmp_path).returncode:
        pytest.skip("this machine does not let a test mount a small file system")
    source = f"""
debugger = PrecisionDebugger(task="{task}", dump_path="disk/dump")
for _ in range(4):
    debugger.start(model)
    for _ in range(400):
        work()
    debugger.step()
print("done")
"""
    command = [*private, sys.executable, "-c", PRELUDE + source]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr
    logs = "".join(log.read_text() for log in (tmp_path / "dump").rglob("dump_error_info.log"))
    for text in (logs, done.stderr):
        assert text.count("No space left on device; the rest of this step") == 1
    answer = compare(tmp_path / "dump/step0", tmp_path / "dump/step0", tmp_path / "out")
    assert answer.status == 2 and answer.summary["coverage"]["compared"] > 50
    assert "the recording has a gap" in answer.err and "No space left" in answer.err


@pytest.mark.parametrize("task", ["statistics", "tensor"])
def test_disk_budget(task, tmp_path, capfd):
    path = trained(tmp_path / "dump", task=task, steps=40, disk_budget="600kB")
    files = {file.stat().st_ino: file.stat().st_size for file in path.rglob("*")}
    assert 150_000 < sum(files.values()) <= 600_000
    last = len(folders(path)) - 1
    assert "all later steps are not recorded" in load(path, step=last)["tensorprobe"]["gaps"][-1]
    assert capfd.readouterr().err.count("disk_budget is spent") == 1
    assert compare(path, path, tmp_path / "out").verdict == "inconclusive"


def test_a_shared_tensor_is_stored_once(tmp_path):
    x = torch.randn(100, 100)
    calls(tmp_path, lambda: [x.contiguous().neg().neg() for _ in range(5)], task="tensor")
    files = list(tmp_path.rglob("*.pt"))
    assert (len(files), len({file.stat().st_ino for file in files})) == (30, 2)


def test_memory_stays_bounded_in_a_long_step(tmp_path):
    source = """
import resource
parts = torch.ones(200_000).unbind()
debugger = PrecisionDebugger(dump_path="dump", level="mix")
debugger.start()
for at in range(200_000):
    parts[at % 1000].neg(), parts[at].detach()
    if at == 70_000:
        early = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
debugger.step()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - early)
"""
    growth = int(run(source, tmp_path, python=sys.executable).stdout)
    folder = tmp_path / "dump/step0/rank0"
    size = (folder / "dump.json").stat().st_size
    (folder / "dump.json").unlink()
    assert size > 300e6 and growth < 40_000  # In kB.
    stacks = json.loads((folder / "stack.json").read_text())
    assert sum(len(names) for names, _ in stacks.values()) == 400_000
