"""No code is written for an architecture, so each family shows one more way to use attention."""

import json
import os

import pytest
import safetensors.torch
import torch
import transformers
from harness import ON_BYTES
from llm.language_models import (
    SIZES,
    check_greedy,
    log_probabilities,
    make,
    start,
    submit,
    tokens,
)

from firesteel.llm._export import export, export_model

WINDOWS = {"sliding_window": 21, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32, "num_experts": 4}
LONG_ROPE = {
    "original_max_position_embeddings": 600,
    "rope_parameters": {
        "rope_type": "longrope",
        "short_factor": [1.5] * 6,
        "long_factor": [4.0] * 6,
    },
}
QUICK = {
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "qwen2": {"use_sliding_window": True, **WINDOWS},
    "gemma2": {"head_dim": 80, "attn_logit_softcapping": 2.0, **WINDOWS},
    "phi3": LONG_ROPE,
    "mixtral": {"num_local_experts": 3, "num_hidden_layers": 1},
}
FURTHER = {
    "qwen3": {"head_dim": 16},
    "gemma": {"head_dim": 16},
    "gemma3_text": {"head_dim": 16, **WINDOWS},
    "phi": {},
    "mistral": {"sliding_window": 70, "num_key_value_heads": 1},
    "qwen2_moe": {"shared_expert_intermediate_size": 32, **EXPERTS},
    "qwen3_moe": EXPERTS,
    "olmo2": {},
    "granite": {"attention_multiplier": 0.2, "logits_scaling": 2.0},
    "gpt_neox": {},
    "starcoder2": {},
    "opt": {"word_embed_proj_dim": 48, "ffn_dim": 64},
    # Its keys and values differ in size.
    "deepseek_v3": {
        "num_key_value_heads": 4,
        "q_lora_rank": 16,
        "kv_lora_rank": 16,
        "qk_rope_head_dim": 8,
        "qk_nope_head_dim": 16,
        "v_head_dim": 12,
        "first_k_dense_replace": 1,
        "n_routed_experts": 4,
        "n_group": 1,
        "topk_group": 1,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 16,
    },
}
FAMILIES = [
    pytest.param(kind, settings, id=kind, marks=() if kind in QUICK else pytest.mark.long)
    for kind, settings in (QUICK | FURTHER).items()
]


@pytest.mark.parametrize(("kind", "settings"), FAMILIES)
def test_greedy_tokens_are_eagers(kind, settings, tmp_path):
    model = make(kind, **settings)
    export_model(model, tmp_path)
    engine = start(tmp_path, step_tokens=100)
    check_greedy(model, engine, [tokens(length, length) for length in (1, 18, 150, 540)])
    assert engine.context_length == (600 if kind == "phi3" else 1200)


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, "more than plain attention"),
        ("gpt_oss", {"num_local_experts": 2, "num_experts_per_tok": 1}, "takes the tensor"),
        ("llama4_text", {"attention_chunk_size": 64, "intermediate_size_mlp": 8}, "neither causal"),
        ("bloom", {}, "AttentionInterface"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_by_name(kind, settings, cause, tmp_path):
    model = make(kind, **settings)
    with pytest.raises(ValueError, match=f"cannot export this {type(model).__name__}: .*{cause}"):
        export_model(model, tmp_path / "out")
    assert not any(tmp_path.iterdir())


# AVX2's dot product saturates, so the bytes are rounded a second time, and more coarsely.
AVX2_BOUND = 0.06


@pytest.mark.parametrize(
    ("scheme", "bound", "share", "cpu"),
    [
        ("int4", 0.3, 0.24, None),
        pytest.param("int8", 0.04 if ON_BYTES else AVX2_BOUND, 0.3, None, marks=pytest.mark.long),
        ("int8", AVX2_BOUND, 0.3, "avx2"),
    ],
)
def test_rounded_weights_are_near_and_held_once(scheme, bound, share, cpu, tmp_path, monkeypatch):
    if cpu:
        if not torch.cpu._is_avx2_supported():
            pytest.skip("this CPU cannot stand in for that one")
        monkeypatch.setenv("FIRESTEEL_CPU", cpu)
    sizes = {"vocab_size": 1100, "hidden_size": 128, "intermediate_size": 192}
    model = make("llama", tie_word_embeddings=True, initializer_range=0.05, **sizes)
    export_model(model, tmp_path, quantize=scheme)
    engine = start(tmp_path)
    assert engine.statistics()["weight_bytes"] < share * 4 * model.num_parameters()

    prompt = tokens(90, vocabulary=1100)
    update = submit(engine, prompt, 30, prompt_logprobs=True).read(to_end=True)
    scored = [*update.prompt, *update.tokens]
    text = [prompt[0], *(token.id for token in scored)]
    every = log_probabilities(model, text)[:-1]
    expected = every.gather(1, torch.tensor(text[1:])[:, None])[:, 0]
    error = torch.tensor([token.logprob for token in scored]) - expected
    assert error.square().mean().sqrt() < bound * every.std()


def test_embeddings_are_pooled_as_the_models_files_say(tmp_path):
    source = tmp_path / "source"
    model = transformers.BertModel(transformers.BertConfig(**SIZES | {"num_hidden_layers": 1}))
    model.eval().save_pretrained(source)
    dense = torch.nn.Linear(96, 10)
    kinds = ("Transformer", "Pooling", "Dense", "Normalize")
    files = {
        "modules.json": [{"type": f"sentence_transformers.models.{k}", "path": k} for k in kinds],
        "sentence_bert_config.json": {"max_seq_length": 40},
        "Pooling/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True},
        "Dense/config.json": {"in_features": 96, "out_features": 10},
    }
    for name, contents in files.items():
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text(json.dumps(contents))
    weights = {f"linear.{name}": weight for name, weight in dense.state_dict().items()}
    safetensors.torch.save_file(weights, source / "Dense" / "model.safetensors")

    export(source, tmp_path / "out")
    engine = start(os.fspath(tmp_path / "out"))
    texts = [tokens(length) for length in (1, 7, 40)]
    for text, actual in zip(texts, engine.embed(texts), strict=True):
        states = model(torch.tensor([text])).last_hidden_state[0]
        expected = dense(torch.cat([states[0], states.mean(0)])).tanh()
        torch.testing.assert_close(torch.tensor(actual), expected / expected.norm())
    with pytest.raises(ValueError, match="has 41 tokens, but the context holds 40"):
        engine.embed([tokens(41)])
    with pytest.raises(ValueError, match="cannot generate"):
        engine.submit([1])
