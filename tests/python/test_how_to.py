"""The commands of the how-to pages print what the pages show."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

MODELS = {"nan": "sentence-transformers/all-MiniLM-L6-v2", "kernel": "distilbert/distilgpt2"}
PAGES = sorted(Path(__file__).parents[2].glob("docs/how-to/*.md"))


def transcript(page):
    blocks = "".join(re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL))
    return [part.partition("\n")[::2] for part in re.split(r"^\$ ", blocks, flags=re.MULTILINE)[1:]]


def steady(text):
    """Without line breaks, and the figures that depend on the processor."""
    return re.sub(r"[\d.]+%|\d{4,}", "N", " ".join(text.split()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page, root, tmp_path):
    if model := MODELS.get(page.stem):
        try:
            hf_hub_download(model, "model.safetensors")
        except OSError as error:
            pytest.skip(f"{model} cannot be downloaded: {error}")
    shutil.copytree(root / "examples/how_to", tmp_path, dirs_exist_ok=True)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    steps = transcript(page)
    assert any(shown for _, shown in steps)
    for command, shown in steps:
        words = shlex.split(command)
        done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == (0 if words[1] in ("run", "repro") else 1), done.stderr
        for piece in shown.split("...\n"):
            assert steady(piece) in steady(done.stdout), done.stdout
