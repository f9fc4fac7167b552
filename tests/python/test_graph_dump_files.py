"""Dumps of MindSpore's graphs that only Ascend writes, by stand-ins; and damaged ones."""

import csv
import json

import numpy as np
import pytest

import ascend_dumps
import graph_dumps
import tensorprobe
from graph_dumps import kernels, write, write_ir
from recordings import compare, run
from tensorprobe import _core

LAYOUTS = {
    "kernel by kernel": "rank_{rank}/Net/0/{step}",
    "O2 under msprobe": "rank_{rank}/20250102030405/step_{step}/kernel_graph0/1/0",
    "O2": "{step}/20250102030405/{rank}/kernel_graph0/1/7",
}


def too_small(values):
    return np.exp(values) * 0.9


def dump(root, kernels, ir=True, **options):
    write(root / "rank_0/Net/0/0", kernels, **options)
    if ir:
        write_ir(root / "rank_0")
    return root


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("saved", ["statistic", "tensor", "full"])
def test_a_fault_is_found_in_its_step_and_rank(tmp_path, layout, saved):
    for rank in (0, 3):
        for step in (2, 10):
            place = layout.format(rank=rank, step=step)
            exp = too_small if (rank, step) == (3, 10) else np.exp
            write(tmp_path / "v1.0" / place, kernels(exp, 5), saved, long_names=rank == 3)
            write(tmp_path / "golden" / place, kernels(), saved)
    runs = tmp_path / "v1.0", tmp_path / "golden"
    answer = compare(*runs, tmp_path / "out")
    place = [answer.cause[key] for key in ("name", "module", "step", "rank")]
    assert place == ["Kernel.Exp.1.forward", "act", 10, 3]
    assert answer.summary["coverage"]["compared"] == 4 * 4
    assert compare(*runs, tmp_path / "out", "--rank", "0").status == 0


def raw_dump(root, kernels, tile=None):
    """One file for each launch. With `tile`, its matrices lie in the device's own layout."""

    def entry(value):
        is_tiled = tile and value.ndim == 2
        return ascend_dumps.fractal_nz(value, tile) if is_tiled else ascend_dumps.plain(value)

    folder = root / "rank_0/Net/0/0"
    folder.mkdir(parents=True)
    for time, (op, name, inputs, output) in enumerate(kernels, 1_700_000_000_000_000):
        data = ascend_dumps.dump_file([entry(value) for value in inputs], [entry(output)])
        (folder / f"{op}.{name.replace('/', '_')}.3.2.{time}").write_bytes(data)
    write_ir(root / "rank_0")
    return root


@pytest.mark.parametrize("tile", [None, 16])
def test_raw_kernel_files_compare_with_npy_files(tmp_path, tile):
    golden, out = dump(tmp_path / "golden", kernels(), saved="tensor"), tmp_path / "out"
    good = compare(raw_dump(tmp_path / "good", kernels(), tile), golden, out)
    assert (good.status, good.summary["coverage"]["compared"]) == (0, 4)
    bad = compare(raw_dump(tmp_path / "bad", kernels(too_small), tile), golden, out)
    assert (bad.cause["name"], bad.cause["module"]) == ("Kernel.Exp.1.forward", "act")


def test_a_raw_kernel_file_that_is_cut_short_is_no_pass(tmp_path):
    cut, golden = (raw_dump(tmp_path / name, kernels()) for name in ("cut", "golden"))
    file = next(cut.rglob("Sub.*"))
    file.write_bytes(file.read_bytes()[:-8])
    answer = compare(cut, golden, tmp_path / "out")
    assert answer.status == 2
    assert file.name in answer.out + answer.err


def test_msprobes_flags_choose_steps_and_ranks(tmp_path):
    for step in range(3):
        write(tmp_path / f"a/rank_0/Net/0/{step}", kernels(too_small if step == 1 else np.exp))
        write(tmp_path / f"b/rank_0/Net/0/{step}", kernels())
    flags = ["compare", "-tp", tmp_path / "a", "-gp", tmp_path / "b", "-o", tmp_path / "out"]
    assert run(*flags, "--rank", "0", "--step", "0,2").returncode == 0
    assert run(*flags, "--step", "1").returncode == 1
    absent = run(*flags, "--step", "0,7")
    assert absent.returncode == 2
    assert "there is no step 7" in absent.stderr
    settings = {"npu_path": str(tmp_path / "a"), "bench_path": str(tmp_path / "b")}
    (tmp_path / "in.json").write_text(json.dumps(settings | {"rank_id": [], "step_id": [2]}))
    assert run("compare", "-i", tmp_path / "in.json", "-o", tmp_path / "out").returncode == 0


def test_the_ir_gives_lines_arguments_and_parameters_from_any_folder(tmp_path):
    root = dump(tmp_path / "a", kernels(too_small))
    assert compare(root, dump(tmp_path / "b", kernels()), tmp_path).cause["source"] == "model.py:13"
    for path in ("", "rank_0", "rank_0/Net", "rank_0/Net/0/0", "rank_0/Net/0/0/statistic.csv"):
        rows = {(row["name"], row["slot"]): row for row in tensorprobe.read(root / path)}
        assert rows["Kernel.MatMul.0.forward", "input.1"]["requires_grad"]
        assert rows["Kernel.MatMul.0.forward", "input.3"]["value"] is True
        assert rows["Kernel.Sub.0.forward", "output.0"]["source"] == "model.py:14"


def test_inputs_that_were_not_dumped_make_no_second_cause(tmp_path):
    for name, exp in (("a", too_small), ("b", np.exp)):
        dump(tmp_path / name, kernels(exp), saved="tensor")
        for file in (tmp_path / name).rglob("*.input.*"):
            file.unlink()
    answer = compare(tmp_path / "a", tmp_path / "b", tmp_path)
    assert [finding["source"] for finding in answer.summary["findings"]] == ["model.py:13"]


def test_a_nan_is_found_where_only_its_count_shows_it(tmp_path):
    root = dump(tmp_path / "a", kernels())
    table = root / "rank_0/Net/0/0/statistic.csv"
    titles, *rows = table.read_text().splitlines()
    counts = [0] * 8 + [2, 2, 0, 2]
    rows = [f"{row}{count}," for row, count in zip(rows, counts, strict=True)]
    table.write_text("\n".join([titles + ",NaN Count", *rows]))
    assert run("find-nan", root, "-o", tmp_path).returncode == 1
    finding = json.loads((tmp_path / "summary.json").read_text())["findings"][0]
    assert (finding["name"], finding["source"]) == ("Kernel.Exp.1.forward", "model.py:13")


def test_code_mapping_leaves_the_dump_alone(tmp_path):
    root = dump(tmp_path / "a.b", kernels(), saved="full", long_names=True)
    table = root / "rank_0/Net/0/0/statistic.csv"
    before = table.read_bytes()
    ir = root / "rank_0/graphs/ms_output_trace_code_graph_0.ir"
    done = run("-f", "mindspore", "code_mapping", "--ir", ir, "--dump_data", root, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert table.read_bytes() == before
    tables = sorted((tmp_path / "output").iterdir())
    files, rows = (list(csv.DictReader(path.read_text().splitlines(True))) for path in tables)
    assert list(files[0]) == ["File Path", "Code Stack", "Scope Name"]
    for found in (files, rows):
        lines = [row["Code Stack"].split(":")[1][:2] for row in found]
        assert lines == ["11"] * 5 + ["12"] * 2 + ["13"] * 2 + ["14"] * 3
    assert (rows[5]["Op Name"][-7:], rows[5]["Scope Name"][-7:]) == ("Exp-op0", "Exp-op9")


def test_code_mapping_refuses_an_ir_that_is_not_the_dumps(tmp_path):
    root = dump(tmp_path / "a", kernels(), ir=False)
    other = tmp_path / "other.ir"
    for text, cause in (
        ("hello", "not MindSpore's IR"),
        (graph_dumps.IR.replace("Default/", "Other/"), "none of its kernels"),
        (graph_dumps.IR.replace("kernel_graph0", "kernel_graph4"), "is of graph 4"),
    ):
        other.write_text(text)
        done = run("code_mapping", "--ir", other, "--dump_data", root, "--output", tmp_path / "o")
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert "name one with --ir" in run("code_mapping", "--dump_data", root).stderr
    assert not (tmp_path / "o").exists()


def cut(pattern, size):
    def damage(root):
        path = sorted(root.rglob(pattern))[0]
        path.write_bytes(path.read_bytes()[:size])
        return path.name

    return damage


def replace(old, new):
    def damage(root):
        path = next(root.rglob("statistic.csv"))
        path.write_text(path.read_text().replace(old, new, 1))
        return path.name

    return damage


@pytest.mark.parametrize(
    ("saved", "damage"),
    [
        ("tensor", cut("9000.npy", 140)),
        ("tensor", cut("*.ir", 900)),
        ("tensor", cut("mapping.csv", 300)),
        ("statistic", cut("statistic.csv", 0)),
        ("statistic", cut("statistic.csv", -30)),
        ("statistic", replace("Op Name", "Name")),
        ("statistic", replace("(4,8)", "(4,-8)")),
        ("statistic", replace("input,0", "input,99999999999")),
        ("statistic", replace("null", "many")),
        ("statistic", replace("\nExp,", "\n,")),
    ],
)
def test_damage_is_never_a_pass(tmp_path, saved, damage):
    target, golden = (dump(tmp_path / run, kernels(), saved=saved, long_names=True) for run in "ab")
    name = damage(target)
    answer = compare(target, golden, tmp_path / "out")
    assert (answer.status, answer.verdict) == (2, "inconclusive"), answer.out
    assert name in answer.err or "rank_0/Net/0/0" in answer.err


def dumper_json(tmp_path, device="Ascend", engine=False, **config):
    path = tmp_path / "config.json"
    path.write_text(json.dumps({"level": "L2", "dump_path": str(tmp_path / "dump")} | config))
    output = _core.DumperOutput(_core.DumperSettings(path, {}), device, engine, 0)
    output.close()
    return json.loads(output.settings_file.read_text())


def test_the_config_becomes_the_dumpers(tmp_path, capfd):
    options = {
        "list": ["MatMul", "name-regex(Default/.+)"],
        "data_mode": ["output"],
        "summary_mode": ["max", "mean", "nan count"],
        "device": "device",
        "precision": "low",
        "scope": [],
    }
    made = dumper_json(tmp_path, step=[0, "4-6"], async_dump=True, statistics=options)
    assert capfd.readouterr().err == ""
    assert made["e2e_dump_settings"] == {
        "enable": False,
        "trans_flag": True,
        "stat_calc_mode": "device",
        "device_stat_precision_mode": "low",
    }
    wanted = {"dump_mode": 1, "iteration": "0-0|4-6", "saved_data": "statistic", "input_output": 2}
    wanted |= {"kernels": options["list"], "statistic_category": ["max", "avg", "nan count"]}
    assert wanted.items() <= made["common_dump_settings"].items()

    overflow = {"task": "overflow_check", "overflow_check": {"check_mode": "atomic"}}
    for settings, wanted in (
        (overflow, {"op_debug_mode": 2, "overflow_number": 1}),
        (overflow | {"device": "CPU"}, {"op_debug_mode": 0, "saved_data": "tensor"}),
        ({"task": "exception_dump", "exception_dump": {}}, {"op_debug_mode": 4}),
        ({"device": "CPU"}, {"saved_data": "tensor"}),
        ({"task": "tensor", "tensor": {"file_format": "bin"}, "engine": 1}, {"file_format": "bin"}),
    ):
        made = dumper_json(tmp_path, **settings | {"engine": "engine" in settings})
        assert wanted.items() <= made["common_dump_settings"].items()
        assert ("e2e_dump_settings" in made) != ("engine" in settings)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"task": "exception_dump", "device": "CPU"}, "needs Ascend"),
        ({"task": "structure"}, '"task" must be one of'),
        ({"statistics": {"summary_mode": ["median"]}}, '"summary_mode" must be one of'),
        ({"statistics": {"list": ["name-regex([)"]}}, "no regular expression"),
        ({"statistics": []}, "an object"),
    ],
)
def test_a_config_that_the_dumper_would_choke_on_is_refused(tmp_path, settings, cause):
    with pytest.raises(ValueError, match=cause):
        dumper_json(tmp_path, **settings)
    assert not (tmp_path / "dump").exists()
