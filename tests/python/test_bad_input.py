"""What cannot be read is named, and is never a pass."""

import json
import random
import shutil

import pytest
import torch
from torch import nn

from recordings import compare, record, run
from tensorprobe._command import run_command

DUMP = "step0/rank1/dump.json"
TENSOR = "step0/rank1/dump_tensor_data/Functional.linear.0.forward.output.0.pt"


def small_run(path, scale=1.0):
    for rank in (0, 1):
        torch.manual_seed(0)
        model = nn.Linear(4, 4)
        optimizer = torch.optim.SGD(model.parameters())

        def run_step(_, model=model, optimizer=optimizer):
            (model(torch.ones(2, 4)) * scale).sum().backward()
            optimizer.step()

        record(path, model, run_step, rank=rank, task="tensor")
    return path


@pytest.fixture(scope="module")
def golden(tmp_path_factory):
    return small_run(tmp_path_factory.mktemp("golden") / "dump")


def replace(name, old, new):
    def damage(root):
        text = (root / name).read_text()
        assert old in text
        (root / name).write_text(text.replace(old, new, 1))

    return damage


def write(name, content):
    return lambda root: (root / name).write_bytes(content((root / name).read_bytes()))


DAMAGE = {
    "missing": (lambda root: shutil.rmtree(root), "No such file or directory"),
    "no steps": (lambda root: shutil.rmtree(root / "step0"), "no recording here"),
    "no rank": (lambda root: shutil.rmtree(root / "step0/rank1"), "rank1 is missing"),
    "no dump": (lambda root: (root / DUMP).unlink(), "dump.json: cannot read"),
    "empty": (write(DUMP, lambda data: b""), "dump.json: the file is empty"),
    "cut": (write(DUMP, lambda data: data[: len(data) // 2]), "dump.json: not valid JSON"),
    "binary": (write(DUMP, lambda data: b"{\xff\xfe}"), "dump.json: not valid UTF-8"),
    "deep": (write(DUMP, lambda data: b'{"a":' + b"[" * 9999 + b"]" * 9999 + b"}"), "nested more"),
    "other json": (write(DUMP, lambda data: b'{"a": 1}'), "dump.json: not a dump"),
    "newer": (replace(DUMP, '"format":1', '"format":2'), "upgrade tensorprobe"),
    "sketch": (replace(DUMP, '"f32:', '"f32:!'), "a sketch is damaged"),
    "shape": (replace(DUMP, '"shape":[2', '"shape":[-2'), "impossible shape"),
    "escape": (replace(DUMP, '"data_name":"', '"data_name":"../'), "not a plain file name"),
    "stack": (write("step0/rank1/stack.json", lambda data: data[:50]), "stack.json: not valid"),
    "no tensor": (lambda root: (root / TENSOR).unlink(), "output.0.pt: cannot read"),
    "cut tensor": (write(TENSOR, lambda data: data[:200]), "output.0.pt: not a zip archive"),
    "other tensor": (lambda root: torch.save(torch.ones(3), root / TENSOR), "but its record says"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_is_named_and_inconclusive(name, golden, tmp_path):
    damage, cause = DAMAGE[name]
    target = shutil.copytree(golden, tmp_path / "target")
    damage(target)
    for sides in ((target, golden), (golden, target)):
        answer = compare(*sides, tmp_path / "out")
        assert (answer.status, answer.verdict) == (2, "inconclusive")
        assert cause in answer.err
        assert str(target) in answer.err
        assert answer.summary["coverage"]["unreadable"] >= 1


def test_a_finding_outranks_a_broken_rank(golden, tmp_path):
    target = small_run(tmp_path / "target", scale=2.0)
    (target / DUMP).write_text("{")
    answer = compare(target, golden, tmp_path / "out")
    assert (answer.cause["rank"], answer.summary["coverage"]["unreadable"]) == (0, 1)


@pytest.mark.parametrize("work", [lambda _: None, lambda _: torch.zeros(3).cos().exp()])
def test_too_little_in_common(work, golden, tmp_path):
    target = record(tmp_path / "target", None, work) / "step0/rank0"
    answer = compare(target, golden, tmp_path / "out")
    assert (answer.status, answer.verdict) == (2, "inconclusive")
    assert "Too little in common" in answer.err


def test_wrong_usage(golden, tmp_path):
    (tmp_path / "file").touch()
    blocked = run("compare", golden, golden, "-o", tmp_path / "file/out")
    assert (blocked.returncode, "file/out: cannot create" in blocked.stderr) == (2, True)
    for arguments in ([], ["compare", golden], ["frobnicate"]):
        assert run(*arguments).returncode == 2
    assert run("--help").returncode == 0


def test_any_value_in_any_place_gets_an_answer(golden, tmp_path):
    rng, sound = random.Random(0), (golden / DUMP).read_text()
    strange = [
        None,
        True,
        -1,
        2**63,
        1e308,
        float("nan"),
        "",
        "x",
        [],
        [[]],
        [0],
        {},
        {"type": "a"},
    ]
    target = shutil.copytree(golden, tmp_path / "target")

    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places(value[key])

    statuses = set()
    for trial in range(400):
        dump = json.loads(sound)
        for container, key in rng.sample(list(places(dump)), 4):
            container[key] = rng.choice(strange)
        (target / DUMP).write_text(json.dumps(dump))
        sides = [(target, golden), (golden, target), (target, target)][trial % 3]
        arguments = ["compare", *sides, "-o", tmp_path / "out"]
        statuses.add(run_command(arguments))
        (tmp_path / "out/summary.json").unlink()
    assert statuses == {0, 1, 2}
