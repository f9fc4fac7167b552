"""Programs for MindSpore's dumper, which a process can set up once: NAME FOLDER [FAULT...]."""

import json
import shutil
import sys
from pathlib import Path

import mindspore
from mindspore import _c_expression

from graph_models import JitNet, state, trainer
from tensorprobe.mindspore import PrecisionDebugger


def debugger_of(folder, task, **settings):
    config = {"level": "L2", "task": task, "dump_path": str(folder / "live run.1")} | settings
    (folder / "config.json").write_text(json.dumps(config))
    return PrecisionDebugger(folder / "config.json")


def series(folder, task, faults, **model):
    """Each run is a later graph than the last, so its kernels have other numbers."""
    debugger = debugger_of(
        folder, task, step=["0-1", 3], statistics={"tensor_list": ["Log.1.forward"]}
    )
    for fault in faults:
        net, train = trainer(fault, **model)
        debugger.set_init_step(0)
        for step in range(4 if fault == "golden" else 2):
            debugger.start(net)
            train(step)
            debugger.stop()
            debugger.step()
        shutil.copytree(folder / "live run.1", folder / fault)
        shutil.rmtree(folder / "live run.1/rank_0/Net")
        (folder / f"{fault}.state").write_text(state(net))


def graph_mode(folder, *faults):
    mindspore.set_context(mode=mindspore.GRAPH_MODE)
    series(folder, "tensor", faults)


def jit(folder, *faults):
    series(folder, "statistics", faults, kind=JitNet)


def started_once(folder):
    mindspore.set_context(mode=mindspore.GRAPH_MODE)
    debugger_of(folder, "overflow_check", step=[0, 2]).start()
    _, train = trainer("nan")
    for step in range(3):
        train(step)


if __name__ == "__main__":
    _c_expression.disable_multi_thread()
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
