"""`tensorprobe run` on programs that know nothing of it."""

import json
import os
import signal
import subprocess
import sys

import pytest

from programs import folders
from recordings import COMMAND, compare, load, records, run

MODEL = """
import torch
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5)), nn.Linear(4, 1)
    def forward(self, x):
        return self.head(self.body(x))
model, loss = Net(), nn.MSELoss()
def learn(scale=lambda loss: loss):
    scale(loss(model(torch.randn(2, 4)), torch.zeros(2, 1))).backward()
"""
ACCUMULATING = """
first, second = (torch.optim.SGD(part.parameters(), lr=0.1) for part in (model.body, model.head))
collate = lambda _: Net()(torch.ones(4)).item()
loader = torch.utils.data.DataLoader(range(3), num_workers=1, collate_fn=collate)
for _ in loader:
    learn(), learn()
    first.step(), second.step()
    model.zero_grad()
"""
SCALED = """
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scaler = torch.amp.GradScaler("cpu", init_scale=float("inf"))
for _ in range(3):
    learn(scaler.scale)
    scaler.step(optimizer), scaler.update()
"""
METHOD = """
def predict(self, x):
    return self.head(self.body(x)) + self.head(x)
for _ in range(3):
    predict(model, torch.ones(4))
"""
BY_HAND = """
for _ in range(3):
    learn()
    for parameter in model.parameters():
        parameter.data -= 0.1 * parameter.grad
"""


def recorded(source, folder, *options, status=0, launcher=(sys.executable,)):
    (folder / "train.py").write_text(MODEL + source)
    done = run("run", *options, "--", *launcher, "train.py", "--level", "-o", cwd=folder)
    assert done.returncode == status, done.stderr
    return done


@pytest.mark.parametrize(
    ("source", "calls", "updates"),
    [
        (ACCUMULATING, 2, 4),
        (SCALED, 1, 0),
        (BY_HAND, 1, 0),
        ("for _ in range(3): model(torch.ones(4))", 1, 0),
        (METHOD, 2, 0),
    ],
    ids=["accumulating", "skipped_updates", "no_optimizer", "inference", "other_method"],
)
def test_finds_the_model_and_the_steps(source, calls, updates, tmp_path):
    done = recorded(source, tmp_path, "-o", "运行 a")
    assert done.stderr == f"tensorprobe: recorded 3 steps of 1 rank in {tmp_path / '运行 a'}\n"
    assert folders(tmp_path / "运行 a") == [f"step{step}/rank0" for step in range(3)]
    for step in range(3):
        names = list(records(tmp_path / "运行 a", step))
        assert sum(name.startswith("Module.head.Linear.forward") for name in names) == calls
        assert (
            sum(name.startswith(("Optimizer.body.0.", "Optimizer.head.")) for name in names)
            == updates
        )


def test_seed_flags_and_config_and_the_run_is_unchanged(tmp_path):
    config = '\ufeff{"dump_path": "unused", // no\r\n "level": "L1", '
    config += '"statistics": {"summary_mode": "md5"}}'
    (tmp_path / "配置 1.json").write_text(config)
    source = (
        "import os, sys; os.chdir('/')\n"
        + ACCUMULATING
        + "print(model.head.weight.tolist(), sys.argv)"
    )
    options = ["--config", "配置 1.json", "--step", "0,2-5", "--seed", 5]
    outputs = {recorded(source, tmp_path, "-o", name, *options).stdout for name in "ab"}
    (tmp_path / "train.py").write_text("import torch; torch.manual_seed(5)" + MODEL + source)
    plain = subprocess.check_output(
        [sys.executable, "train.py", "--level", "-o"], cwd=tmp_path, text=True
    )
    assert outputs == {plain}
    assert (folders(tmp_path / "a"), load(tmp_path / "a")["level"]) == (
        ["step0/rank0", "step2/rank0"],
        "L1",
    )
    assert compare(tmp_path / "a", tmp_path / "b", tmp_path / "out").verdict == "identical"


def test_a_program_that_marks_its_own_steps_keeps_them(tmp_path):
    source = """
from tensorprobe.pytorch import PrecisionDebugger
debugger = PrecisionDebugger()
for _ in range(2):
    debugger.start(model)
    learn(), learn(), learn()
    debugger.step()
"""
    assert "recorded 2 steps" in recorded(source, tmp_path, "-o", "dump").stderr


def test_a_gans_step_holds_both_updates(tmp_path):
    source = """
maker = nn.Linear(4, 4)
first, maker_optimizer = (torch.optim.SGD(m.parameters(), lr=0.1) for m in (model, maker))
for _ in range(2):
    fake = maker(torch.ones(4))
    model(fake.detach()).backward(), first.step()
    model(fake).backward(), maker_optimizer.step()
"""
    assert "recorded 2 steps" in recorded(source, tmp_path, "-o", "dump").stderr
    names = {"Module.Linear.parameters_grad.0", "Optimizer.weight.0.forward"}
    assert names <= set(records(tmp_path / "dump", step=1))


def test_a_spawned_worker_that_fails_leaves_its_step_unfinished(tmp_path):
    source = """
def work(_):
    learn(), 1 / 0
if __name__ == "__main__":
    torch.multiprocessing.spawn(work)
"""
    recorded(source, tmp_path, "-o", "dump", status=1)
    assert load(tmp_path / "dump")["tensorprobe"]["finished"] is False


def test_a_forked_worker_and_a_compiled_function_around_the_model(tmp_path):
    source = """
def work():
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    train = torch.compile(lambda x: (model(x).backward(), optimizer.step()), backend="eager")
    for _ in range(2):
        train(torch.ones(4))
worker = torch.multiprocessing.get_context("fork").Process(target=work)
worker.start(), worker.join()
"""
    assert "recorded 2 steps" in recorded(source, tmp_path, "-o", "dump").stderr
    assert list(records(tmp_path / "dump", step=1)) == ["Compiled.lambda.0.forward"]


def test_accelerate_launch(tmp_path):
    source = """
from accelerate import Accelerator
accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
for _ in range(4):
    with accelerator.accumulate(model):
        accelerator.backward(model(torch.ones(4)).sum())
        optimizer.step(), optimizer.zero_grad()
"""
    launcher = (sys.executable, "-m", "accelerate.commands.accelerate_cli", "launch", "--cpu")
    assert "recorded 2 steps" in recorded(source, tmp_path, "-o", "dump", launcher=launcher).stderr
    assert "Module.head.Linear.backward.1" in records(tmp_path / "dump", step=1)


@pytest.mark.parametrize("dashes", [[], ["--"]])
def test_the_programs_flags_stay_its_own(dashes, tmp_path):
    words = ["a", "--seed", "3", "-o", "b", "--help", "--", "c"]
    assert run("run", "-o", tmp_path, *dashes, "echo", *words).stdout.split() == words


def test_the_status_is_the_programs_and_its_last_step_is_kept(tmp_path):
    recorded("learn(); raise SystemExit(7)", tmp_path, "-o", "a", status=7)
    recorded("learn(); 1 / 0", tmp_path, "-o", "b", status=1)
    assert load(tmp_path / "b")["tensorprobe"]["finished"] is False


def test_signals_and_the_users_sitecustomize_get_through(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import builtins; builtins.greeting = 'hello'")
    program = (
        "import sys, time; print(greeting, 'torch' in sys.modules, flush=True); time.sleep(60)"
    )
    command = [COMMAND, "run", "-o", tmp_path / "dump", "--", sys.executable, "-c", program]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "hello False\n"
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "true"], "say where to record"),
        (["-o", "d"], "say what to run"),
        (["-o", "d", "--", "no-such-program"], "no-such-program: cannot start it"),
        (["-o", "d", "--level", "L9", "--", "true"], '"level" must be one of'),
        (["-o", "d", "--step", "3-1", "--", "true"], '"step" must be'),
        (["--config", "c.json", "--", "true"], 'c.json: "rank" must be'),
        (["-o", "d", "--", "true"], "nothing was recorded"),
    ],
)
def test_refusals(arguments, message, tmp_path):
    (tmp_path / "c.json").write_text(json.dumps({"dump_path": "d", "rank": "x"}))
    done = run("run", *arguments, cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr
