import mindspore
import numpy as np
import pytest
from mindspore import nn

from tensorprobe.testing import assert_within_noise


def test_a_cell_is_held_to_its_stored_recording(tmp_path, monkeypatch):
    def run(epsilon):
        model = nn.SequentialCell(nn.LayerNorm((8,), epsilon=epsilon), nn.Tanh())
        with assert_within_noise(tmp_path / "golden", model):
            model(mindspore.Tensor(np.random.default_rng(0).normal(size=(4, 8)).astype("f")))

    monkeypatch.setenv("TENSORPROBE_UPDATE", "1")
    run(1e-5)
    monkeypatch.delenv("TENSORPROBE_UPDATE")
    run(1e-5)
    with pytest.raises(AssertionError, match="diverged in module 0"):
        run(0.1)
