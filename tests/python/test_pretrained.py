"""The distilgpt2 example, on the real model."""

import subprocess

import pytest
from huggingface_hub import hf_hub_download

from finetune_distilgpt2 import MODEL
from recordings import compare
from warm import warm_python


@pytest.fixture(scope="module")
def finetune(root, tmp_path_factory):
    try:
        hf_hub_download(MODEL, "model.safetensors")
    except OSError as error:
        pytest.skip(f"{MODEL} cannot be downloaded: {error}")
    folder = tmp_path_factory.mktemp("distilgpt2")
    python = warm_python("transformers.models.auto.modeling_auto", "transformers.modeling_utils")

    def run(name, *flags):
        script = root / "examples/finetune_distilgpt2.py"
        subprocess.run([python, script, folder / name, "--steps=1", *flags], check=True)
        return folder / name

    return run


@pytest.fixture(scope="module")
def golden(finetune):
    return finetune("float32")


def test_bfloat16_is_within_noise(finetune, golden, tmp_path):
    answer = compare(finetune("bfloat16", "--bfloat16", "--forward-only"), golden, tmp_path)
    assert (answer.status, answer.verdict) == (0, "within_noise"), answer.out
    assert answer.summary["evidence"]["tensors"] == answer.summary["evidence"]["unchecked"] == 0


def test_relu_for_gelu_is_found(finetune, golden, tmp_path):
    cause = compare(finetune("relu", "--relu-in-layer=3"), golden, tmp_path).cause
    assert (cause["module"], cause["phase"]) == ("transformer.h.3.mlp.act", "forward")
    assert cause["operator"] == "torch.nn.functional.relu"
