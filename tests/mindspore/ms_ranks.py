"""Usage: ms_ranks.py FOLDER. One rank of a job that is recorded twice, once with a fault.

A monitor begins before the first recording, and ends within the second.
"""

import json
import sys
from pathlib import Path

import mindspore as ms
from mindspore import communication, nn, ops
from mindspore.mint import distributed

from tensorprobe._debugger import Start
from tensorprobe.mindspore import TrainerMonitorV2
from tensorprobe.mindspore._capture import MindSporeCapture

ms._c_expression.disable_multi_thread()
ms.set_device("CPU")
ms.Tensor(1.0) * 2  # See conftest.py.
communication.init("mccl")
rank = communication.get_rank()


class Net(nn.Cell):
    def __init__(self, scale):
        super().__init__()
        self.scale, self.reduce = scale, ops.AllReduce()

    def construct(self, x):
        total = self.reduce(ops.tanh(x * self.scale))
        shared = total + rank
        distributed.broadcast(shared, 1)
        handle = distributed.all_reduce(shared, async_op=True)
        handle.wait()
        return ops.sin(shared)


config = Path(sys.argv[1], f"monitor{rank}.json")
parts = {"cc": {"enabled": True, "cc_pre_hook": True}}
config.write_text(json.dumps({"output_dir": sys.argv[1], "monitors": parts}))
monitor = TrainerMonitorV2(config)
monitor.start(Net(1.0))
for name, scale in (("golden", 1.0), ("target", 1.0 + rank)):
    capture = MindSporeCapture(None, {"dump_path": f"{sys.argv[1]}/{name}", "level": "mix"})
    net = Net(scale)
    capture.start(Start(net))
    if name == "target":
        monitor.step()
        monitor.stop()
    print(net(ops.full((4,), 0.25 * (rank + 1), dtype=ms.float32)))
    capture.close(finished=True)
