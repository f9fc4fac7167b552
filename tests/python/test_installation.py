"""The command as a user gets it."""

import os
import shutil
import subprocess
import sys
import venv

import pytest

from recordings import Answer, run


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


def test_wheel_from_a_git_url_works_without_the_checkout_or_a_framework(demo, root, tmp_path):
    if not (root / ".git").exists():
        pytest.skip("not a git checkout")
    wheels = ["--no-deps", "--wheel-dir", tmp_path, f"git+{root.as_uri()}"]
    # With the same paths and flags in every run, the compiler's cache can do the work.
    wheels += ["--no-build-isolation", "--check-build-dependencies", "-Cbuild-dir=build/release"]
    wheels += ["-Ccmake.define.TENSORPROBE_WERROR=ON"]
    environment = os.environ | {"TMPDIR": str(tmp_path), "CCACHE_BASEDIR": str(tmp_path)}
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", *wheels]
    subprocess.run(command, check=True, env=environment)
    (wheel,) = tmp_path.glob("tensorprobe-*.whl")
    venv.create(tmp_path / "env", with_pip=True)
    subprocess.run([tmp_path / "env/bin/pip", "install", "--quiet", wheel], check=True)

    def installed(*arguments):
        command = [tmp_path / "env/bin/tensorprobe", *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    shutil.copytree(demo.folder / "demo", tmp_path / "demo")
    compared = installed("compare", "demo/target", "demo/golden")
    assert compared.returncode == 1
    assert compared.stdout.startswith("diverged in module blocks.2.attention")
    refused = installed("demo")
    assert (refused.returncode, "the demo needs PyTorch" in refused.stderr) == (2, True)
