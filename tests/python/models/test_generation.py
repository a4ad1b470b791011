"""transformers' `generate` with a compiled forward, on tiny models with random weights."""

import copy
import math
import re

import pytest
import torch
import transformers
from harness import Activity, compile_strictly

from firesteel._execution.weights import frozen_weights

pytestmark = pytest.mark.usefixtures("without_gradients")

NEW_TOKENS = 6
TOKENS = {"vocab_size": 96, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
CACHES = {"static": {"cache_implementation": "static", "max_cache_len": 40}, "growing": {}}


def llama():
    sizes = {"hidden_size": 96, "intermediate_size": 64, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 6, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(**TOKENS, **sizes, **heads, initializer_range=0.2)
    return transformers.LlamaForCausalLM(config)


def gpt2():
    sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 64}
    return transformers.GPT2LMHeadModel(
        transformers.GPT2Config(**TOKENS, **sizes, initializer_range=0.2)
    )


def t5():
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(**TOKENS, **sizes, decoder_start_token_id=0)
    return transformers.T5ForConditionalGeneration(config)


def whisper():
    sizes = {"num_mel_bins": 8, "d_model": 32, "max_source_positions": 20}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 64}
    config = transformers.WhisperConfig(
        **TOKENS, **sizes, decoder_start_token_id=1, begin_suppress_tokens=None, init_std=0.3
    )
    return transformers.WhisperForConditionalGeneration(config)


def prompt_for(model, length, batch=1):
    if model.main_input_name == "input_features":
        return {"input_features": torch.randn(batch, 8, 40)}
    tokens = torch.randint(3, 96, (batch, length))
    mask = torch.ones_like(tokens)
    mask[1:, : length - 2] = 0  # The later rows are padded on the left.
    return {"input_ids": tokens * mask, "attention_mask": mask}


def generate(model, prompt, **settings):
    result = model.generate(
        **prompt,
        **settings,
        min_new_tokens=NEW_TOKENS,
        max_new_tokens=NEW_TOKENS,
        do_sample=False,
        return_dict_in_generate=True,
        output_logits=True,
    )
    return result.sequences, torch.stack(result.logits)


def assert_same_text(actual, expected):
    assert actual[0].tolist() == expected[0].tolist()
    torch.testing.assert_close(actual[1], expected[1], rtol=1e-4, atol=1e-4)


# test_models.py has GPT-2 with the growing cache.
@pytest.mark.parametrize(
    ("build", "cache"),
    [
        (gpt2, "static"),
        (llama, "static"),
        (llama, "growing"),
        (t5, "growing"),
        (whisper, "static"),
        pytest.param(t5, "static", marks=pytest.mark.long),
        pytest.param(whisper, "growing", marks=pytest.mark.long),
    ],
)
def test_new_prompt_lengths_give_eagers_tokens_without_compiling(build, cache):
    model = build().eval()
    prompts = [prompt_for(model, length) for length in (5, 19, 9)]
    expected = [generate(model, prompt, **CACHES[cache]) for prompt in prompts]
    model.forward = compile_strictly(model.forward, freeze=True, dynamic=True)
    for number, (prompt, text) in enumerate(zip(prompts, expected, strict=True)):
        activity = Activity()
        assert_same_text(generate(model, prompt, **CACHES[cache]), text)
        assert activity.native_calls == NEW_TOKENS
        assert number == 0 or activity.graphs == 0


def test_a_padded_batch_shares_one_copy_of_the_packed_weights():
    model = llama().eval()
    prompt = prompt_for(model, 21, batch=3)
    expected = generate(model, prompt, **CACHES["static"])
    model.forward = compile_strictly(model.forward, freeze=True)
    packed = []
    model.register_forward_hook(lambda *_: packed.append(frozen_weights.store.bytes))
    assert_same_text(generate(model, prompt, **CACHES["static"]), expected)
    assert packed[0]
    assert packed[-1] <= packed[0]


@pytest.mark.parametrize(("cache", "copies"), [("static", 0), ("growing", 2)])
def test_a_decode_step_copies_the_cache_only_to_grow_it(cache, copies, monkeypatch, capfd):
    # In 16 bits, where widening is one more occasion for a copy.
    model, held = llama().eval().bfloat16(), 37
    if cache == "static":
        state = transformers.StaticCache(model.config, max_cache_len=held)
        model(prompt_for(model, 9)["input_ids"], cache=state)
    else:
        state = model(prompt_for(model, held)["input_ids"]).cache
    twin, token = copy.deepcopy(state), torch.tensor([[5]])
    monkeypatch.setenv("FIRESTEEL_LOG", "loops")
    actual = compile_strictly(model.forward, freeze=True)(token, cache=state).logits
    torch.testing.assert_close(actual, model(token, cache=twin).logits, rtol=0.1, atol=0.1)
    names = re.findall(r"^(map|attention)_([\dx]+)\(", capfd.readouterr().err, re.MULTILINE)
    sizes = [math.prod(map(int, loops.split("x"))) for kind, loops in names if kind == "map"]
    assert len(names) == len(sizes) + 1
    # Only a loop over the cache has one of its lengths as a factor. The mask is no longer than it.
    assert sum(n > held + 1 and 0 in (n % held, n % (held + 1)) for n in sizes) == copies
