"""`assert_within_noise`, as a user's test would call it."""

import re
import tempfile
from pathlib import Path

import pytest
import torch
from torch import nn

from tensorprobe.testing import assert_within_noise


def train(golden, *, activation=nn.GELU, dtype=torch.float32, steps=2, updates=True, **options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 32), activation(), nn.Linear(32, 4)).to(dtype)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batches = [torch.randn(8, 16).to(dtype) for _ in range(steps)]
    with assert_within_noise(golden, model, **options) as next_step:
        for batch in batches:
            model(batch).square().mean().backward()
            if updates:
                optimizer.step()
            optimizer.zero_grad()
            next_step()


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
    with pytest.raises(AssertionError, match="only the stored run has step 1"):
        train(store(), steps=1)
    with pytest.raises(AssertionError, match=r"optimizer|update"):
        train(store(steps=1), steps=1, updates=False)
    with pytest.raises(AssertionError, match="nothing was recorded"):
        store(steps=0)


def test_a_lost_backward_pass_is_no_pass(tmp_path, scratch, monkeypatch):
    model, batch = nn.Linear(4, 4), torch.ones(2, 4)
    monkeypatch.setenv("TENSORPROBE_UPDATE", "1")
    with assert_within_noise(tmp_path / "golden", model):
        model(batch).sum().backward()
    monkeypatch.delenv("TENSORPROBE_UPDATE")
    lost = pytest.raises(AssertionError, match="only the stored run has the phase backward")
    with lost, assert_within_noise(tmp_path / "golden", model):
        model(batch).sum()


def test_misuse_is_no_failure_of_the_model(store, scratch, tmp_path):
    golden = store()
    with pytest.raises(ValueError, match="expected a relative error"):
        train(golden, tolerance=-1)
    with pytest.raises(NotADirectoryError, match=r"dump\.json is a file"):
        train(golden / "step0/rank0/dump.json")
    nested = pytest.raises(RuntimeError, match="inside another")
    with nested, assert_within_noise(golden, nn.Linear(2, 2)):
        train(golden)
    assert list(scratch.glob("tensorprobe-*")) == []
    train(golden)


def test_an_update_replaces_the_recording_alone_and_only_if_the_block_ends(store):
    golden = store()
    (golden / "notes.txt").touch()
    with pytest.raises(RuntimeError, match="shapes"):
        store(activation=lambda: nn.Linear(3, 3))
    train(golden)
    store(steps=1, activation=nn.ReLU)
    assert sorted(path.name for path in golden.iterdir()) == ["notes.txt", "step0"]
    train(golden, steps=1, activation=nn.ReLU)
