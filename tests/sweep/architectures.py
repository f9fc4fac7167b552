"""Real architectures at toy sizes with random weights, and three pretrained models."""

import functools
from types import SimpleNamespace

import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn

VOCABULARY = 128
TEXT = {"vocab_size": VOCABULARY, "hidden_size": 64, "num_hidden_layers": 2}
TEXT |= {"num_attention_heads": 4, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
ENCODER = TEXT | {"intermediate_size": 128}
DECODER = ENCODER | {"num_key_value_heads": 2}
IMAGES = {"image_size": 32, "num_labels": 10}
SEQ2SEQ = {"vocab_size": VOCABULARY, "d_model": 64, "decoder_start_token_id": 0}
BART = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in
        (("layers", 2), ("attention_heads", 4), ("ffn_dim", 128))}  # fmt: skip


class Recurrent(nn.Module):
    main_input_name = "input_ids"

    def __init__(self, kind):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 48)
        self.layers = nn.ModuleList(kind(48, 48, batch_first=True) for _ in range(2))
        self.norm = nn.LayerNorm(48)
        self.head = nn.Linear(48, VOCABULARY)

    def forward(self, input_ids, labels, attention_mask):
        x = self.embed(input_ids)
        for layer in self.layers:
            # oneDNN has no 16-bit recurrent kernels on most processors.
            with torch.backends.mkldnn.flags(enabled=False):
                x = x + layer(x)[0]
        logits = self.head(self.norm(x))[:, :-1]
        return SimpleNamespace(loss=F.cross_entropy(logits.transpose(1, 2), labels[:, 1:]))


class PlainConvolutions(nn.Sequential):
    main_input_name = "pixel_values"

    def __init__(self):
        layers = []
        for before, after in ((3, 16), (16, 32), (32, 32)):
            layers += [nn.Conv2d(before, after, 3, padding=1), nn.ReLU(True), nn.MaxPool2d(2)]
        super().__init__(*layers, nn.Flatten(), nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, 10))

    def forward(self, pixel_values, labels):
        return SimpleNamespace(loss=F.cross_entropy(super().forward(pixel_values), labels))


# The judge's constants were chosen on these.
TUNING = {
    "gpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(**TEXT)),
    "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER)),
    "opt": lambda: hf.OPTForCausalLM(hf.OPTConfig(**TEXT, ffn_dim=128, word_embed_proj_dim=64)),
    "mixtral": lambda: hf.MixtralForCausalLM(hf.MixtralConfig(**DECODER, num_local_experts=4)),
    "mamba": lambda: hf.MambaForCausalLM(
        hf.MambaConfig(vocab_size=VOCABULARY, hidden_size=32, num_hidden_layers=2, state_size=8)
    ),
    "bert": lambda: hf.BertForMaskedLM(hf.BertConfig(**ENCODER)),
    "t5": lambda: hf.T5ForConditionalGeneration(
        hf.T5Config(**SEQ2SEQ, d_kv=16, d_ff=128, num_layers=2, num_heads=4)
    ),
    "vit": lambda: hf.ViTForImageClassification(hf.ViTConfig(**ENCODER, **IMAGES, patch_size=8)),
    "resnet": lambda: hf.ResNetForImageClassification(
        hf.ResNetConfig(**IMAGES, embedding_size=16, hidden_sizes=[32, 64], depths=[2, 2])
    ),
    "lstm": lambda: Recurrent(nn.LSTM),
    "gemma2": lambda: hf.Gemma2ForCausalLM(hf.Gemma2Config(**DECODER, head_dim=16)),
    "bloom": lambda: hf.BloomForCausalLM(hf.BloomConfig(**TEXT)),
    "neox": lambda: hf.GPTNeoXForCausalLM(hf.GPTNeoXConfig(**ENCODER)),
    "qwen2_moe": lambda: hf.Qwen2MoeForCausalLM(
        hf.Qwen2MoeConfig(
            **DECODER,
            num_experts=4,
            num_experts_per_tok=2,
            moe_intermediate_size=32,
            shared_expert_intermediate_size=64,
        )
    ),
    "falcon_mamba": lambda: hf.FalconMambaForCausalLM(
        hf.FalconMambaConfig(vocab_size=VOCABULARY, hidden_size=32, num_hidden_layers=2)
    ),
    "deberta": lambda: hf.DebertaV2ForMaskedLM(
        hf.DebertaV2Config(**ENCODER, relative_attention=True, pos_att_type=["p2c", "c2p"])
    ),
    "bart": lambda: hf.BartForConditionalGeneration(hf.BartConfig(**SEQ2SEQ, **BART)),
    "swin": lambda: hf.SwinForImageClassification(
        hf.SwinConfig(**IMAGES, embed_dim=24, depths=[2, 1], num_heads=[2, 4], window_size=4)
    ),
    "convnext": lambda: hf.ConvNextForImageClassification(
        hf.ConvNextConfig(**IMAGES, num_stages=2, hidden_sizes=[16, 32], depths=[1, 2])
    ),
    "regnet": lambda: hf.RegNetForImageClassification(
        hf.RegNetConfig(
            **IMAGES, embedding_size=16, hidden_sizes=[32, 64], depths=[1, 2], groups_width=16
        )
    ),
    "plain_convolutions": PlainConvolutions,
    "gru": lambda: Recurrent(nn.GRU),
    "gptj": lambda: hf.GPTJForCausalLM(hf.GPTJConfig(**TEXT, rotary_dim=8)),
    "phi": lambda: hf.PhiForCausalLM(hf.PhiConfig(**DECODER)),
    "qwen3": lambda: hf.Qwen3ForCausalLM(hf.Qwen3Config(**DECODER, head_dim=16)),
    "olmoe": lambda: hf.OlmoeForCausalLM(
        hf.OlmoeConfig(**DECODER, num_experts=4, num_experts_per_tok=2)
    ),
    "mamba2": lambda: hf.Mamba2ForCausalLM(
        hf.Mamba2Config(**TEXT, num_heads=8, head_dim=16, state_size=8, n_groups=1, chunk_size=8)
    ),
    "albert": lambda: hf.AlbertForMaskedLM(hf.AlbertConfig(**ENCODER, embedding_size=32)),
    "modernbert": lambda: hf.ModernBertForMaskedLM(
        hf.ModernBertConfig(**ENCODER, cls_token_id=1, sep_token_id=2, local_attention=8)
    ),
    "pegasus": lambda: hf.PegasusForConditionalGeneration(hf.PegasusConfig(**SEQ2SEQ, **BART)),
    "dinov2": lambda: hf.Dinov2ForImageClassification(
        hf.Dinov2Config(**TEXT, **IMAGES, patch_size=8)
    ),
    "poolformer": lambda: hf.PoolFormerForImageClassification(
        hf.PoolFormerConfig(**IMAGES, hidden_sizes=[16, 32], depths=[1, 2], num_encoder_blocks=2)
    ),
    "mobilenet": lambda: hf.MobileNetV1ForImageClassification(
        hf.MobileNetV1Config(**IMAGES, depth_multiplier=0.25)
    ),
    "elman": lambda: Recurrent(nn.RNN),
    "falcon": lambda: hf.FalconForCausalLM(hf.FalconConfig(**TEXT)),
    "olmo2": lambda: hf.Olmo2ForCausalLM(hf.Olmo2Config(**DECODER)),
    "starcoder2": lambda: hf.Starcoder2ForCausalLM(hf.Starcoder2Config(**DECODER)),
    "cohere": lambda: hf.CohereForCausalLM(hf.CohereConfig(**DECODER)),
    "granite_moe": lambda: hf.GraniteMoeForCausalLM(
        hf.GraniteMoeConfig(**DECODER, num_local_experts=4)
    ),
    "bamba": lambda: hf.BambaForCausalLM(
        hf.BambaConfig(
            **DECODER, attn_layer_indices=[1], mamba_n_heads=8, mamba_d_state=8, mamba_chunk_size=8
        )
    ),
    "rwkv": lambda: hf.RwkvForCausalLM(
        hf.RwkvConfig(vocab_size=VOCABULARY, hidden_size=32, num_hidden_layers=2)
    ),
    "electra": lambda: hf.ElectraForMaskedLM(hf.ElectraConfig(**ENCODER, embedding_size=32)),
    "mpnet": lambda: hf.MPNetForMaskedLM(hf.MPNetConfig(**ENCODER)),
    "roformer": lambda: hf.RoFormerForMaskedLM(hf.RoFormerConfig(**ENCODER)),
    "m2m100": lambda: hf.M2M100ForConditionalGeneration(hf.M2M100Config(**SEQ2SEQ, **BART)),
    "umt5": lambda: hf.UMT5ForConditionalGeneration(
        hf.UMT5Config(**SEQ2SEQ, d_kv=16, d_ff=128, num_layers=2, num_heads=4)
    ),
    "beit": lambda: hf.BeitForImageClassification(hf.BeitConfig(**ENCODER, **IMAGES, patch_size=8)),
    "bit": lambda: hf.BitForImageClassification(
        hf.BitConfig(
            **IMAGES, embedding_size=16, hidden_sizes=[32, 64], depths=[1, 2], num_groups=4
        )
    ),
    "basic_resnet": lambda: hf.ResNetForImageClassification(
        hf.ResNetConfig(
            **IMAGES, embedding_size=16, hidden_sizes=[16, 32], depths=[2, 1], layer_type="basic"
        )
    ),
    "cvt": lambda: hf.CvtForImageClassification(
        hf.CvtConfig(**IMAGES, embed_dim=[16, 32, 48], num_heads=[1, 2, 3], depth=[1, 2, 3])
    ),
    "stablelm": lambda: hf.StableLmForCausalLM(hf.StableLmConfig(**DECODER)),
    "phi3": lambda: hf.Phi3ForCausalLM(hf.Phi3Config(**DECODER)),
    "codegen": lambda: hf.CodeGenForCausalLM(hf.CodeGenConfig(**TEXT, rotary_dim=8)),
    "mpt": lambda: hf.MptForCausalLM(hf.MptConfig(**TEXT)),
    "nemotron": lambda: hf.NemotronForCausalLM(hf.NemotronConfig(**DECODER)),
    "qwen3_moe": lambda: hf.Qwen3MoeForCausalLM(
        hf.Qwen3MoeConfig(**DECODER, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=32)
    ),
    "jamba": lambda: hf.JambaForCausalLM(
        hf.JambaConfig(
            **DECODER,
            num_experts=1,
            attn_layer_period=2,
            attn_layer_offset=1,
            mamba_d_state=8,
            use_mamba_kernels=False,
        )
    ),
    "roberta": lambda: hf.RobertaForMaskedLM(hf.RobertaConfig(**ENCODER)),
    "convbert": lambda: hf.ConvBertForMaskedLM(hf.ConvBertConfig(**ENCODER, embedding_size=64)),
    "marian": lambda: hf.MarianMTModel(hf.MarianConfig(**SEQ2SEQ, **BART, pad_token_id=0)),
    "deit": lambda: hf.DeiTForImageClassification(hf.DeiTConfig(**ENCODER, **IMAGES, patch_size=8)),
    "focalnet": lambda: hf.FocalNetForImageClassification(
        hf.FocalNetConfig(**IMAGES, embed_dim=16, hidden_sizes=[16, 32], depths=[1, 2])
    ),
    "segformer": lambda: hf.SegformerForImageClassification(
        hf.SegformerConfig(**IMAGES, hidden_sizes=[16, 40], depths=[1, 2], num_encoder_blocks=2)
    ),
    "hgnet": lambda: hf.HGNetV2ForImageClassification(
        hf.HGNetV2Config(
            **IMAGES,
            stem_channels=[3, 16, 16],
            stage_in_channels=[16, 32],
            stage_mid_channels=[16, 16],
            stage_out_channels=[32, 64],
            hidden_sizes=[32, 64],
            depths=[1, 1],
            stage_num_blocks=[1, 1],
            stage_downsample=[False, True],
            stage_light_block=[False, True],
            stage_kernel_size=[3, 5],
            stage_numb_of_layers=[2, 2],
        )
    ),
    "stacked_lstm": lambda: Recurrent(functools.partial(nn.LSTM, num_layers=2)),
}

HELD_OUT = {
    "gpt_neo": lambda: hf.GPTNeoForCausalLM(
        hf.GPTNeoConfig(**TEXT, attention_types=[[["global", "local"], 1]], window_size=8)
    ),
    "xglm": lambda: hf.XGLMForCausalLM(hf.XGLMConfig(**TEXT, ffn_dim=128)),
    "persimmon": lambda: hf.PersimmonForCausalLM(hf.PersimmonConfig(**ENCODER)),
    "bigcode": lambda: hf.GPTBigCodeForCausalLM(hf.GPTBigCodeConfig(**TEXT)),
    "glm4": lambda: hf.Glm4ForCausalLM(hf.Glm4Config(**DECODER)),
    "flex_olmo": lambda: hf.FlexOlmoForCausalLM(
        hf.FlexOlmoConfig(**DECODER, num_experts=4, num_experts_per_tok=2)
    ),
    "falcon_h1": lambda: hf.FalconH1ForCausalLM(
        hf.FalconH1Config(
            **DECODER, mamba_d_ssm=64, mamba_n_heads=4, mamba_d_state=8, mamba_chunk_size=8
        )
    ),
    "distilbert": lambda: hf.DistilBertForMaskedLM(hf.DistilBertConfig(**TEXT, hidden_dim=128)),
    "megatron_bert": lambda: hf.MegatronBertForMaskedLM(hf.MegatronBertConfig(**ENCODER)),
    "blenderbot": lambda: hf.BlenderbotForConditionalGeneration(
        hf.BlenderbotConfig(**SEQ2SEQ, **BART)
    ),
    "vit_msn": lambda: hf.ViTMSNForImageClassification(
        hf.ViTMSNConfig(**ENCODER, **IMAGES, patch_size=8)
    ),
    "swinv2": lambda: hf.Swinv2ForImageClassification(
        hf.Swinv2Config(**IMAGES, embed_dim=16, depths=[2, 1], num_heads=[2, 4], window_size=4)
    ),
    "convnextv2": lambda: hf.ConvNextV2ForImageClassification(
        hf.ConvNextV2Config(**IMAGES, num_stages=2, hidden_sizes=[16, 32], depths=[1, 2])
    ),
    "regnet_x": lambda: hf.RegNetForImageClassification(
        hf.RegNetConfig(
            **IMAGES, hidden_sizes=[16, 32], depths=[2, 1], groups_width=8, layer_type="x"
        )
    ),
    "stacked_gru": lambda: Recurrent(functools.partial(nn.GRU, num_layers=2)),
}

PRETRAINED = {
    "distilgpt2": lambda: hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"),
    "bert_base": lambda: hf.AutoModelForMaskedLM.from_pretrained("google-bert/bert-base-uncased"),
    "resnet_50": lambda: hf.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50"),
}

BUILDERS = TUNING | HELD_OUT | PRETRAINED


def build(name):
    """Without dropout, for which fused and hand-written attention draw different masks."""
    model = BUILDERS[name]().train()
    for module in model.modules():
        for key, value in list(vars(module).items()):
            if isinstance(value, float) and (key == "p" or "drop" in key):
                setattr(module, key, 0.0)
    return model


def batch(name, model):
    is_pretrained = name in PRETRAINED
    if model.main_input_name == "pixel_values":
        side = 96 if is_pretrained else 32
        # Smooth, with fine grain on top, as photographs are.
        pixels = F.interpolate(torch.randn(4, 3, 8, 8), side, mode="bilinear")
        return {
            "pixel_values": pixels + 0.3 * torch.randn_like(pixels),
            "labels": torch.randint(10, (4,)),
        }
    text = torch.randint(*((1996, 6000) if is_pretrained else (3, VOCABULARY)), (2, 16))
    mask = torch.ones_like(text)
    mask[1, 13:] = 0
    return {"input_ids": text, "attention_mask": mask, "labels": text.masked_fill(mask == 0, -100)}
