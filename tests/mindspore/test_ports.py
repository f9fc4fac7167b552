"""A MindSpore run against its PyTorch original, or against another MindSpore run."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import port
import tensorprobe
from port_runs import START, example, model
from recordings import compare, run

LEVELS = ["mix", "L0", "L1"]
MISTAKES = {
    "epsilon": ("blocks.0.norm1", "1e-7", "eps is 1e-07 in the target and 1e-05"),
    "gelu": ("blocks.0.mlp.1", "approximate by default", "approximate is 'tanh' in the target"),
    "transposed": ("blocks.1.attention.proj", "transposed", "transposed"),
}


def both_ways(first, second):
    return [tensorprobe.compare(first, second), tensorprobe.compare(second, first)]


def assert_sound(first, second):
    for answer in both_ways(first, second):
        assert answer.verdict == "within_noise", (answer.findings, answer.problems)


def causes(first, second):
    answers = both_ways(first, second)
    assert [answer.verdict for answer in answers] == ["diverged"] * 2
    return [answer.findings[0] for answer in answers]


@pytest.mark.parametrize("level", LEVELS)
def test_the_faithful_port_is_within_noise(level, tmp_path):
    ported, source = example("port", level), example("original", level)
    assert_sound(ported, source)
    answer = compare(ported, source, tmp_path)
    assert (answer.summary["next"], answer.summary["evidence"]["unchecked"]) == (None, 0)
    passed = {row["NPU Name"]: row["Bench Name"] for row in answer.rows if row["Result"] == "pass"}
    # Each parameter's gradient and update has been held against the original's.
    for slot in ("input.1", "output.0"):
        assert sum(name.startswith("Optimizer.") and name.endswith(slot) for name in passed) == 29
    assert (
        passed["Optimizer.norm.gamma.0.forward.output.0"]
        == "Optimizer.norm.weight.0.forward.output.0"
    )
    if level != "L0":
        for own, other in [
            ("matmul.MatMul.0.forward.input.1", "linear.0.forward.input.1"),
            ("bias_add.BiasAdd.0.forward.input.1", "linear.0.forward.input.2"),
            ("bias_add.BiasAdd.0.forward.output.0", "linear.0.forward.output.0"),
            ("bias_add.BiasAdd.0.backward.output.1", "linear.0.backward.output.2"),
            ("gather.Gather.0.forward.input.0", "embedding.0.forward.input.1"),
            ("layer_norm.LayerNorm.0.forward.input.epsilon", "layer_norm.0.forward.input.eps"),
        ]:
            assert passed[f"Primitive.{own}"] == f"Functional.{other}"


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_in_the_port_is_located(mistake, level):
    module, hint, argument = MISTAKES[mistake]
    faulty = example(mistake, level, steps=1)
    found = causes(faulty, example("original", level)) + causes(faulty, example("port", level))
    assert {(cause["module"], cause["phase"]) for cause in found} == {(module, "forward")}
    assert (hint if level == "L0" else argument) in found[0]["message"]


def test_the_example_runs_as_its_instructions_say(tmp_path):
    script = Path(port.__file__).with_name("record.py")
    source = example("original", "mix")
    shutil.copy(START, tmp_path)
    subprocess.run([sys.executable, script, tmp_path, "epsilon"], check=True)
    done = run("compare", "epsilon", source, cwd=tmp_path)
    assert (done.returncode, done.stdout.splitlines()[0]) == (
        1,
        "diverged in module blocks.0.norm1",
    )
    assert "port.py:" in done.stdout


@pytest.mark.parametrize(
    ("name", "style", "level"),
    [(name, "", "mix") for name in ("cnn", "llama", "encoder", "mlp")]
    + [("bert", "", level) for level in LEVELS]
    + [("mlp", style, level) for style in ("mint", "hand") for level in ("mix", "L1")],
)
def test_other_faithful_ports(name, style, level):
    ported = model(name, style, level, steps=2)
    assert_sound(ported, model(name, "original", level, steps=2))
    if style:
        assert_sound(ported, model(name, "", level, steps=2))


@pytest.mark.parametrize(
    ("name", "variant", "module", "kind"),
    [
        ("cnn", "momentum", "stem.1", "argument"),
        ("cnn", "padding", "down", None),
        ("cnn", "slope", "act", "argument"),
        ("cnn", "pool", "pool", "different_calls"),
        ("cnn", "inference", "stem.1", "argument"),
        ("cnn", "rate", "stem.0", "optimizer"),
        ("llama", "mask", "attention", None),
        ("llama", "rotation", "attention", None),
        ("llama", "stopped", "mlp.gate", "missing_gradient"),
        ("llama", "eps", "norm2", "argument"),
        ("llama", "uncorrected", "words", "optimizer"),
        ("encoder", "heads", "layer.self_attn", None),
        ("bert", "gelu", "act", "argument"),
        ("mlp", "unbiased", "norm", None),
        ("mlp", "primitive", "act", "argument"),
        ("mlp", "bias", "up", "weights"),
    ],
)
def test_other_mistakes(name, variant, module, kind):
    faulty = model(name, variant)
    for golden in ("original", ""):
        for cause in causes(faulty, model(name, golden, steps=2)):
            # An original that calls a function has no module of that name.
            if cause["operator"].startswith("mindspore.") or name != "bert":
                assert cause["module"].removeprefix("network._backbone.") == module, cause
            assert cause["kind"] == (kind or cause["kind"]), cause
