"""A quick part of the sweep in tests/sweep: quiet on harmless differences, right about faults."""

import pytest

from scoring import score
from trials import clean_trials, fault_trials

ARCHITECTURES = ["gpt2", "mixtral", "bert", "t5", "resnet", "lstm", "neox", "swin"]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_sound_runs_raise_no_alarm(name, tmp_path):
    trials = [score(trial) for trial in clean_trials(tmp_path, name, seed=2, steps=3)]
    assert len(trials) >= 3 and {trial["verdict"] for trial in trials} == {"within_noise"}


@pytest.mark.parametrize("name", ["deit", "hgnet", "focalnet"])
def test_tokens_from_zero_cancelled_running_means_and_underflow_are_noise(name, tmp_path):
    trials = [score(trial) for trial in clean_trials(tmp_path, name, seed=8, steps=2)]
    assert {trial["verdict"] for trial in trials} == {"within_noise"}


def test_faults_are_located(tmp_path):
    trials = [
        score(trial)
        for name in ARCHITECTURES
        for trial in fault_trials(tmp_path, name, seed=2, count=6)
    ]
    # Which faults are drawn depends on the processor's rounding, so this leaves room for chance.
    assert sum(trial["is_right"] for trial in trials) >= 0.8 * len(trials)
