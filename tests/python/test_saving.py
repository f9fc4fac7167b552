"""`save` at level debug, and SingleSave."""

import json

import numpy as np
import torch

from programs import run
from recordings import compare, load

SAVES = """
PrecisionDebugger.save(1, "before there is a debugger")
debugger = PrecisionDebugger(task="tensor", dump_path="{}", level="debug", step=[0, 2])
for step in range(3):
    x, unused = torch.full((3,), {}, requires_grad=True), torch.ones(1, requires_grad=True)
    y = x * 2
    debugger.save(y, "y")
    debugger.save({{"ids": torch.arange(3), "pair": [x, 0.5, unused], "tag": "abc"}}, "batch")
    debugger.save(y.sum(), "y", save_backward=False)
    debugger.save([object()], "odd")
    (y * 5).sum().backward()
    if step < 2:
        debugger.step()
"""


def test_save(tmp_path):
    done = run(SAVES.format("a", 1.0), tmp_path)
    assert (
        done.stderr
        == "tensorprobe: save() skips 'odd': object is not a tensor, a number or a string\n"
    )
    assert sorted(folder.name for folder in (tmp_path / "a").iterdir()) == ["step0", "step2"]
    folder = tmp_path / "a/step2/rank0"
    assert sorted(file.name for file in folder.iterdir()) == ["debug.json", "dump_tensor_data"]
    data = load(tmp_path / "a", "debug.json", step=2)["data"]
    assert set(data) == {
        f"{name}.debug" for name in ("y.0", "y.1", "y_grad.0", "batch.0", "batch_grad.0")
    }
    assert data["batch.0.debug"]["tag"] == {"type": "str", "value": "abc"}
    assert (data["y.1.debug"]["Max"], data["y_grad.0.debug"]["Max"]) == (6, 5)
    gradients = data["batch_grad.0.debug"]
    assert (gradients["ids"], gradients["tag"], gradients["pair"][1:]) == (None, None, [None, None])
    assert gradients["pair"][0]["data_name"] == "batch_grad.0.debug.pair.0.pt"
    assert torch.load(folder / "dump_tensor_data/batch_grad.0.debug.pair.0.pt").tolist() == [10] * 3

    run(SAVES.format("b", 1.5), tmp_path)
    assert compare(tmp_path / "a", tmp_path / "a", tmp_path / "out").verdict == "identical"
    assert compare(tmp_path / "a", tmp_path / "b", tmp_path / "out").cause["name"] == "y.0.debug"


def test_single_save(tmp_path):
    source = """
from tensorprobe.core import SingleSave
assert SingleSave("out") is SingleSave("ignored")
x = torch.arange(6.0).view(2, 3).t()
SingleSave.save_config({"lr": 0.1})
for micro_step in range(2):
    SingleSave.save({"x": x + micro_step, "pair": (x.bfloat16(), x > 2), "bad": 3})
SingleSave.step()
SingleSave.save({"x": torch.tensor(7), "..": {"a/b": x}})
SingleSave.save_ex({"named": {"re": x.cfloat()}})
"""
    assert "'bad' is not saved" in run(source, tmp_path).stderr
    data, x = tmp_path / "out/data", np.arange(6, dtype=np.float32).reshape(2, 3).T
    assert json.loads((tmp_path / "out/configurations.json").read_text()) == {"lr": 0.1}
    for file, expected in {
        "x/step0/rank0/micro_step1/x.npy": x + 1,
        "x/step1/rank0/micro_step0/x.npy": np.array(7),
        "pair/step0/rank0/micro_step0/pair.0.npy": x,
        "pair/step0/rank0/micro_step0/pair.1.npy": x > 2,
        "named/step1/rank0/named.re.npy": x.astype(np.complex64),
    }.items():
        np.testing.assert_array_equal(np.load(data / file), expected, strict=True)
    figures = json.loads((data / "pair/step0/rank0/micro_step0/pair.json").read_text())["data"]
    assert figures[0] == {"max": 5, "min": 0, "mean": 2.5, "norm": 55**0.5, "shape": [3, 2]}
    assert {entry.name for entry in (tmp_path / "out").iterdir()} == {"data", "configurations.json"}

    assert "moved the earlier recording" in run(source, tmp_path).stderr
    assert (data / "x/previous/1/step0/rank0/micro_step1/x.npy").exists()
