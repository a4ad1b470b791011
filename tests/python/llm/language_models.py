"""Tiny models with random weights, and how the engine's answers are held against eager's."""

import os

import torch
import transformers

from firesteel._core import llm

VOCABULARY = 203
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1200,
    # With the usual 0.02, attention would be too flat for its mistakes to show.
    "initializer_range": 0.2,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}


def make(kind, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    return model.eval().requires_grad_(False)


def start(folder, **options):
    return llm.Engine(os.fsencode(folder), **{"threads": 2} | options)


def tokens(length, seed=0, vocabulary=VOCABULARY):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(3, vocabulary, (length,), generator=generator).tolist()


def submit(engine, prompt, count=12, **settings):
    usual = {"temperature": 0, "ignore_eos": True, "logprobs": 0}
    return engine.submit(prompt, max_new_tokens=count, **usual | settings)


def ids(update):
    assert not update.error
    return [token.id for token in update.tokens]


def generate(engine, prompt, count=12, **settings):
    return ids(submit(engine, prompt, count, **settings).read(to_end=True))


def log_probabilities(model, text):
    return model(torch.tensor([text]), use_cache=False).logits[0].log_softmax(-1)


def check_greedy(model, engine, prompts, count=12):
    """All prompts run at once."""
    requests = [submit(engine, prompt, count) for prompt in prompts]
    updates = [request.read(to_end=True) for request in requests]
    for prompt, update in zip(prompts, updates, strict=True):
        expected = log_probabilities(model, prompt + ids(update))[len(prompt) - 1 : -1].max(-1)
        assert ids(update) == expected.indices.tolist()
        assert len(update.tokens) == count
        actual = torch.tensor([token.logprob for token in update.tokens])
        torch.testing.assert_close(actual, expected.values, atol=2e-4, rtol=0)
    return updates
