import mindspore
import numpy as np

from tensorprobe.core import SingleSave


def test_tensors_are_saved_and_anything_else_is_named(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(SingleSave, "_instance", None)
    values = np.arange(6, dtype="f").reshape(2, 3)
    tensor = mindspore.Tensor(values)
    SingleSave(tmp_path, fmk="mindspore")
    SingleSave.save({"x": [tensor.T, tensor.astype(mindspore.bfloat16)], "y": "text"})
    folder = tmp_path / "data/x/step0/rank0/micro_step0"
    np.testing.assert_array_equal(np.load(folder / "x.0.npy"), values.T)
    np.testing.assert_array_equal(np.load(folder / "x.1.npy"), values)
    assert "'y' is not saved" in capfd.readouterr().err
