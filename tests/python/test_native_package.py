"""The executable and the CMake package, as a C++ user gets them."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from recordings import Answer, load, run
from warm import warm_python


def cmake(*arguments):
    done = subprocess.run(["cmake", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def prefix(root, tmp_path_factory):
    """Installed from the build that `make develop` has made, and then moved."""
    folder = tmp_path_factory.mktemp("native")
    cmake("--install", root / "build/release", "--component", "native", "--prefix", folder / "old")
    return (folder / "old").rename(folder / "new place")


@pytest.fixture(scope="module")
def example(root, prefix):
    """The folder in which the example is built, with the weights and the golden run."""
    folder = prefix.parent / "example"
    shutil.copytree(root / "examples/native_mlp", folder)
    flags = "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Wconversion -Werror"
    strict = ["-DCMAKE_CXX_STANDARD=17", "-DCMAKE_NO_SYSTEM_FROM_IMPORTED=ON", flags]
    cmake("-S", folder, "-B", folder / "build", f"-DCMAKE_PREFIX_PATH={prefix}", *strict)
    cmake("--build", folder / "build")
    subprocess.run([warm_python(), "mlp.py", "weights", "golden"], cwd=folder, check=True)
    return folder


@pytest.fixture
def command(prefix, tmp_path, monkeypatch):
    """Runs the installed executable, where no Python is to be found."""

    def command(*arguments):
        with monkeypatch.context() as patch:
            patch.setenv("PATH", str(tmp_path))
            done = run(*arguments, cwd=tmp_path, program=[prefix / "bin/tensorprobe"])
        return Answer(done.returncode, done.stdout, done.stderr, tmp_path / "output")

    return command


def test_only_the_public_header_and_its_symbols_are_installed(prefix):
    assert [path.name for path in prefix.rglob("*.h")] == ["native.h"]
    (library,) = prefix.rglob("libtensorprobe.so")
    symbols = subprocess.check_output(["nm", "-DCj", "--defined-only", library], text=True)
    assert {line.partition("::native::")[0] for line in symbols.splitlines()} == {"tensorprobe"}


def test_example_has_its_bug_located_and_passes_without_it(example, command, tmp_path):
    for dump, flags in {"sound": [], "faulty": ["--bug"]}.items():
        engine = [example / "build/mlp", example / "weights", tmp_path / dump, *flags]
        assert subprocess.run(engine, capture_output=True, check=True).stderr == b""
    lines = (example / "mlp.cpp").read_text().splitlines()
    code = 'tp::Scope scope = recorder.scope("linear");'
    line = [text.strip() for text in lines].index(code) + 1
    for order in (1, -1):
        sound = command("compare", *["sound", example / "golden"][::order])
        assert (sound.status, sound.verdict) == (0, "within_noise")
        faulty = command("compare", *["faulty", example / "golden"][::order])
        assert [finding["module"] for finding in faulty.summary["findings"]] == ["layers.2.linear"]
        assert (faulty.cause["source"], faulty.cause["code"]) == (f"mlp.cpp:{line}", code)
        assert "Its inputs agree" in faulty.out
    assert command("compare", "faulty", "sound").cause["module"] == "layers.2.linear"


def test_run_overrides_an_engines_settings(example, command, tmp_path):
    engine = [example / "build/mlp", example / "weights", "unused"]
    for dump in ("a", "b"):
        assert command("run", "-o", dump, "--summary_mode", "md5", "--", *engine).status == 0
    assert not (tmp_path / "unused").exists()
    assert command("compare", "a", "b", "--exact").verdict == "identical"


def test_run_records_a_python_program_too(example, command, tmp_path):
    program = "from tensorprobe.native import Recorder; Recorder().save('x', [1.5])"
    program += "; import sys; assert sys.meta_path[0]._package == 'torch'"
    assert command("run", "-o", "dump", "--", sys.executable, "-c", program).status == 0
    assert list(load(tmp_path / "dump")["data"]) == ["Saved.x.0.forward"]


@pytest.mark.parametrize(
    "arguments",
    ["demo", "alias", "check-ops x", "-f pytorch run_ut", "repro x y", "check-config -d"],
)
def test_commands_of_python_say_what_they_need(command, arguments):
    answer = command(*arguments.split())
    assert answer.status == 2
    assert re.match("tensorprobe: this command needs a Python .*TENSORPROBE_PYTHON", answer.err)


def test_commands_of_python_go_to_one_that_has_the_package(command, tmp_path, monkeypatch):
    assert command("check-ops", "--help").status == 0
    monkeypatch.setenv("TENSORPROBE_PYTHON", os.path.realpath(sys.executable))
    refused = command("demo")
    assert (refused.status, "No module named 'tensorprobe'" in refused.err) == (2, True)
    monkeypatch.setenv("TENSORPROBE_PYTHON", sys.executable)
    assert command("check-config", "-d", "-o", "pack.zip").status == 0
    assert (tmp_path / "pack.zip").exists()


def test_configures_without_python_to_the_same_compile_commands(root, tmp_path):
    """So the compiler's cache and clang-tidy's serve both builds."""
    usual = root / "build/release"
    cache = (usual / "CMakeCache.txt").read_text()
    kept = re.findall("^(?:TENSORPROBE_WERROR|CMAKE_CXX_COMPILER):.*", cache, re.MULTILINE)
    cmake("-S", root, "-B", tmp_path, "-G", "Ninja", *(f"-D{setting}" for setting in kept))
    assert not re.search("^_?Python", (tmp_path / "CMakeCache.txt").read_text(), re.MULTILINE)

    def commands(build):
        entries = json.loads((build / "compile_commands.json").read_text())
        return {entry["command"] for entry in entries if entry["file"].startswith(f"{root}/src/")}

    assert commands(tmp_path) == commands(usual)
