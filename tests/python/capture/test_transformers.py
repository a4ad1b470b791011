"""The caches that transformers passes in and updates take the quick path."""

import pytest
import torch
import transformers
from capturing import compile_whole
from harness import Activity

SMALL = {"vocab_size": 99, "hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER = SMALL | {"intermediate_size": 64, "num_key_value_heads": 2}
T5 = {"vocab_size": 99, "d_model": 48, "d_kv": 12, "d_ff": 64, "num_layers": 1, "num_heads": 4}
MODELS = {
    "llama": ("LlamaForCausalLM", DECODER),
    "gpt2": ("GPT2LMHeadModel", SMALL | {"bos_token_id": 1, "eos_token_id": 2}),
    "sliding": ("MistralForCausalLM", DECODER | {"sliding_window": 16}),
    "t5": ("T5ForConditionalGeneration", T5 | {"decoder_start_token_id": 0}),
}
STATIC = {"cache_implementation": "static", "max_cache_len": 64}
CASES = [
    ("llama", {}, True),
    ("llama", STATIC, None),
    *(
        pytest.param(*case, marks=pytest.mark.long)
        for case in [
            *((name, {}, None) for name in MODELS),
            *((name, STATIC, True) for name in MODELS),
            ("gpt2", {"num_beams": 3}, None),
        ]
    ),
]


@pytest.mark.parametrize(("name", "settings", "dynamic"), CASES)
def test_generate_gives_eagers_tokens_and_stops_compiling(name, settings, dynamic):
    kind, configuration = MODELS[name]
    kind = getattr(transformers, kind)
    model = kind(kind.config_class(**configuration)).eval()
    compiled, steps = compile_whole(model, freeze=True, dynamic=dynamic), 14
    settings = settings | {"max_new_tokens": steps, "min_new_tokens": steps, "pad_token_id": 0}
    for length in (5, 7, 9, 10):
        prompt, activity = torch.randint(3, 99, (1, length)), Activity()
        given = {"input_ids": prompt, "attention_mask": torch.ones_like(prompt), **settings}
        assert torch.equal(compiled.generate(**given), model.generate(**given))
        assert activity.native_calls >= steps
    assert activity.graphs == 0
