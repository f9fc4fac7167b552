"""tensorprobe.native, with NumPy here and with JAX in its own environment."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import tensorprobe
from recordings import load, own, record, records, run_python, unpack
from tensorprobe.native import Recorder, part_of


def saved(path):
    return [entry["output"][0] for entry in records(path).values()]


def test_any_layout_gives_the_values_in_logical_order(tmp_path):
    x = np.random.default_rng(0).standard_normal((6, 8)).astype("float32")
    packed = np.zeros(8, [("flag", "i1"), ("value", "f4")])
    packed["value"] = x[0]
    views = [x.T, x[::-2, 1::3], np.broadcast_to(x[0], (3, 8)), x.astype(">f8"), packed["value"]]
    views += [x > 0, x.astype("float16"), x[2, 3], x[:0], x + 1j]
    with Recorder(tmp_path, task="tensor") as recorder:
        for view in views:
            assert recorder.save("x", view) is view
    for view, tensor in zip(views, saved(tmp_path), strict=True):
        assert (tensor["dtype"], tensor["shape"]) == (view.dtype.name, list(view.shape))
        if view.size:
            file = tmp_path / "step0/rank0/dump_tensor_data" / tensor["data_name"]
            np.testing.assert_array_equal(np.load(file), view)
            assert abs(tensor["Norm"]) == pytest.approx(np.linalg.norm(view.astype(complex)), 1e-5)


def test_parts_add_up_to_the_whole(tmp_path):
    x = np.random.default_rng(0).standard_normal((6, 8))
    with Recorder(tmp_path) as recorder:
        for value in (x, part_of(x[:, :3], x.shape, (0, 0)), part_of(x[:, 3:], x.shape, (0, 3))):
            recorder.save("x", value)
    whole, left, right = (unpack(own(tensor)["sketch"]) for tensor in saved(tmp_path))
    np.testing.assert_allclose(left + right, whole, atol=1e-12)


def test_what_is_no_array_leaves_a_gap_and_bad_settings_raise(tmp_path, capfd):
    with Recorder(tmp_path) as recorder:
        recorder.save("text", "hello")
        recorder.scope("closed").output(np.ones(2))
        with pytest.raises(TypeError, match="the name comes first"):
            recorder.save(np.ones(2), "x")
    text, closed = own(load(tmp_path))["gaps"]
    assert "the saved value text: unsupported dtype" in text
    assert "use it in a with block" in closed
    assert text in capfd.readouterr().err
    for options in ({"task": "tensors"}, {"task": "free_benchmark"}, {"rank": 2, "world_size": 2}):
        with pytest.raises(ValueError, match=r"^Recorder: "):
            Recorder(tmp_path, **options)


def test_takes_its_rank_from_the_launcher_and_catches_nans_live(tmp_path, monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "1")
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    buffer = np.ones(10_000, "float32")
    with Recorder(tmp_path, task="overflow_check") as recorder:
        recorder.go_to_step(5)
        for name, value in {"sound": 2, "broken": np.nan}.items():
            with recorder.scope(name) as scope:
                scope.input(buffer)[:] = value
                scope.output(buffer)
    dump = load(tmp_path, step=5, rank=1)
    assert (own(dump)["world_size"], list(dump["data"])) == (2, ["Module.broken.Scope.forward.0"])
    file = "step5/rank1/dump_tensor_data/Module.broken.Scope.forward.0.input.0.npy"
    assert (np.load(tmp_path / file) == 2).all()


def test_imports_no_framework_and_ends_with_the_program(tmp_path):
    program = """
import sys
from tensorprobe.native import Recorder
Recorder("dump").save("x", [1.0, 2.0])
assert not {"torch", "jax"} & set(sys.modules)
"""
    for ending, is_finished in {"": True, "raise KeyError": False}.items():
        assert run_python(program + ending, tmp_path).returncode == (not is_finished)
        assert own(load(tmp_path / "dump"))["finished"] == is_finished


@pytest.fixture(scope="module")
def jax_runs(root, tmp_path_factory):
    """The folder of jax_program.py's recordings, with a golden one from PyTorch."""
    folder = tmp_path_factory.mktemp("jax")
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Sequential(nn.Linear(16, 16), nn.GELU()) for _ in range(2)))
    x = torch.randn(4, 16)
    record(folder / "golden", model, lambda _: model(x), steps=2)
    np.savez(folder / "weights.npz", x=x, **model.state_dict())
    program = [root / ".venv-jax/bin/python", Path(__file__).with_name("jax_program.py")]
    done = subprocess.run(program, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return folder


@pytest.mark.parametrize("mode", ["eager", "jit", "grad", "jit_grad", "vmap", "jit_layers"])
def test_jax_records_the_same_under_each_transformation(jax_runs, mode):
    for step in range(2):
        assert list(records(jax_runs / mode, step)) == list(records(jax_runs / "eager", step))
    answer = tensorprobe.compare(jax_runs / mode, jax_runs / "golden")
    assert (answer.verdict, answer.notes) == ("within_noise", [])
    assert answer.coverage["target_only"] == 0


def test_jax_has_its_default_gelu_located(jax_runs):
    (finding,) = tensorprobe.compare(jax_runs / "tanh", jax_runs / "golden").findings
    assert (finding["module"], finding["code"]) == ("0.1", 'with recorder.scope("1") as scope:')
    assert tensorprobe.compare(jax_runs / "bfloat16", jax_runs / "golden").verdict == "within_noise"


def test_jax_gives_narrow_dtypes_and_the_rows_of_a_scan(jax_runs):
    bfloat16, float8, *rows, first_sum, second_sum = saved(jax_runs / "values")
    assert (first_sum["Max"], second_sum["Max"]) == (3, 15)
    assert (bfloat16["dtype"], bfloat16["type"], bfloat16["Max"]) == ("bfloat16", "jax.Array", 5)
    assert (float8["dtype"], float8["Mean"]) == ("float8_e4m3fn", 2.5)
    assert [(own(row)["offset"], row["Max"]) for row in rows] == [([0, 0], 2), ([1, 0], 5)]
