"""Usage: ms_peer_runs.py FOLDER TASK LEVEL RUN... Has msprobe record the example of a port.

Each run is "original", or else all are "port" or one of its mistakes. A process has one debugger,
so the runs are recorded as its steps, which are then moved to FOLDER/<run>/step0.
"""

import contextlib
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "examples" / "port_to_mindspore"))
folder, (task, level, *runs) = Path(sys.argv[1]), sys.argv[2:]
folder.mkdir(parents=True, exist_ok=True)
start = folder.parent / "start.npz"

if runs == ["original"]:
    from msprobe.pytorch import PrecisionDebugger

    import original

    def prepare(_):
        return original.prepare(start)
else:
    import mindspore
    import numpy as np

    import port

    mindspore._c_expression.disable_multi_thread()
    # Under NumPy 2, the first operator that is given a shape fails.
    with contextlib.suppress(SystemError):
        mindspore.ops.zeros((1, 1))
    # msprobe takes its norms with an operator that MindSpore's CPU build has no kernel for.
    mindspore.mint.norm = lambda tensor: mindspore.Tensor(np.linalg.norm(tensor.asnumpy().ravel()))
    from msprobe.mindspore import PrecisionDebugger

    def prepare(run):
        return port.prepare(start, run)


config = folder / "config.json"
config.write_text(json.dumps({"task": task, "level": level, task: {}}))
debugger = PrecisionDebugger(config_path=str(config), dump_path=str(folder / "all"))
for model, train in [prepare(run) for run in runs]:
    debugger.start(model)
    train(0)
    debugger.stop()
    debugger.step()
for step, run in enumerate(runs):
    (folder / run).mkdir()
    (folder / "all" / f"step{step}").rename(folder / run / "step0")
