"""--exact, --noise, --ignore and --tolerance, and the next step that an answer ends with."""

import json
import shlex
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from recordings import compare, record
from small_job import Job, Scale, against_clean, in_bfloat16, recorded, with_activation

MD5 = {"options": {"summary_mode": "md5"}}


@pytest.fixture
def scaled(tmp_path, monkeypatch):
    """Records the job with a kernel that is off by a factor."""

    def record_scaled(factor, *changes, **settings):
        monkeypatch.setattr(Scale, "factors", (factor, 1))
        changes = (*changes, with_activation(Scale.apply))
        path = tmp_path / f"{factor}-{len(changes)}"
        return recorded(path, lambda job: [change(job) for change in changes], **settings)

    return record_scaled


@pytest.mark.parametrize("settings", [MD5, {"task": "tensor"}])
def test_exact_finds_a_last_bit(settings, scaled, tmp_path):
    paths = (scaled(1 + 2e-7, **settings), scaled(1, **settings), tmp_path / "out")
    assert compare(*paths).verdict == "within_noise"
    answer = compare(*paths, "--exact")
    assert [(cause["module"], cause["step"]) for cause in answer.summary["findings"]] == [
        ("1.2", 0)
    ]
    assert compare(paths[1], *paths[1:], "--exact").verdict == "identical"


def test_exact_says_how_to_record_checksums(tmp_path):
    answer = against_clean(tmp_path, lambda job: None, "--exact")
    assert (answer.status, answer.verdict) == (2, "inconclusive")
    assert "--summary_mode md5" in answer.err


def test_a_good_run_excuses_its_own_noise_and_no_more(scaled, tmp_path):
    golden, flags = scaled(1), (tmp_path / "out", "--noise", scaled(0.99))
    assert compare(scaled(1.01), golden, tmp_path / "out").status == 1
    assert compare(scaled(1.01), golden, *flags).verdict == "within_noise"
    assert compare(scaled(1.2), golden, *flags).cause["module"] == "1.2"


def test_a_good_run_tightens_a_wary_rule(tmp_path, monkeypatch):
    def run(name, factor, dtype):
        monkeypatch.setattr(Scale, "factors", (factor, 1))
        return record(tmp_path / name, None, lambda _: Scale.apply(x.to(dtype).float()))

    x = torch.randn(64, 64)
    paths = (
        run("target", 1.006, torch.bfloat16),
        run("golden", 1, torch.float32),
        tmp_path / "out",
    )
    assert compare(*paths).verdict == "within_noise"
    assert compare(*paths, "--noise", run("good", 1, torch.bfloat16)).cause["kind"] == "operator"


def test_a_good_run_excuses_unseeded_dropout(tmp_path):
    def with_dropout(seed):
        def change(job):
            job.activation.function = lambda x: F.dropout(x, 0.1)
            torch.manual_seed(seed)

        return recorded(tmp_path / str(seed), change)

    paths = (with_dropout(1), with_dropout(2), tmp_path / "out")
    answer = compare(*paths)
    assert answer.cause["kind"] == "random" and "--rm_dropout" in answer.summary["next"]
    assert compare(*paths, "--noise", with_dropout(3)).summary["findings"] == []


@pytest.mark.parametrize("pattern", ["Scale", "Function.Scale.*", "1.2", "1", "other,*.2"])
def test_ignore(pattern, scaled, tmp_path):
    answer = compare(scaled(1.01), scaled(1), tmp_path / "out", "--ignore", pattern)
    assert (answer.status, "--ignore passed over" in answer.out) == (0, True), answer.out
    assert "ignored" in {row["Result"] for row in answer.rows}


def test_ignore_leaves_other_causes_and_mentions_idle_patterns(scaled, tmp_path):
    target = scaled(1.01, lambda job: job.model[2].weight.data.neg_())
    answer = compare(target, scaled(1), tmp_path / "out", "--ignore", "Scale", "--ignore", "Scal")
    assert (answer.cause["kind"], answer.cause["module"]) == ("weights", "2")
    assert "matches 'Scal'" in answer.out


@pytest.mark.parametrize(
    ("tolerance", "status"),
    [("2%", 0), ("0.005", 1), ("Scale=0.02", 0), ("linear=0.02", 1), ("1,Scale=1e-3", 1)],
)
def test_tolerance(tolerance, status, scaled, tmp_path):
    answer = compare(scaled(1.01), scaled(1), tmp_path / "out", "--tolerance", tolerance)
    assert answer.status == status, answer.out


def test_a_tolerance_can_be_tighter_than_rounding(tmp_path):
    cause = against_clean(tmp_path, in_bfloat16, "--tolerance", "1e-5").cause
    assert cause["name"] == "Functional.linear.0.forward"


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        (["--tolerance", "lots"], "--tolerance lots: expected a relative error"),
        (["--tolerance", "gelu=-1"], "--tolerance gelu=-1"),
        (["--noise", "nowhere"], "nowhere"),
        (["--exact", "--tolerance", "1"], "excludes"),
    ],
)
def test_bad_options(flags, text, tmp_path):
    answer = against_clean(tmp_path, lambda job: None, *flags, steps=1)
    assert (answer.status, text in answer.err) == (2, True), answer.err


def test_the_next_steps_lead_to_the_two_tensors(tmp_path):
    change = with_activation(F.relu)
    answer = against_clean(tmp_path, change)
    config = json.loads(answer.out.splitlines()[-1])
    assert config == answer.summary["next_config"] and answer.summary["next"] in answer.out

    for name, job in {"target": Job(), "golden": Job()}.items():
        if name == "target":
            change(job)
        folder = tmp_path / "again" / name
        settings = {key: config[key] for key in ("task", "level", "step", "statistics")}
        record(folder, job.model, job.run_step, steps=3, rank=config["rank"][0], **settings)
        assert 0 < len(list(folder.rglob("*.pt"))) < 5
    again = compare(tmp_path / "again/target", tmp_path / "again/golden", tmp_path / "out")
    assert again.cause["name"] == answer.cause["name"]
    command = [sys.executable, *shlex.split(again.summary["next"])[1:]]
    done = subprocess.run(command, capture_output=True, text=True, input="")
    assert done.stdout.startswith("tensor([["), done.stderr
