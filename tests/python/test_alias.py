"""The name msprobe, in an environment of its own, and the calls that other projects make."""

import subprocess
import sysconfig
import venv

import pytest

from recordings import load, records
from small_job import recorded, tanh_gelu, with_activation


class Environment:
    def __init__(self, folder):
        venv.create(folder / "env")
        self.folder, self.bin = folder, folder / "env/bin"
        (self.packages,) = folder.glob("env/lib/*/site-packages")
        line = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
        (self.packages / "borrowed.pth").write_text(line)

    def run(self, program, *arguments):
        command = [self.bin / program, *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=self.folder)

    def alias(self, *flags):
        return self.run("python", "-m", "tensorprobe", "alias", *flags)

    def imported(self):
        return self.run("python", "-c", "import msprobe; print(msprobe.__doc__)").stdout

    def install_msprobe(self):
        (self.packages / "msprobe.py").write_text("'theirs'")
        (self.bin / "msprobe").write_text("theirs")


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path)


def test_it_is_opt_in_and_a_finished_comparison_exits_0(environment, tmp_path):
    assert environment.imported() == ""
    assert environment.alias().returncode == 0
    assert environment.imported().startswith("tensorprobe")
    recorded(tmp_path / "golden", steps=1)
    recorded(tmp_path / "target", with_activation(tanh_gelu), steps=1)
    done = environment.run("msprobe", "compare", "-tp", "target/step0", "-gp", "golden/step0")
    assert (done.returncode, done.stdout[:8]) == (0, "diverged")
    assert environment.run("msprobe", "compare", "-tp", "none", "-gp", "golden").returncode == 2
    assert environment.alias("--remove").returncode == 0
    assert (environment.imported(), (environment.bin / "msprobe").exists()) == ("", False)


def test_an_installed_msprobe_is_shadowed_only_on_request(environment):
    environment.install_msprobe()
    refused = environment.alias()
    assert (refused.returncode, "--force" in refused.stderr) == (2, True)
    assert environment.imported() == "theirs\n"
    assert environment.alias("--force").returncode == 0
    assert environment.imported().startswith("tensorprobe")
    assert environment.run("msprobe", "--version").stdout.startswith("tensorprobe")
    environment.alias("--remove")
    assert environment.imported() == "theirs\n"
    assert (environment.bin / "msprobe").read_text() == "theirs"


def test_an_msprobe_that_is_installed_later_comes_first(environment):
    environment.alias()
    environment.install_msprobe()
    assert environment.imported() == "theirs\n"


IMPORTERS = """
import torch
from msprobe.pytorch.dump.debugger.precision_debugger import PrecisionDebugger as Newer
from msprobe.pytorch.debugger.precision_debugger import PrecisionDebugger as Older
from msprobe.pytorch import PrecisionDebugger, seed_all

assert Newer is Older is PrecisionDebugger
seed_all(mode=False)
model, x = torch.nn.Linear(3, 2), torch.ones(4, 3)
debugger = PrecisionDebugger(dump_path="dump", level="mix")
assert debugger.config.level == "mix"

for start in (
    lambda: debugger.start(model=model, rank_id=0),
    lambda: debugger.start(model, scheduled_tokens={"a": 1, "b": 3}),
    lambda: PrecisionDebugger(dump_path="dump", level="mix", model=model).start(),
):
    start()
    model(x)
    debugger.stop()
    debugger.step()

for stage in ("actor", "critic", "actor"):
    debugger.service.config.dump_path = stage
    debugger.start(model)
    model(x).sum().backward()
    debugger.stop()
    debugger.service.reset_status()
debugger.step()

import pathlib
from msprobe import GradComparator
from msprobe.core.config_check import ConfigChecker
from msprobe.core.monitor_v2.trainer import TrainerMonitorV2
from msprobe.pytorch import TrainerMon, random_save
from msprobe.pytorch.monitor.csv2tb import csv2tensorboard_by_step

pathlib.Path("monitor.json").write_text('{"wg_distribution": true, "alert": {"dump": true}}')
optimizer = torch.optim.SGD(model.parameters(), 0.1)
TrainerMon("monitor.json").set_monitor(model, optimizer)
model(x * torch.nan).sum().backward()
optimizer.step()
"""


def test_the_calls_of_its_importers(environment, tmp_path):
    environment.alias()
    done = environment.run("python", "-c", IMPORTERS)
    assert done.returncode == 0, done.stderr
    for step in range(3):
        assert "Functional.linear.0.forward" in records(tmp_path / "dump", step)
    for stage in ("actor", "critic"):
        assert "Functional.linear.0.backward" in records(tmp_path / stage, 3)
        assert load(tmp_path / stage, step=3)["tensorprobe"]["finished"]
    assert len(list((tmp_path / "actor").rglob("dump.json"))) == 2
    assert len(list(tmp_path.glob("monitor_output/*-rank0-*/grad_reduced_0-0.csv"))) == 1
    anomalies = tmp_path / "monitor_output/anomaly_detected"
    done = environment.run(
        "python", "-m", "msprobe.core.monitor.anomaly_processor", "-d", anomalies
    )
    assert (done.returncode, (anomalies / "anomaly_analyse.json").exists()) == (0, True)
