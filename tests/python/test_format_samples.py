"""What a released format version stored must open, whole, for ever."""

import pytest

from recordings import compare, own, records


@pytest.fixture
def v1(root):
    return root / "tests/samples/v1"


def test_v1_opens_whole(v1, tmp_path):
    answer = compare(v1 / "golden", v1 / "golden", tmp_path)
    assert answer.verdict == "identical"
    assert answer.summary["coverage"]["compared"] == len(records(v1 / "golden"))
    assert {row["Evidence"] for row in answer.rows} == {"tensors", "sketches", "none"}


def test_v1_gives_its_answer(v1, tmp_path):
    cause = compare(v1 / "target", v1 / "golden", tmp_path).cause
    assert (cause["name"], cause["module"]) == ("Functional.gelu.0.forward", "1")
    assert cause["source"] == "train.py:11"


def test_v1_journal_opens(v1, tmp_path):
    answer = compare(v1 / "killed", v1 / "golden", tmp_path)
    assert answer.verdict == "inconclusive"
    assert answer.summary["coverage"]["compared"] == len(records(v1 / "golden"))


def test_v1_shards_add_up_to_one_process(v1, tmp_path):
    answer = compare(v1 / "sharded", v1 / "single", tmp_path)
    assert (answer.status, answer.verdict) == (0, "within_noise")
    assert answer.summary["coverage"]["compared"] == len(records(v1 / "single"))
    assert answer.summary["evidence"]["statistics"] == 0
    fused = own(
        records(v1 / "sharded", rank=1)["Module.0.Linear.forward.0"]["parameters"]["weight"]
    )
    place = [fused[key] for key in ("global_shape", "offset", "shard_shape")]
    assert place == [[2, 8, 4], [0, 4, 0], [2, 4, 4]]


@pytest.mark.parametrize("golden", ["single", "sharded"])
def test_v1_of_a_native_program_gives_its_answer(golden, v1, tmp_path):
    cause = compare(v1 / "native", v1 / golden, tmp_path).cause
    assert (cause["name"], cause["module"]) == ("Module.1.Scope.forward.0", "1")
    assert cause["source"] == "engine.py:15"


def test_v1_of_mindspore_opens_with_its_tensors(v1, tmp_path):
    answer = compare(v1 / "mindspore_target", v1 / "mindspore_golden", tmp_path)
    assert answer.cause["name"] == "Cell.1.LayerNorm.forward.0"
    assert answer.summary["coverage"]["compared"] == len(records(v1 / "mindspore_golden"))
    assert answer.summary["evidence"]["tensors"] == 4
