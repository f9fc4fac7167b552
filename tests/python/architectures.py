"""Real architectures at toy sizes, with random weights."""

import torch
import transformers as hf

from recordings import record

TEXT = {"vocab_size": 128, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER = TEXT | {"intermediate_size": 128, "num_key_value_heads": 2}
ENCODER = TEXT | {"intermediate_size": 128}
IMAGES = {"image_size": 32, "num_labels": 10}
SEQ2SEQ = {"vocab_size": 128, "d_model": 64, "decoder_start_token_id": 0}

BUILDERS = {
    "gpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(**TEXT, bos_token_id=0, eos_token_id=0)),
    "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER)),
    "gemma2": lambda: hf.Gemma2ForCausalLM(hf.Gemma2Config(**DECODER, head_dim=16)),
    "opt": lambda: hf.OPTForCausalLM(hf.OPTConfig(**TEXT, ffn_dim=128, word_embed_proj_dim=64)),
    "bloom": lambda: hf.BloomForCausalLM(hf.BloomConfig(vocab_size=128, hidden_size=64, n_head=4)),
    "mixtral": lambda: hf.MixtralForCausalLM(hf.MixtralConfig(**DECODER, num_local_experts=4)),
    "mamba": lambda: hf.MambaForCausalLM(
        hf.MambaConfig(vocab_size=128, hidden_size=32, num_hidden_layers=2, state_size=8)
    ),
    "bert": lambda: hf.BertForMaskedLM(hf.BertConfig(**ENCODER)),
    "t5": lambda: hf.T5ForConditionalGeneration(
        hf.T5Config(**SEQ2SEQ, d_kv=16, d_ff=128, num_layers=2, num_heads=4)
    ),
    "vit": lambda: hf.ViTForImageClassification(hf.ViTConfig(**ENCODER, **IMAGES, patch_size=8)),
    "resnet": lambda: hf.ResNetForImageClassification(
        hf.ResNetConfig(**IMAGES, embedding_size=16, hidden_sizes=[32, 64], depths=[2, 2])
    ),
    "convnext": lambda: hf.ConvNextForImageClassification(
        hf.ConvNextConfig(**IMAGES, num_stages=2, hidden_sizes=[16, 32], depths=[1, 2])
    ),
}


def batches(model, count):
    if model.main_input_name == "pixel_values":
        return [
            {"pixel_values": torch.randn(4, 3, 32, 32), "labels": torch.randint(10, (4,))}
            for _ in range(count)
        ]
    texts = torch.randint(3, 128, (count, 2, 16))
    return [{"input_ids": text, "labels": text.clone()} for text in texts]


def remove_dropout(model):
    """Fused and hand-written attention draw different masks."""
    for module in model.modules():
        for name in ("p", "dropout", "attention_dropout", "dropout_prob"):
            if isinstance(getattr(module, name, None), float):
                setattr(module, name, 0.0)


def train(path, name, *, dtype=None, change=None, steps=2, seed=0, **settings):
    """Record AdamW steps, under autocast if `dtype` is given, after `change(model)`."""
    torch.manual_seed(seed)
    model = BUILDERS[name]().train()
    remove_dropout(model)
    data = batches(model, steps)
    if change:
        change(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

    def run_step(step):
        optimizer.zero_grad()
        with torch.autocast("cpu", dtype, enabled=dtype is not None):
            loss = model(**data[step]).loss
        loss.backward()
        optimizer.step()

    return record(path, model, run_step, steps=steps, **settings)
