"""Training steps of transformers' architectures, at toy sizes and with their dropout."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import transformers as hf

from spec import Case, Program, train

TEXT = {"vocab_size": 64, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
ENCODER = TEXT | {"intermediate_size": 32}
DECODER = ENCODER | {"num_key_value_heads": 1}
SEQ2SEQ = {"vocab_size": 64, "d_model": 16, "decoder_start_token_id": 0}
LAYERS = {
    f"{side}_{key}": value
    for side in ("encoder", "decoder")
    for key, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
}
SPECIAL = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
RECORDS = (
    r"Module\.\w+\.forward\.0",
    r"Module\..+\.Linear\.backward\.0",
    r"Module\..+\.parameters_grad\.0",
    r"Functional\.linear\.\d+\.backward",
    r"Optimizer\..+\.0\.forward",
)


def text() -> dict[str, Any]:
    ids = torch.randint(3, 64, (2, 6))
    return {"input_ids": ids, "labels": ids.clone()}


def images() -> dict[str, Any]:
    return {"pixel_values": torch.randn(2, 3, 16, 16), "labels": torch.randint(2, (2,))}


def sound() -> dict[str, Any]:
    return {"input_features": torch.randn(2, 8, 12), "labels": torch.randint(3, 64, (2, 4))}


def architecture(name: str, inputs: Callable[[], dict[str, Any]], **options: Any) -> Case:
    model_class = getattr(hf, name)

    def build() -> Program:
        model = model_class(model_class.config_class(**options)).train()
        return train(model, lambda: model(**inputs()).loss, torch.optim.AdamW(model.parameters()))

    return Case(name.partition("For")[0].partition("LMHead")[0].lower(), build, RECORDS, 1, ())


gpt2 = architecture("GPT2LMHeadModel", text, **TEXT, **SPECIAL)
bert = architecture("BertForMaskedLM", text, **ENCODER)
t5 = architecture(
    "T5ForConditionalGeneration", text, **SEQ2SEQ, d_kv=8, d_ff=32, num_layers=1, num_heads=2
)
bart = architecture("BartForConditionalGeneration", text, **SEQ2SEQ, **LAYERS)
bloom = architecture("BloomForCausalLM", text, vocab_size=64, hidden_size=16, n_head=2, n_layer=1)
gemma2 = architecture("Gemma2ForCausalLM", text, **DECODER, head_dim=8)
mixtral = architecture("MixtralForCausalLM", text, **DECODER, num_local_experts=4)
mamba = architecture(
    "MambaForCausalLM", text, vocab_size=64, hidden_size=16, num_hidden_layers=1, state_size=4
)
vit = architecture("ViTForImageClassification", images, **ENCODER, image_size=16, patch_size=8)
resnet = architecture(
    "ResNetForImageClassification", images, embedding_size=8, hidden_sizes=[16], depths=[2]
)
whisper = architecture(
    "WhisperForConditionalGeneration",
    sound,
    **SEQ2SEQ,
    **LAYERS,
    **SPECIAL,
    num_mel_bins=8,
    max_source_positions=6,
)
