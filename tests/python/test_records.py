"""A recording and a comparison as plain records, in Python and from `show`."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import tensorprobe
from recordings import compare, run
from small_job import recorded, tanh_gelu, with_activation


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    target = recorded(folder / "target", with_activation(tanh_gelu), task="tensor")
    return target, recorded(folder / "golden", task="tensor")


def test_a_recording_loads_into_pandas(runs):
    frame = pd.DataFrame(tensorprobe.read(runs[0]))
    assert set(frame.step) == {0, 1, 2}
    assert frame.norm.dtype == float
    gelu = frame[(frame.name == "Functional.gelu.0.forward") & (frame.step == 1)].set_index("slot")
    assert gelu.value["kwargs.approximate"] == "tanh"
    result = gelu.loc["output.0"]
    assert (result.module, result["shape"], result.is_output) == ("1.2", [8, 32], True)
    assert result.norm == pytest.approx(np.linalg.norm(torch.load(result.file).double()))


def test_show_selects_as_read_does(runs):
    rows = tensorprobe.read(runs[0], name="Functional.*.forward", module="1", step=2)
    assert {row["module"] for row in rows} == {"1.0", "1.1", "1.2"}
    flags = ["--name", "Functional.*.forward", "--module", "1", "--step", 2]
    lines = run("show", runs[0], *flags, "--json").stdout.splitlines()
    assert list(map(json.loads, lines)) == rows
    assert (
        "Functional.gelu.0.forward  in 1.2  at small_job.py:" in run("show", runs[0], *flags).stdout
    )
    assert run("show", runs[0]).stdout.startswith("step 0, rank 0: ")
    assert run("show", runs[0], "--name", "nothing").returncode == 2


def test_a_comparison_is_the_commands(runs, tmp_path, capfd):
    result, answer = tensorprobe.compare(*runs), compare(*runs, tmp_path)
    assert capfd.readouterr() == ("", "")
    assert (result.verdict, result.findings) == ("diverged", answer.summary["findings"])
    frame = pd.DataFrame(result.rows)
    assert list(frame.Result) == [row["Result"] for row in answer.rows]
    assert frame.Cosine.dtype == frame["NPU max"].dtype == float
    assert tensorprobe.compare(*runs, ignore="gelu").verdict == "within_noise"


def test_what_cannot_be_read(runs, tmp_path):
    with pytest.raises(ValueError, match="nowhere"):
        tensorprobe.read(tmp_path / "nowhere")
    assert tensorprobe.compare(tmp_path / "nowhere", runs[1]).verdict == "inconclusive"
    broken = recorded(tmp_path / "broken")
    (broken / "step1/rank0/dump.json").write_text("{")
    with pytest.warns(UserWarning, match="step1/rank0/dump.json"):
        assert {row["step"] for row in tensorprobe.read(broken)} == {0, 2}
