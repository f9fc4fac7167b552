"""The command as a user gets it."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import pytest
import torch

from recordings import Answer, run
from tensorprobe import _core

STRICT = "-Ccmake.define.TENSORPROBE_WERROR=ON"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    done = run("demo", cwd=folder)
    return Answer(done.returncode, done.stdout, done.stderr, folder / "output")


def test_demo_records_both_runs_and_finds_the_bug(demo):
    assert (demo.status, demo.err, demo.verdict) == (0, "", "diverged")
    (cause,) = demo.summary["findings"]
    assert (cause["module"], cause["name"]) == (
        "blocks.2.attention",
        "Functional.softmax.2.forward",
    )
    assert "F.softmax(" in demo.out
    dtypes = {(row["NPU Dtype"], row["Bench Dtype"]) for row in demo.rows}
    assert ("torch.bfloat16", "torch.float32") in dtypes


def install(wheel, folder):
    """Returns what runs the command of a new environment that has only this wheel."""
    venv.create(folder / "env")
    pip = [sys.executable, "-m", "pip", "--python", folder / "env/bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", wheel], check=True)
    return lambda *arguments: run(*arguments, cwd=folder, program=[folder / "env/bin/tensorprobe"])


def test_wheel_from_a_git_url_works_without_the_checkout_or_a_framework(demo, root, tmp_path):
    if not (root / ".git").exists():
        pytest.skip("not a git checkout")
    wheels = ["--no-deps", "--wheel-dir", tmp_path, f"git+{root.as_uri()}"]
    # With the same paths and flags in every run, the compiler's cache can do the work.
    wheels += ["--no-build-isolation", "--check-build-dependencies", "-Cbuild-dir=build/release"]
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", *wheels, STRICT]
    with tempfile.TemporaryDirectory(dir=root / "build") as scratch:
        environment = os.environ | {"TMPDIR": scratch, "CCACHE_BASEDIR": str(root)}
        subprocess.run(command, check=True, env=environment)
    installed = install(*tmp_path.glob("tensorprobe-*.whl"), tmp_path)
    shutil.copytree(demo.folder / "demo", tmp_path / "demo")
    compared = installed("compare", "demo/target", "demo/golden")
    assert compared.returncode == 1
    assert compared.stdout.startswith("diverged in module blocks.2.attention")
    refused = installed("demo")
    assert (refused.returncode, "the demo needs PyTorch" in refused.stderr) == (2, True)


def test_released_wheel_is_made_from_the_sdist_and_brings_its_libraries(root, tmp_path):
    subprocess.run([sys.executable, root / "scripts/wheels.py", tmp_path, STRICT], check=True)
    installed = install(*tmp_path.glob("tensorprobe-*manylinux*.whl"), tmp_path)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    for name in ("py.typed", "_core.pyi", "schemas/config.json", "schemas/summary.json"):
        assert (packages / "tensorprobe" / name).exists()
    assert list(packages.glob("*.dist-info/licenses/libhwy*"))

    linked = subprocess.check_output(["ldd", *packages.glob("tensorprobe/_core*.so")], text=True)
    outside = re.findall(r"^\s*([\w+-]+)\S* => (?!\S*tensorprobe\.libs)", linked, re.MULTILINE)
    assert set(outside) <= set("libc libm libgcc_s libstdc++ libz libexpat".split())

    # This brings PyTorch, from a folder of another name, but not the editable installation.
    (tmp_path / "sources").symlink_to(Path(torch.__file__).parents[1])
    (packages / "frameworks.pth").write_text(str(tmp_path / "sources"))
    shown = installed("demo")
    assert (shown.returncode, shown.stderr) == (0, "")
    assert "diverged in module blocks.2.attention" in shown.stdout and "F.softmax(" in shown.stdout
    assert str(packages) in (tmp_path / "output/summary.json").read_text()


def test_the_stub_says_what_the_extension_has(root):
    tree = ast.parse((root / "python/tensorprobe/_core.pyi").read_text())
    stubs = {node.name: node for node in tree.body if hasattr(node, "name")}
    for name, node in stubs.items():
        if name.startswith("_") or "Protocol" in ast.unparse(getattr(node, "bases", [])):
            continue
        members = [one.name for one in node.body if isinstance(one, ast.FunctionDef)]
        assert [one for one in members if not hasattr(getattr(_core, name), one)] == []
    offered = {name for name, one in vars(_core).items() if callable(one) and name[0] != "_"}
    offered -= {"NodeHook", "ParameterHook"}  # Only the frameworks get hold of these.
    assert offered == {name for name in stubs if hasattr(_core, name)}
