"""Eager and fused attention leave different values in the rows of left padding."""

import pytest
import torch

from architectures import build
from recordings import compare, record


def padded(attention):
    torch.manual_seed(0)
    model = build("llama")
    model.set_attn_implementation(attention)
    tokens = torch.randint(3, 128, (2, 12))
    mask = torch.ones_like(tokens)
    mask[1, :5] = 0
    return model, tokens, mask


def decode(path, attention, *, dtype=torch.float32, scaling=None):
    model, tokens, mask = padded(attention)
    model.eval().to(dtype)
    if scaling:
        model.model.layers[1].self_attn.scaling = scaling
    state = {"input_ids": tokens, "attention_mask": mask, "cache": None}

    @torch.no_grad()
    def run_step(step):
        output = model(**state, logits_to_keep=1, use_cache=True)
        state["input_ids"] = tokens[:, step : step + 1]
        state["attention_mask"] = torch.cat([state["attention_mask"], mask[:, -1:]], 1)
        state["cache"] = output.cache

    return record(path, model, run_step, steps=3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_padding_in_a_cache_is_only_a_note(tmp_path, dtype):
    target, golden = decode(tmp_path / "t", "eager", dtype=dtype), decode(tmp_path / "g", "sdpa")
    answer = compare(target, golden, tmp_path / "out")
    assert answer.verdict == "within_noise", answer.out
    assert "nothing depends on it" in answer.summary["notes"][0]


def test_a_fault_beside_the_padding_is_a_finding(tmp_path):
    target, golden = decode(tmp_path / "t", "eager", scaling=4.0), decode(tmp_path / "g", "sdpa")
    answer = compare(target, golden, tmp_path / "out")
    assert "self_attn" in answer.cause["module"]


def test_padding_in_generate_is_only_a_note(tmp_path):
    def generate(attention):
        model, tokens, mask = padded(attention)
        options = {"attention_mask": mask, "max_new_tokens": 3, "do_sample": False}
        return record(
            tmp_path / attention, model.eval(), lambda _: model.generate(tokens, **options)
        )

    answer = compare(generate("eager"), generate("sdpa"), tmp_path / "out")
    assert answer.verdict == "within_noise", answer.out


def test_padding_in_training_is_only_a_note(tmp_path):
    def train(attention):
        model, tokens, mask = padded(attention)
        labels = tokens.masked_fill(mask.roll(1, 1) * mask == 0, -100)

        def run_step(_):
            model(tokens, attention_mask=mask, labels=labels).loss.backward()

        return record(tmp_path / attention, model, run_step)

    answer = compare(train("eager"), train("sdpa"), tmp_path / "out")
    assert answer.verdict == "within_noise", answer.out
