"""Dumps that have checksums and no sketches, as msprobe's do."""

import json

import pytest

from recordings import compare

GELU = "Functional.gelu.0.forward"


def dump(folder, dtype, given, result, is_26=True):
    def tensor(checksum):
        figures = {"Max": 2.0, "Min": -1.0, "Mean": 0.5, "Norm": 4.0, "md5": checksum}
        return {"type": "torch.Tensor", "dtype": f"torch.{dtype}", "shape": [8]} | figures

    entry = {"input_args": [tensor(given)], "input_kwargs": {}, "output": [tensor(result)]}
    entry |= {} if is_26 else {"is_recompute": False}
    top = {"task": "statistics", "level": "L1", "framework": "pytorch", "data": {GELU: entry}}
    folder.mkdir()
    (folder / "dump.json").write_text(json.dumps(top))
    stack = ["File model.py, line 3, in forward, \n gelu(x)"]
    (folder / "stack.json").write_text(json.dumps({"0": [[GELU], stack]}))
    return folder


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("is_26", [True, False])
def test_any_mismatch_diverges(dtype, is_26, tmp_path):
    golden = dump(tmp_path / "golden", dtype, "00000001", "00000002")
    same = dump(tmp_path / "same", dtype, "00000001", "00000002", is_26)
    other = dump(tmp_path / "other", dtype, "00000001", "00000003", is_26)
    assert compare(same, golden, tmp_path / "out").verdict == "identical"
    assert compare(other, golden, tmp_path / "out").cause["name"] == GELU
    assert compare(other, golden, tmp_path / "out", "--tolerance", "1%").status == 0


@pytest.mark.parametrize(
    ("dtype", "is_26", "verdict"),
    [
        ("bfloat16", False, "within_noise"),
        ("bfloat16", True, "diverged"),
        ("float16", False, "diverged"),
    ],
)
def test_versions_hash_bfloat16_differently(dtype, is_26, verdict, tmp_path):
    golden = dump(tmp_path / "golden", dtype, "00000001", "00000002")
    target = dump(tmp_path / "target", dtype, "00000003", "00000004", is_26)
    answer = compare(target, golden, tmp_path / "out")
    assert answer.verdict == verdict
    assert ("differently" in answer.out) == (verdict == "within_noise")
