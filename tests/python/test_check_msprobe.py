"""msprobe's commands, files and standards for checking operators, on its own dumps too."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from checks import check, table, warm_check
from recordings import run
from test_msprobe_fixtures import FIXTURES
from warm import warm_command, warm_python_for

PROGRAM = Path(__file__).with_name("peer_program.py")
GELU = "Functional.gelu.0"
RESULT_COLUMNS = ["API name", "Forward Test Success", "Backward Test Success", "Message"]
DETAILS_COLUMNS = """API Name,Bench Dtype,DEVICE Dtype,Shape,余弦相似度,最大绝对误差,\
双百指标,双千指标,双万指标,二进制一致错误率,误差均衡性,均方根误差,小值域错误占比,相对误差最大值,\
相对误差平均值,inf/nan错误率,相对误差错误率,绝对误差错误率,ULP误差最大值,ULP误差平均值,\
ULP误差大于阈值占比,Status,Message""".split(",")


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    """One that msprobe wrote."""
    folder = tmp_path_factory.mktemp("peer")
    settings = {"task": "tensor", "level": "L1", "risk_level": "ALL", "tensor": {}}
    (folder / "config.json").write_text(json.dumps(settings))
    command = [warm_python_for("msprobe"), PROGRAM, "msprobe", folder / "config.json", folder]
    subprocess.run(command, check=True, capture_output=True)
    return folder / "step0/rank0/dump.json"


@pytest.fixture(scope="module")
def sound(dump, tmp_path_factory):
    output = tmp_path_factory.mktemp("sound")
    return warm_check(None, output, "-api_info", dump, "-d", 0, command="acc_check").passes()


@pytest.fixture(scope="module")
def faulty(dump, tmp_path_factory):
    folder = tmp_path_factory.mktemp("faulty")
    options = {"white_list": ["gelu", "linear", "add"], "black_list": ["add"]}
    options["error_data_path"] = str(folder / "kept")
    (folder / "config.json").write_text(json.dumps({"task": "run_ut", "run_ut": options}))
    flags = "-api_info", dump, "-config", folder / "config.json", "-save_error_data", "-n", 2
    flags += "-d", 0, 1, "--replay", "--import", PROGRAM.with_name("bad_kernels.py")
    return warm_check(None, folder / "out", *flags, command="multi_run_ut")


def test_the_tables_have_msprobes_columns(sound):
    assert list(sound.calls[GELU])[:4] == RESULT_COLUMNS
    assert list(sound.details[f"{GELU}.backward.output.0"])[:23] == DETAILS_COLUMNS
    assert sound.summary["coverage"]["unchecked"] == 0


def test_the_config_and_the_saved_data(faulty):
    assert f"{GELU}.forward" in faulty.failures
    judged = {name for name, row in faulty.calls.items() if row["Forward Test Success"] != "SKIP"}
    assert {name.split(".")[1] for name in judged} == {"gelu", "linear"}
    (kept,) = (faulty.folder.parent / "kept").glob("ut_error_data*")
    x, device, bench = (
        torch.load(kept / f"{GELU}.forward.{slot}.0.pt")
        for slot in ("input", "output.device", "output.bench")
    )
    assert torch.equal(device, torch.nn.functional.gelu(x, approximate="tanh"))
    assert torch.equal(bench, torch.nn.functional.gelu(x.double()))

    row = faulty.details[f"{GELU}.forward.output.0"]
    error = (device - bench).abs()
    normal = bench.abs() > 2**-20
    relative = error / (bench.abs() + 2**-52)
    figures = {
        "余弦相似度": torch.cosine_similarity(device.flatten().double(), bench.flatten(), 0),
        "最大绝对误差": error.max(),
        "双千指标": (relative < 1e-3).double().mean(),
        "均方根误差": error[normal].square().mean().sqrt(),
        "相对误差平均值": relative[normal].mean(),
    }
    for column, figure in figures.items():
        assert float(row[column]) == pytest.approx(figure.item(), rel=1e-6), column


def details_of(answer):
    return next(answer.folder.glob("accuracy_checking_details_*"))


def by_standards(target, golden, output, *flags):
    return check(
        None, output, "-npu", target, "-gpu", golden, *flags, command="api_precision_compare"
    )


def test_api_precision_compare(sound, faulty, tmp_path):
    answer = by_standards(details_of(faulty), details_of(sound), tmp_path)
    assert answer.status == 1 and f"{GELU}.forward" in answer.failures
    rows = {row["API Name"]: row for row in table(tmp_path, "api_precision_compare_details")}
    assert rows[f"{GELU}.forward.output.0"]["比对算法"] == "标杆比对法"
    assert rows["Functional.linear.0.forward.output.0"]["比对算法"] == "ULP误差比对法"
    results = {row["API name"]: row for row in table(tmp_path, "api_precision_compare_result")}
    assert list(results[GELU].values())[1:3] == ["error", "pass"]


def test_rows_that_the_other_table_lacks_are_never_a_pass(sound, faulty, tmp_path):
    with details_of(sound).open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    gelus = [row for row in rows if "gelu" in row[0]]
    for name, content in (("few", gelus[:1]), ("more", gelus)):
        with (tmp_path / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header, *content])
    by_standards(tmp_path / "few", tmp_path / "more", tmp_path / "a").passes()
    assert (
        by_standards(tmp_path / "more", tmp_path / "few", tmp_path / "b").verdict == "inconclusive"
    )


@pytest.mark.parametrize(
    ("name", "dtype", "column", "passing", "failing", "edition"),
    [
        ("Tensor.__iadd__", "float16", "相对误差错误率", 0, 1e-6, 8),
        ("Torch.relu", "float32", "二进制一致错误率", 0, 1e-6, 8),
        ("Torch.argmax", "int64", "二进制一致错误率", 0, 1e-6, 26),
        ("Functional.conv2d", "float16", "双千指标", 0.9991, 0.9989, 8),
        ("Torch.bmm", "bfloat16", "ULP误差大于阈值占比", 0.0009, 0.004, 8),
        ("Functional.softmax", "float16", "均方根误差", 1.9 * 2**-11, 2.1 * 2**-11, 8),
        ("Functional.softmax", "float32", "相对误差最大值", 9 * 2**-14, 11 * 2**-14, 26),
        ("Torch.sum", "bfloat16", "相对误差平均值", 1.1 * 2**-8, 1.3 * 2**-8, 26),
    ],
)
def test_the_limits_of_the_standards(name, dtype, column, passing, failing, edition, tmp_path):
    def written(path, figures):
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.DictWriter(file, DETAILS_COLUMNS, restval=0)
            writer.writeheader()
            for count, figure in enumerate(figures):
                row = {"API Name": f"{name}.{count}.forward.output.0", column: figure}
                writer.writerow(row | {"DEVICE Dtype": f"torch.{dtype}", "Status": "pass"})
        return path

    tables = written(tmp_path / "a.csv", [passing, failing]), written(tmp_path / "b.csv", [0, 0])
    answer = by_standards(*tables, tmp_path, "--standards", edition)
    assert list(answer.failures) == [f"{name}.1.forward"]


def test_op_generate_and_its_extracted_call(dump, tmp_path):
    settings = {
        "extract_api_path": "gelu.json",
        "propagation": "backward",
        "data_mode": "real_data",
    }
    first = settings | {"dump_json_path": str(dump), "api_name": GELU}
    for output, content in (("first", first), ("again", settings)):
        (tmp_path / "config.json").write_text(json.dumps(content))
        words = "-f", "pytorch", "op_generate", "-i", "config.json", "-o", output
        done = run(*words, cwd=tmp_path, program=warm_command())
        assert done.returncode == 0, done.stderr
    one, other = (tmp_path / output / f"{GELU}.backward.py" for output in ("first", "again"))
    assert one.read_text() == other.read_text()
    done = subprocess.run([sys.executable, other], capture_output=True, text=True)
    assert done.returncode == 0 and "gradient of x0: right" in done.stdout, done.stderr


def test_a_fused_operator_is_judged_without_its_device(tmp_path):
    x, gamma = torch.randn(5, 64).half(), torch.rand(64).half()
    scale = (x.float().square().mean(-1, keepdim=True) + 1e-5).rsqrt()
    (files := tmp_path / "dump_tensor_data").mkdir()

    def entry(tensor):
        torch.save(tensor, files / (name := f"{len(list(files.iterdir()))}.pt"))
        form = {"dtype": str(tensor.dtype), "shape": list(tensor.shape), "data_name": name}
        return {
            "type": "torch.Tensor",
            "Max": tensor.max().item(),
            "Min": tensor.min().item(),
        } | form

    data = {
        f"NPU.npu_rms_norm.{count}.forward": {
            "input_args": [entry(x), entry(gamma)],
            "input_kwargs": {"epsilon": {"type": "float", "value": 1e-5}},
            "output": [entry((x * scale * gamma * factor).half()), entry(scale)],
        }
        for count, factor in enumerate((1, 1.01))
    }
    (tmp_path / "dump.json").write_text(json.dumps({"task": "tensor", "level": "L1", "data": data}))
    answer = warm_check(tmp_path / "dump.json", tmp_path / "out")
    assert answer.failures == {"NPU.npu_rms_norm.1.forward": "inaccurate"}


@pytest.mark.parametrize("name", ["v1.1.0-tensor", "v1.2.1-stats-mix", "v8.3.3-tensor", "v26-md5"])
def test_dumps_of_other_versions(name, tmp_path):
    if not (FIXTURES / name).exists():
        pytest.skip("the fixtures are not here")
    assert GELU in warm_check(FIXTURES / name / "golden", tmp_path / "golden").passes().calls
    if "tensor" in name:
        answer = warm_check(FIXTURES / name / "target", tmp_path / "target")
        assert answer.failures == {f"{GELU}.forward": "inaccurate"}
