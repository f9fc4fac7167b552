"""Ranks that do not all make the same calls, and inference, against one process."""

import subprocess
from pathlib import Path

import pytest

from recordings import compare
from warm import DYNAMO, warm_python

SOUND = [
    "by_hand-sound-L0",
    "by_hand-sound-L1",
    "by_hand-reduced_later-L1",
    "fsdp-sound-mix",
    "shares-padded-mix",
]
# For each case: the kind, the module and the rank.
FAULTS = {
    "by_hand-unreduced-L0": ("collective", "down", 0),
    "by_hand-unreduced-L1": ("collective", "down", 0),
    "by_hand-gelu-L0": ("operator", "act", 1),
    "fsdp-gelu-mix": ("different_calls", "act", 1),
    "fsdp-weight-mix": ("weights", "down", 1),
}


def golden_of(case):
    _, variant, level = case.split("-")
    return f"single-{'padded' if variant == 'padded' else 'sound'}-{level}"


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uneven_ranks")
    program = [warm_python(DYNAMO), Path(__file__).with_name("uneven_ranks.py"), folder]
    cases = [*SOUND, *FAULTS]
    for ranks, names in ((1, sorted(set(map(golden_of, cases)))), (2, cases)):
        done = subprocess.run([*program, str(ranks), *names], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        (folder / "store").unlink(missing_ok=True)
    return folder


def against_one_process(dumps, case):
    return compare(dumps / case, dumps / golden_of(case), dumps / "out", "--report-size", "0")


@pytest.mark.parametrize("case", SOUND)
def test_a_sound_job_is_within_noise(dumps, case):
    answer = against_one_process(dumps, case)
    assert (answer.status, answer.verdict) == (0, "within_noise"), answer.out + answer.err


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_is_located(dumps, case):
    answer = against_one_process(dumps, case)
    assert answer.status == 1, answer.out + answer.err
    cause = answer.cause
    assert (cause["kind"], cause["module"], cause["rank"]) == FAULTS[case], answer.out
