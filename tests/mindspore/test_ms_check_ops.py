import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from mindspore import ops

import ms_bad_kernels
from checks import Check, table
from ms_recordings import record
from ms_small_jobs import Job
from recordings import run

HERE = Path(__file__).parent
PEER = HERE.parents[1] / ".venv-peer" / "bin" / "python"
PLANTED = {
    "Functional.gelu.0.forward": "inaccurate",
    "Functional.matmul.0.forward": "inaccurate",
    "Mint.sigmoid.0.backward": "inaccurate",
    "MintFunctional.softmax.0.forward": "nan_or_inf",
    "Tensor.argmax.0.forward": "inaccurate",
}


def check(output, *arguments):
    done = run(*arguments, "-o", output)
    return Check(done.returncode, done.stdout, done.stderr, output)


def rows_of(answer):
    return {row["API Name"]: row for row in table(answer.folder, "accuracy_checking_result")}


def plant(patch):
    for (owner, name), faulty in ms_bad_kernels.FAULTS.items():
        patch.setattr(owner, name, faulty)


def status_of(script, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [str(script), *arguments])
    with pytest.raises(SystemExit) as end:
        runpy.run_path(str(script))
    return end.value.code


def attention(query, key, value, head_num, scalar_value=1.0, input_layout="BSH"):
    """The CPU has no such kernel. This one forgets the scale if it is a half."""
    scale = 1 if scalar_value == 0.5 else scalar_value
    return ops.softmax(query @ key.swapaxes(2, 3) * scale) @ value


def attend():
    inputs = [ms_bad_kernels.normal(2, 2, size, 16) for size in (5, 7)]

    def squared(query, key, scale):
        options = {"scalar_value": scale, "input_layout": "BNSD"}
        return ops.flash_attention_score(query, key, key * 2, 2, **options) ** 2

    for scale in (0.25, 0.5):
        ms.grad(squared, (0, 1))(*inputs, scale)


def test_a_replay_passes_a_sound_model_and_finds_planted_faults(tmp_path, monkeypatch):
    job = Job()
    job.model.project.to_float(ms.float16)
    with monkeypatch.context() as patch:
        patch.setattr(ops, "flash_attention_score", attention)
        work = [ms_bad_kernels.calls, attend]
        dump = record(tmp_path / "dump", None, lambda step: work[step](), steps=2, level="L1")
    record(tmp_path / "job", job.model, job.step, level="mix")
    (tmp_path / "job" / "step0").rename(dump / "step2")
    flags = "-api_info", dump, "-save_error_data", "--import", HERE / "ms_bad_kernels.py"
    answer = check(tmp_path / "output", "-f", "mindspore", "run_ut", *flags)
    first = {one["name"]: one["kind"] for one in answer.summary["findings"] if one["step"] == 0}
    assert first == PLANTED | {"Functional.cos.0.forward": "crash"} and answer.status == 1
    rows = table(answer.folder, "accuracy_checking_result")
    unsound = {row["API Name"] for row in rows if row["Step"] == "2" and "error" in row.values()}
    assert not unsound and sum(row["Step"] == "2" for row in rows) > 30
    ((operator, why),) = answer.summary["unchecked"].items()
    assert operator == "mindspore.ops.flash_attention_score" and "no kernel" in why["reason"]
    details = table(answer.folder, "accuracy_checking_details")[0]
    assert list(details)[:9] == [
        *("API Name", "Bench Dtype", "Tested Dtype", "Shape", "Cosine", "MaxAbsErr"),
        *("MaxRelativeErr", "Status", "Message"),
    ]
    assert (details["Bench Dtype"], details["Tested Dtype"]) == ("Float64", "Float32")
    saved = answer.folder / "error_data"
    assert np.load(saved / "Functional.gelu.0.forward.input.0.npy").shape == (1000,)
    for name in PLANTED:
        assert status_of(saved / f"{name}.py", monkeypatch) == 1
        assert status_of(saved / f"{name}.py", monkeypatch, "CPU") == 0
    plant(monkeypatch)
    assert all(status_of(saved / f"{name}.py", monkeypatch, "CPU") == 1 for name in PLANTED)


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        plant(patch)
        patch.setattr(ops, "flash_attention_score", attention)
        half = ms_bad_kernels.normal(9).astype(ms.bfloat16)
        return record(
            tmp_path_factory.mktemp("faulty") / "dump",
            None,
            lambda _: (ms_bad_kernels.calls(), attend(), half + half),
            level="L1",
            task="tensor",
        )


def test_recorded_results_are_judged_without_mindspore(faulty, tmp_path, monkeypatch):
    (tmp_path / "mindspore.py").write_text("import os; os._exit(9)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    dump = Path(shutil.copytree(faulty, tmp_path / "dump"))
    file = dump / "step0" / "rank0" / "dump.json"
    content = json.loads(file.read_text())
    for at, name in enumerate(["os.system", "mindspore.load_checkpoint", "mindspore.ops.PyFunc"]):
        text = {"input_args": [{"type": "str", "value": "false"}], "input_kwargs": {}, "output": []}
        content["data"][f"Functional.add.{at}.forward"] = text | {"tensorprobe": {"operator": name}}
    file.write_text(json.dumps(content))
    answer = check(
        tmp_path / "output", "-f", "mindspore", "multi_acc_check", "-api_info", file, "-n", 2
    )
    assert answer.failures == PLANTED | {"Functional.flash_attention_score.1.forward": "inaccurate"}
    rows = rows_of(answer)
    assert rows["Functional.flash_attention_score.0"]["Backward Result"] == "passed"
    assert rows["Tensor.__add__.0"]["Forward Result"] == "passed"
    assert all("no reference" in rows[f"Functional.add.{at}"]["Message"] for at in range(3))

    (result,) = answer.folder.glob("accuracy_checking_result*")
    result.write_text("".join(result.read_text().splitlines(keepends=True)[:4]))
    assert (
        rows_of(check(answer.folder, "acc_check", "-api_info", file, "-csv_path", result)) == rows
    )


def test_op_generate_writes_a_script_for_a_primitive(tmp_path, monkeypatch):
    product, x = ops.MatMul(transpose_b=True), ms_bad_kernels.normal(4, 4)
    gradient = ms.grad(lambda x: product(x, x.T) * x)
    dump = record(tmp_path / "dump", None, lambda _: gradient(x), level="L1", task="tensor")
    config = {
        "dump_json_path": str(dump),
        "api_name": "Primitive.MatMul.0",
        "extract_api_path": str(tmp_path / "call" / "call.json"),
        "propagation": "backward",
        "data_mode": "real_data",
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    done = run("-f", "mindspore", "op_generate", "-i", tmp_path / "config.json", "-o", tmp_path)
    assert "passes here" in done.stdout and "only MindSpore" in done.stdout, done.stderr
    script = tmp_path / "Primitive.MatMul.0.backward.py"
    assert "transpose_b=True" in script.read_text() and "torch" not in script.read_text()
    assert status_of(script, monkeypatch, "CPU") == 0


def test_a_recording_of_mindtorch_has_pytorchs_meanings(faulty, tmp_path):
    dump = Path(shutil.copytree(faulty, tmp_path / "dump"))
    file = dump / "step0" / "rank0" / "dump.json"
    content = json.loads(file.read_text())
    names = {"Mint.sigmoid": "Torch.sigmoid", "Tensor.__add__": "Tensor.__add__"}
    data = {
        name.replace(old, new): {key: part for key, part in stored.items() if key != "tensorprobe"}
        for name, stored in content["data"].items()
        for old, new in names.items()
        if name.startswith(old)
    }
    file.write_text(
        json.dumps({"task": "tensor", "level": "L1", "framework": "mindtorch", "data": data})
    )
    answer = check(tmp_path / "output", "check-ops", file)
    assert answer.failures == {"Torch.sigmoid.0.backward": "inaccurate"}
    assert answer.summary["coverage"]["compared"] == 2


@pytest.mark.skipif(not PEER.exists(), reason="needs the released msprobe")
def test_a_dump_of_msprobes(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(HERE)}
    subprocess.run([PEER, HERE / "ms_peer_job.py", tmp_path], env=environment, check=True)
    answer = check(tmp_path / "output", "check-ops", tmp_path / "dump")
    rows = rows_of(answer)
    unchecked = {
        name.split(".")[-2] for name, row in rows.items() if "constructor" in row["Message"]
    }
    assert unchecked == {"LayerNorm", "Conv2D", "BatchNorm", "MaxPool", "Dropout"}
    assert (answer.status, answer.summary["coverage"]["unchecked"]) == (2, 5)
    assert rows["Primitive.matmul.MatMul.0"]["Backward Result"] == "passed"
    assert rows["Functional.cat.0"]["Backward Result"] == "passed"
