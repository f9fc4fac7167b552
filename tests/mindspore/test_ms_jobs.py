"""Whole programs, in processes of their own."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np

from monitored import figures
from programs import folders
from recordings import compare, load, own, records, run, run_python

NET = """
import sys
import mindspore as ms, numpy as np
from mindspore import nn, ops
class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.body, self.drop, self.head = nn.Dense(4, 4), nn.Dropout(p=0.5), nn.Dense(4, 1)
    def construct(self, x):
        return self.head(self.drop(ops.tanh(self.body(x))))
x, y = ops.ones((2, 4)), ops.zeros((2, 1))
"""
UNMARKED = """
net = Net().set_train()
optimizer = nn.SGD(net.trainable_params(), 0.1)
differentiate = ms.value_and_grad(lambda: net(x).square().sum(), None, optimizer.parameters)
for _ in range(2):  # Steps 0 and 1 each have two passes.
    (_, first), (loss, second) = differentiate(), differentiate()
    optimizer(tuple(map(ops.add, first, second)))

train = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), optimizer)
train(x, y)  # Step 2.

@ms.jit
def compiled_step(x):
    return train(x, y)
for _ in range(2):  # Steps 3 and 4.
    compiled_step(x)

@ms.jit(capture_mode="trace")
def traced(x):
    return ops.sin(x) * 2
print(loss, traced(x).sum(), traced(x + 1).sum(), net.head.weight.asnumpy().tobytes())
assert "torch" not in sys.modules
"""
CALLBACKS = """
from tensorprobe.mindspore import MsprobeInitStep, MsprobeStep, PrecisionDebugger
net = Net()
data = ms.dataset.NumpySlicesDataset((np.ones((6, 4), "f4"), np.zeros((6, 1), "f4"))).batch(2)
model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.1))
debugger = PrecisionDebugger(dump_path="dump", level="mix", step=[0, 2])
model.train(1, data, callbacks=[MsprobeInitStep(), MsprobeStep(debugger)], dataset_sink_mode=False)
"""
OF_TWO_FRAMEWORKS = """
class Rows:
    def __len__(self):
        return 4
    def __getitem__(self, index):
        return ops.sin(ops.ones(4)).asnumpy()
def rows():
    yield from (Rows()[index] for index in range(4))
def transform(row):
    return ops.cos(ms.Tensor(row)).asnumpy()
net = Net()
net(x)
for source, workers in ((Rows(), 1), (Rows(), 2), (rows, 1)):
    threads = {"num_parallel_workers": workers, "python_multiprocessing": False}
    data = ms.dataset.GeneratorDataset(source, "x", **threads).map(transform)
    assert len([*data.create_dict_iterator(1, output_numpy=True)]) == 4
from tensorprobe.pytorch import seed_all
import torch
torch.nn.Linear(2, 2)(torch.ones(2))
"""
# It has the make of MSAdapter, which itself needs an older MindSpore.
TORCH_ON_MINDSPORE = """
import sys, types
import mindspore
from mindspore import Tensor, ops
def tanh(input):
    return ops.tanh(input)
def linear(input, weight):
    return ops.dense(input, weight)
class Module:
    def __init__(self):
        self._parameters, self._buffers, self._modules = {}, {}, {}
    def __call__(self, *args, **kwargs):
        return self.forward(*args, **kwargs)
nn = types.SimpleNamespace(Module=Module, functional=types.SimpleNamespace(linear=linear))
del linear
"""
ON_MSADAPTER = """
import mindspore as ms, torch
from tensorprobe.mindspore import PrecisionDebugger
class Linear(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.linear(x, self._parameters["weight"])
class Net(torch.nn.Module):
    def forward(self, x):
        return torch.tanh(self._modules["layer"](x)).sum()
net, layer = Net(), Linear()
net._modules["layer"], layer._parameters["weight"] = layer, ms.Parameter(ms.ops.ones((1, 2)))
debugger = PrecisionDebugger(dump_path="dump", level="mix")
debugger.start(net)
ms.grad(lambda x: net(x), None, [layer._parameters["weight"]])(ms.ops.ones((3, 2)))
debugger.stop()
"""


def test_run_finds_the_steps_and_changes_nothing(tmp_path):
    seeding = "import tensorprobe.mindspore\ntensorprobe.mindspore.seed_all(5)\n"
    plain = run_python(seeding + NET + UNMARKED, tmp_path)
    assert plain.returncode == 0, plain.stderr
    (tmp_path / "job.py").write_text(NET + UNMARKED)
    flags = "-o", "dump", "--level", "mix", "--seed", 5
    done = run("run", *flags, "--", sys.executable, "job.py", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, plain.stdout), done.stderr

    dump = tmp_path / "dump"
    assert folders(dump) == [f"step{step}/rank0" for step in range(5)]
    for step, passes in enumerate((2, 2, 1)):
        names = list(records(dump, step))
        assert sum(name.startswith("Cell.head.Dense.backward") for name in names) == passes
        assert names[-1] == "Optimizer.head.bias.0.forward"
    assert [name for name in records(dump, 3) if "Jit" in name] == ["Jit.compiled_step.0.forward"]
    traced = records(dump, 4)["Jit.traced.1.forward"]
    np.testing.assert_allclose(traced["output"][0]["Max"], 2 * np.sin(2), rtol=1e-6)


def test_run_records_one_framework_and_no_dataset(tmp_path):
    # Each adapter is imported before its framework is.
    (tmp_path / "job.py").write_text("import tensorprobe.mindspore" + NET + OF_TWO_FRAMEWORKS)
    done = run("run", "-o", "dump", "--", sys.executable, "job.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "only those of the first, mindspore, are recorded" in done.stderr
    assert "Exception ignored" not in done.stderr
    assert folders(tmp_path / "dump") == ["step0/rank0"]
    names = records(tmp_path / "dump").keys()
    assert "Functional.tanh.0.forward" in names
    assert not [name for name in names if ".sin." in name or ".cos." in name]


def test_the_callbacks_of_model_train(tmp_path):
    done = run_python(NET + CALLBACKS, tmp_path)
    assert done.returncode == 0, done.stderr
    assert folders(tmp_path / "dump") == ["step0/rank0", "step2/rank0"]
    expected = {"Cell.body.Dense.backward.0", "Optimizer.body.weight.0.forward"}
    assert expected <= records(tmp_path / "dump", 2).keys()


def test_torch_on_mindspore_has_the_names_of_pytorch(tmp_path):
    (tmp_path / "torch.py").write_text(TORCH_ON_MINDSPORE)
    done = run_python(ON_MSADAPTER, tmp_path)
    assert done.returncode == 0, done.stderr
    assert load(tmp_path / "dump")["framework"] == "mindtorch"
    data = records(tmp_path / "dump")
    assert [name for name in data if ".forward" in name][1:] == [
        *("Input.Net.0.forward", "Functional.linear.0.forward", "Module.layer.Linear.forward.0"),
        *("Torch.tanh.0.forward", "Tensor.sum.0.forward", "Module.Net.forward.0"),
    ]
    gradient = data["Module.layer.Linear.parameters_grad.0"]["weight"][0]
    np.testing.assert_allclose(gradient["Max"], 3 * (1 - np.tanh(2) ** 2), rtol=1e-5)


def test_a_fault_on_one_rank_is_followed_through_the_collectives(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    job = {"MS_WORKER_NUM": "2", "MS_SCHED_HOST": "127.0.0.1", "MS_SCHED_PORT": port}
    roles = [{"MS_ROLE": "MS_SCHED"}, *({"MS_ROLE": "MS_WORKER", "MS_NODE_ID": n} for n in "01")]
    command = [sys.executable, Path(__file__).with_name("ms_ranks.py"), tmp_path]
    nodes = [subprocess.Popen(command, env=os.environ | job | role, cwd=tmp_path) for role in roles]
    try:
        assert [node.wait(300) for node in nodes[1:]] == [0, 0]
    finally:
        for node in nodes:
            node.kill()
            node.wait()

    data = records(tmp_path / "golden")
    total = np.tanh(0.25) + np.tanh(0.5)
    for name, details, result in (
        ("Distributed.all_reduce", {"reduction": "sum"}, total),
        ("MintDistributed.broadcast", {"peer": 1}, total + 1),
        ("MintDistributed.all_reduce", {"reduction": "sum"}, 2 * total + 2),
    ):
        assert own(data[f"{name}.0.forward"])["collective"] == {"group": [0, 1], **details}
        np.testing.assert_allclose(data[f"{name}.0.forward"]["output"][0]["Max"], result, 1e-6)
    answer = compare(tmp_path / "target", tmp_path / "golden", tmp_path / "out")
    causes = [(cause["name"], cause["rank"]) for cause in answer.summary["findings"]]
    assert causes == [("Tensor.__mul__.0.forward", 1)]

    rows = figures(tmp_path, rank=1).items()
    carried = {name: (row["min"], row["max"]) for (_, _, name, _), row in rows}
    expected = {
        "all_reduce.input": (np.tanh(0.5), total + 1),
        "all_reduce.output": (total, 2 * total + 2),
        "broadcast.input": (total + 1, total + 1),
        "broadcast.output": (total + 1, total + 1),
    }
    assert carried.keys() == expected.keys()
    np.testing.assert_allclose([carried[name] for name in expected], [*expected.values()], 1e-6)
