"""Encoders, decoders, encoder-decoders and a mixture of experts, on a padded batch of two."""

from typing import Any

import torch
import transformers

from benchmarks.workload import Builder, Workload

VOCABULARY = 1000
LENGTH, PADDING = 48, 11

# Configurations that call these otherwise translate the names themselves.
SMALL = {
    "vocab_size": VOCABULARY,
    "hidden_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
SMALL_DECODER = {
    "decoder_layers": 2,
    "decoder_attention_heads": 4,
    "decoder_ffn_dim": 512,
    "encoder_ffn_dim": 512,
}
SPECIAL_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def create(name: str, **settings: Any) -> torch.nn.Module:
    model_class = getattr(transformers, name)
    model: torch.nn.Module = model_class(model_class.config_class(**settings))
    return model


def tokens(length: int) -> torch.Tensor:
    return torch.randint(len(SPECIAL_TOKENS), VOCABULARY, (2, length))


def text(name: str, **settings: Any) -> Builder:
    def builder() -> Workload:
        model = create(name, use_cache=False, **SMALL | SPECIAL_TOKENS | settings)
        mask = torch.ones(2, LENGTH, dtype=torch.int64)
        mask[1, -PADDING:] = 0
        inputs = {"input_ids": tokens(LENGTH), "attention_mask": mask}
        if "decoder_layers" in settings:
            inputs["decoder_input_ids"] = tokens(17)
        return Workload(model, kwargs=inputs)

    return builder


MODELS = {
    "albert": text("AlbertForMaskedLM", intermediate_size=512),
    "deberta": text(
        "DebertaV2Model",
        intermediate_size=512,
        relative_attention=True,
        position_buckets=32,
        pos_att_type=["p2c", "c2p"],
    ),
    "modernbert": text(
        "ModernBertModel", intermediate_size=512, local_attention=16, cls_token_id=1, sep_token_id=2
    ),
    "mpnet": text("MPNetModel", intermediate_size=512),
    "bloom": text("BloomForCausalLM"),
    "falcon": text("FalconForCausalLM"),
    "gemma": text(
        "Gemma2ForCausalLM",
        intermediate_size=512,
        num_key_value_heads=2,
        head_dim=64,
        sliding_window=16,
    ),
    "gpt_neox": text("GPTNeoXForCausalLM", intermediate_size=512),
    "opt": text("OPTForCausalLM", ffn_dim=512, word_embed_proj_dim=128),
    # By default the library runs float32 experts in a custom operator, opaque to every backend.
    "mixtral": text(
        "MixtralForCausalLM",
        intermediate_size=512,
        num_key_value_heads=2,
        experts_implementation="batched_mm",
    ),
    "bart": text("BartForConditionalGeneration", **SMALL_DECODER),
    "m2m100": text("M2M100ForConditionalGeneration", **SMALL_DECODER),
}
