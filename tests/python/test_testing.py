"""`assert_within_noise`, as a user's test would call it."""

import re
import tempfile
from pathlib import Path

import pytest
import torch
from torch import nn

from tensorprobe.testing import assert_within_noise


def train(golden, *, activation=nn.GELU, dtype=torch.float32, steps=2, **options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 32), activation(), nn.Linear(32, 4)).to(dtype)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batches = [torch.randn(8, 16).to(dtype) for _ in range(steps)]
    with assert_within_noise(golden, model, **options) as next_step:
        for step, batch in enumerate(batches):
            if step > 0:
                next_step()
            model(batch).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


@pytest.fixture
def store(tmp_path, scratch, monkeypatch):
    def store(**options):
        with monkeypatch.context() as patch:
            patch.setenv("TENSORPROBE_UPDATE", "1")
            train(tmp_path / "golden", **options)
        return tmp_path / "golden"

    return store


def test_noise_passes_in_silence_and_leaves_nothing(store, scratch, capfd):
    train(store(), dtype=torch.float64)
    assert (list(scratch.glob("tensorprobe-*")), *capfd.readouterr()) == ([], "", "")


def test_a_change_fails_with_its_cause_and_a_report(store):
    with pytest.raises(AssertionError, match="diverged in module 1") as caught:
        train(store(), activation=nn.ReLU)
    assert Path(re.search(r"/\S+report\.html", str(caught.value))[0]).is_file()


def test_options_reach_the_comparison(store):
    golden, rough = store(), {"activation": lambda: nn.GELU("tanh")}
    with pytest.raises(AssertionError, match="approximate"):
        train(golden, **rough)
    train(golden, **rough, ignore="gelu")


def test_what_was_not_compared_is_no_pass(store, tmp_path):
    with pytest.raises(AssertionError, match="TENSORPROBE_UPDATE=1"):
        train(tmp_path / "golden")
    with pytest.raises(AssertionError, match="the run has 1 step"):
        train(store(), steps=1)
    with pytest.raises(AssertionError), assert_within_noise(store(), nn.Linear(2, 2)):
        pass


def test_an_update_replaces_the_recording_alone_and_only_if_the_block_ends(store):
    golden = store()
    (golden / "notes.txt").touch()
    with pytest.raises(RuntimeError, match="shapes"):
        store(activation=lambda: nn.Linear(3, 3))
    train(golden)
    store(steps=1, activation=nn.ReLU)
    assert sorted(path.name for path in golden.iterdir()) == ["notes.txt", "step0"]
    train(golden, steps=1, activation=nn.ReLU)
