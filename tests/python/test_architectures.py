"""Real architectures: quiet on harmless differences, and right about a planted fault."""

import pytest
import torch

from architectures import BUILDERS, train
from recordings import compare, records


def eager_attention(model):
    model.set_attn_implementation("eager")


@pytest.mark.parametrize("name", BUILDERS)
def test_architecture(name, tmp_path):
    golden = train(tmp_path / "golden", name)
    rounded = train(tmp_path / "rounded", name, dtype=torch.bfloat16, change=eager_attention)
    answer = compare(rounded, golden, tmp_path / "out")
    assert (answer.status, answer.verdict) == (0, "within_noise"), answer.out

    layers = [
        record["tensorprobe"]["module"]
        for record in records(golden).values()
        if "weight" in record.get("parameters", ())
    ]
    faulty = layers[len(layers) // 2]

    def plant(model):
        model.get_submodule(faulty).register_forward_hook(lambda *call: call[-1].roll(1, -1))

    target = train(tmp_path / "target", name, dtype=torch.bfloat16, change=plant, steps=1)
    cause = compare(target, golden, tmp_path / "out").cause
    assert (cause["module"], cause["phase"]) == (faulty, "forward")
