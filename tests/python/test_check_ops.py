"""check-ops: its options, what goes wrong in a replay, and what a dump may ask of it."""

import json
import shutil
import subprocess
import time

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from checks import check, table, warm_check
from recordings import COMMAND, load, record, run, run_python
from warm import DYNAMO, warm_command, warm_python

# What --import gets. Each kernel goes wrong in float32, in its own way.
BREAKING = """
import os, signal, time, torch
library = torch.library.Library("aten", "IMPL")
def replace(name, trouble):
    kernel = torch.library.get_kernel(f"aten::{name}", "CPU")
    def faulty(keys, x, *args, **kwargs):
        if x.dtype == torch.float32:
            trouble()
        return kernel.call_boxed(keys, x, *args, **kwargs)
    library.impl(name, faulty, "CPU", with_keyset=True)
"""
breaks_kernels = pytest.mark.skipif(
    not hasattr(torch.library, "get_kernel"), reason="this PyTorch has no library.get_kernel"
)
TROUBLES = """
replace("sin", lambda: 1 / 0)
replace("cos", lambda: os.kill(os.getpid(), signal.SIGSEGV))
replace("erf", lambda: time.sleep(600))
"""
STALL = """
def stall():
    open("stalled", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.05)
replace("erf", stall)
"""
CUSTOM = """
import torch
from tensorprobe.pytorch import register_reference

@torch.library.custom_op("shop::halve", mutates_args=())
def halve(x: torch.Tensor, wrong: bool) -> torch.Tensor:
    return x / (2.001 if wrong else 2)

halve.register_autograd(lambda context, gradient: (gradient / 3, None))
register_reference("shop::halve", lambda x, wrong: x / 2)
"""
RECORD_CUSTOM = """
import custom, torch
from tensorprobe.pytorch import PrecisionDebugger
debugger = PrecisionDebugger(task="tensor", dump_path="dump")
x = torch.randn(40, requires_grad=True)
debugger.start()
custom.halve(x.detach(), False), custom.halve(x.detach(), True)
custom.halve(x, False).sum().backward()
debugger.stop()
"""


def work(_step=0):
    x = torch.randn(6, 50, requires_grad=True)
    y = F.gelu(torch.sin(x)) + F.gelu(torch.cos(x)) + torch.erf(x)
    F.dropout(F.gelu(y[:3]), 0.25).sum().backward()
    torch.empty(3)


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dumps")
    for task in ("tensor", "statistics"):
        record(folder / task, None, work, level="L1", task=task)
    return folder


@pytest.fixture(scope="module")
def whole(dumps):
    return check(dumps / "statistics", dumps / "whole").passes()


def results(answer):
    return {name: row["Forward Result"] for name, row in answer.calls.items()}


def checked(answer):
    return {name for name, result in results(answer).items() if result == "passed"}


def edited(dump, folder, edit):
    """A copy of the recording, after `edit` of its records."""
    copy = shutil.copytree(dump, folder / "edited")
    content = load(copy)
    edit(content["data"])
    (copy / "step0/rank0/dump.json").write_text(json.dumps(content))
    return copy


def test_only_chance_and_uninitialised_memory_are_left_out(whole):
    assert set(whole.calls) - checked(whole) == {"Torch.randn.0", "Torch.empty.0"}
    assert whole.calls["Functional.dropout.0"]["Backward Test Success"] == "pass"
    assert whole.calls["Torch.empty.0"]["Forward Test Success"] == "SKIP"
    assert "rebuilt from statistics" in " ".join(whole.out.split())


def test_odd_but_sound_calls_pass(tmp_path):
    def odd(_step):
        x, y = torch.randn(2, 40, 40).requires_grad_()
        torch.sgn(x).sum().backward(retain_graph=True)
        torch.div(x.half() * 99, y.half(), rounding_mode="trunc")
        F.interpolate(x[None, None], scale_factor=1.7, mode="bicubic").sum().backward()
        torch.nn.init.constant_(torch.nn.init.kaiming_uniform_(torch.empty(4, 4)), 2)
        torch.ones(2, device="meta")
        torch.ones(2, dtype=bool).to(float).sum(dtype=int)
        x.unflatten(1, (4, 10)).sum().backward(retain_graph=True)
        torch.fft.fftfreq(7).sum() + torch.fft.rfftfreq(8, d=0.3).sum()
        checkpoint(
            torch.nn.Tanh(), x.detach().requires_grad_(), use_reentrant=True
        ).sum().backward()
        z = x.detach().requires_grad_() * 1
        z[3:, 1].mul_(y.detach()[0, 3:])
        hidden = torch.zeros(40, 40, dtype=torch.bool).index_fill(0, torch.tensor(2), True)
        F.scaled_dot_product_attention(*[z[None, None]] * 3, attn_mask=~hidden).sum().backward()

    dump = record(tmp_path / "dump", None, odd, level="L1", task="tensor")
    for flags in ([], ["--replay"]):
        answer = warm_check(dump, tmp_path / f"out{len(flags)}", *flags).passes()
        assert answer.summary["coverage"]["unchecked"] == 0


def test_lists_and_repeats(dumps, tmp_path):
    flags = "--only", "gelu,torch.sin,cos", "--skip", "cos", "--unique"
    answer = warm_check(dumps / "statistics", tmp_path, *flags).passes()
    assert checked(answer) == {"Torch.sin.0", "Functional.gelu.0", "Functional.gelu.2"}
    assert answer.calls["Functional.gelu.1"]["Message"] == "It repeats Functional.gelu.0."


def test_an_unknown_name_in_a_list_is_refused(dumps, tmp_path):
    answer = warm_check(dumps / "statistics", tmp_path, "--only", "gellu")
    assert answer.status == 2 and "gellu" in answer.err and "gelu" in answer.err
    assert not list(tmp_path.glob("*.csv"))


def test_several_processes_and_devices_give_the_same_tables(dumps, whole, tmp_path):
    answer = warm_check(dumps / "statistics", tmp_path, "-n", 3, "-d", "cpu,cpu:0").passes()
    assert list(answer.details.items()) == list(whole.details.items())


@breaks_kernels
def test_a_crash_is_a_failure_and_the_check_goes_on(dumps, tmp_path):
    (kernels := tmp_path / "kernels.py").write_text(BREAKING + TROUBLES)
    flags = "--import", kernels, "--timeout", 8, "--only", "sin,cos,erf,dropout"
    answer = check(dumps / "statistics", tmp_path, *flags)
    names = [f"Torch.{name}.0" for name in ("sin", "cos", "erf")]
    assert (answer.status, answer.failures) == (1, {f"{name}.forward": "crash" for name in names})
    for name, cause in zip(names, ("ZeroDivisionError", "Segmentation", "8 s"), strict=True):
        assert cause in answer.calls[name]["Message"]
    assert checked(answer) == {"Functional.dropout.0"}


@breaks_kernels
def test_a_killed_check_is_resumed(dumps, whole, tmp_path):
    (tmp_path / "kernels.py").write_text(BREAKING + STALL)
    command = [COMMAND, "check-ops", dumps / "statistics", "--import", "kernels.py"]
    with subprocess.Popen(command, cwd=tmp_path) as first:
        while not (tmp_path / "stalled").exists():
            assert first.poll() is None
            time.sleep(0.05)
        first.kill()
    (tmp_path / "go").touch()
    output = tmp_path / "output"
    assert 0 < len(table(output, "accuracy_checking_result")) < len(whole.calls)
    for path in output.glob("*.csv"):
        with path.open("a") as file:
            file.write('Torch.erf.0,pass,"a torn li')
    # Were it replayed again, sin would fail.
    (kernels := tmp_path / "later.py").write_text(BREAKING + 'replace("sin", lambda: 1 / 0)')
    answer = warm_check(
        dumps / "statistics", output, "--resume", "--import", kernels, "--skip", "erf"
    )
    assert answer.passes().calls["Torch.sin.0"] == whole.calls["Torch.sin.0"]
    assert list(answer.calls) == list(whole.calls)
    assert answer.details == {k: v for k, v in whole.details.items() if ".erf." not in k}


def test_the_table_of_another_recording_is_not_resumed(dumps, whole, tmp_path):
    output = shutil.copytree(whole.folder, tmp_path / "output")
    answer = warm_check(dumps / "tensor", output, "--resume")
    assert answer.status == 2 and "another recording" in answer.err
    assert answer.calls == whole.calls


def test_a_dump_can_name_only_operators(dumps, tmp_path):
    victim = tmp_path / "written"
    names = ["os.mkdir", "torch.save", "torch.load", "torch.os.mkdir", "torch.ops.load_library"]
    names += [
        "torch.from_file",
        "torch.ops.aten.from_file",
        "torch.Tensor.__class__",
        "builtins.open",
    ]
    names += ["torch.nn.functional.importlib", "torch.hub.load", "torch.ops.aten.sin.__call__"]

    def edit(records):
        model = records["Torch.sin.0.forward"]
        records.clear()
        for count, name in enumerate(names):
            records[f"Torch.sin.{count}.forward"] = model | {
                "input_args": [{"type": "str", "value": str(victim)}],
                "tensorprobe": model["tensorprobe"] | {"op": name},
            }

    answer = warm_check(edited(dumps / "statistics", tmp_path, edit), tmp_path / "out")
    assert (answer.status, answer.verdict) == (2, "inconclusive") and not victim.exists()
    assert len(answer.calls) == len(names)
    assert set(results(answer).values()) <= {"unreadable", "unchecked"}


def test_text_stays_text_in_a_script(dumps, tmp_path):
    text = '"""\nopen("written", "w")\n#'

    def edit(records):
        records["Functional.gelu.0.forward"]["input_kwargs"] = {
            "approximate": {"type": "str", "value": text},
            text: {"type": "int", "value": 1},
        }

    dump = edited(dumps / "statistics", tmp_path, edit)
    (tmp_path / "any.py").write_text(
        "from tensorprobe.pytorch import register_reference\n"
        "double = lambda x, **others: 2 * x\n"
        "register_reference('torch.nn.functional.gelu', double, double)"
    )
    words = "repro", dump, "Functional.gelu.0", "--import", "any.py"
    done = run(*words, cwd=tmp_path, program=warm_command())
    assert done.returncode == 0, done.stderr
    (script,) = (tmp_path / "output").glob("*.py")
    shutil.copy(script.with_suffix(".pt"), tmp_path / "program.pt")
    assert "TypeError" in run_python(script.read_text(), tmp_path, warm_python()).stderr
    assert not (tmp_path / "written").exists()


def test_a_broken_tensor_file_is_named_and_never_a_pass(dumps, tmp_path):
    copy = shutil.copytree(dumps / "tensor", tmp_path / "copy")
    name = load(copy)["data"]["Torch.erf.0.forward"]["output"][0]["data_name"]
    (copy / "step0/rank0/dump_tensor_data" / name).write_bytes(b"PK")
    answer = warm_check(copy, tmp_path / "out")
    assert (answer.status, answer.verdict) == (2, "inconclusive") and name in answer.err
    assert "Torch.sin.0" in checked(answer)


def test_a_recording_of_modules_is_never_a_pass(tmp_path):
    model = torch.nn.Linear(2, 2)
    dump = record(tmp_path / "dump", model, lambda _: model(torch.ones(2)), level="L0")
    answer = warm_check(dump, tmp_path / "out")
    assert answer.status == 2 and '"L1"' in answer.err


@pytest.mark.parametrize("flags", [["-d", "quantum"], ["--import", "nowhere.py"], ["--resume"]])
def test_bad_flags_are_named(flags, dumps, tmp_path):
    answer = warm_check(dumps / "tensor", tmp_path, *flags)
    assert answer.status == 2 and flags[-1].strip("-") in answer.err
    assert "Traceback" not in answer.err


def test_the_overflow_replay(tmp_path):
    (kernels := tmp_path / "kernels.py").write_text(BREAKING)

    def overflowing(_step):
        torch.exp(torch.full([3], 99.0)), torch.sqrt(torch.ones(3)), torch.log(torch.ones(3))

    dump = record(tmp_path / "dump", None, overflowing, level="L1", task="tensor")
    name = load(dump)["data"]["Torch.log.0.forward"]["output"][0]["data_name"]
    torch.save(torch.full([3], torch.inf), dump / "step0/rank0/dump_tensor_data" / name)
    answer = warm_check(dump, tmp_path / "out", "--import", kernels, command="run_overflow_check")
    assert answer.failures == {"Torch.log.0.forward": "overflow"}


def test_a_custom_operator_is_judged_by_its_registered_reference(tmp_path):
    (module := tmp_path / "custom.py").write_text(CUSTOM)
    run_python(RECORD_CUSTOM, tmp_path, warm_python(DYNAMO), check=True)
    unknown = warm_check(tmp_path / "dump", tmp_path / "unknown")
    assert unknown.verdict == "inconclusive" and "--import" in unknown.out
    for flags in ([], ["--replay"]):
        answer = warm_check(
            tmp_path / "dump", tmp_path / f"out{len(flags)}", "--import", module, *flags
        )
        assert [name.split("halve.")[1] for name in answer.failures] == ["1.forward", "2.backward"]
