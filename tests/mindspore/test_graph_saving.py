import mindspore as ms
import numpy as np
import pytest

from tensorprobe.mindspore import _graph_saving, save, save_grad, step


@pytest.mark.parametrize("is_compiled", [True, False])
def test_values_and_gradients_are_saved_step_by_step(tmp_path, monkeypatch, is_compiled):
    monkeypatch.setattr(_graph_saving._files, "_step", 0)
    folder = str(tmp_path)

    def loss(x):
        doubled = save_grad(folder, "doubled", x * 2)
        save(folder, "state", {"x": x, "rest": [doubled, 3]})
        save(folder, "state.x", x + 1)
        return (doubled * doubled).sum()

    def train(x):
        return ms.grad(loss)(x)

    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    run = ms.jit(train) if is_compiled else train
    for index in range(2):
        x = values + index
        np.testing.assert_array_equal(run(ms.Tensor(x)).asnumpy(), 8 * x)
        step()
        found = {file.name: np.load(file) for file in (tmp_path / f"step{index}/rank0").iterdir()}
        np.testing.assert_equal(
            found,
            {
                "state.x_float32_0.npy": x,
                "state.x_float32_1.npy": x + 1,
                "state.rest.0_float32_0.npy": 2 * x,
                "doubled_grad_float32_0.npy": 4 * x,
            },
        )


def test_a_folder_that_cannot_be_written_does_not_end_the_job(tmp_path, capfd):
    (tmp_path / "file").touch()
    save(str(tmp_path / "file"), "x", ms.ops.ones(2))
    ms.runtime.synchronize()
    assert f"cannot save {tmp_path / 'file'}" in capfd.readouterr().err
