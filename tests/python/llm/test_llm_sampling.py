"""The options of sampling, against transformers' own processors of logits."""

import collections
import math

import pytest
import torch
import transformers
from llm.language_models import VOCABULARY, generate, ids, log_probabilities, submit, tokens

PROMPT = tokens(5)
DRAWS = 1500
WARPERS = {
    "temperature": transformers.TemperatureLogitsWarper,
    "top_k": transformers.TopKLogitsWarper,
    "top_p": transformers.TopPLogitsWarper,
    "min_p": transformers.MinPLogitsWarper,
}


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0.6},
        {"temperature": 2.0, "top_k": 7},
        {"temperature": 1.0, "top_p": 0.4},
        {"temperature": 1.0, "min_p": 0.2},
        {"temperature": 1.5, "top_k": 30, "top_p": 0.7, "min_p": 0.25},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_draws_follow_the_distribution(llama, native, settings):
    scores = log_probabilities(llama, PROMPT)[-1:]
    for name, value in settings.items():
        scores = WARPERS[name](value)(None, scores)
    expected = scores[0].softmax(-1) * DRAWS
    counts = collections.Counter()
    for first in range(0, DRAWS, 250):
        seeds = range(first, first + 250)
        requests = [submit(native, PROMPT, 1, seed=seed, **settings) for seed in seeds]
        counts.update(ids(request.read(to_end=True))[0] for request in requests)
    actual = torch.tensor([counts[token] for token in range(VOCABULARY)])
    assert not actual[expected == 0].any()
    assert ((actual - expected).abs() <= 4 * expected.sqrt() + 2).all()


def test_a_seed_repeats_and_none_does_not(native):
    texts = [generate(native, PROMPT, 30, temperature=3, seed=s) for s in (-1, -1, 0, None, None)]
    assert texts[0] == texts[1]
    assert len({tuple(text) for text in texts}) == 4


@pytest.mark.parametrize(
    "settings",
    [{"top_k": 1}, {"top_p": 0}, {"min_p": 1}, {"temperature": 1e-9}, {"temperature": 1e-42}],
)
def test_the_narrowest_choice_is_greedy(native, settings):
    assert generate(native, PROMPT, **{"temperature": 1} | settings) == generate(native, PROMPT)


def test_biases_and_penalties(llama, native):
    bias = {PROMPT[0]: 3, 9: 4.5, generate(native, PROMPT)[0]: -math.inf}
    penalties = {"repetition_penalty": 1.2, "presence_penalty": -1.5, "frequency_penalty": 0.4}
    text = generate(native, PROMPT, 40, logit_bias=bias, **penalties)
    every = llama(torch.tensor([PROMPT + text])).logits[0, len(PROMPT) - 1 : -1]
    every[:, list(bias)] += torch.tensor(list(bias.values()))
    repetition = transformers.RepetitionPenaltyLogitsProcessor(1.2)
    for i, logits in enumerate(every):
        logits = repetition(torch.tensor([PROMPT + text[:i]]), logits[None])[0]
        counts = torch.tensor(text[:i], dtype=torch.long).bincount(minlength=VOCABULARY)
        assert (logits + 1.5 * (counts > 0) - 0.4 * counts).argmax() == text[i]
    assert len(set(text)) < len(text)


def test_log_probabilities_are_the_models_own(llama, native):
    prompt = tokens(150)
    generate(native, prompt)  # The cache must not stand in for scores.
    settings = {"temperature": 2, "top_k": 9, "logprobs": 3, "prompt_logprobs": True}
    update = submit(native, prompt, 5, seed=1, **settings).read(to_end=True)
    every = log_probabilities(llama, prompt + ids(update))[:-1]
    for token, expected in zip([*update.prompt, *update.tokens], every, strict=True):
        assert token.logprob == pytest.approx(expected[token.id].item(), abs=1e-4)
        alternatives, values = zip(*token.top_logprobs, strict=True)
        assert list(alternatives) == expected.topk(3).indices.tolist()
        assert list(values) == pytest.approx(expected.topk(3).values.tolist(), abs=1e-4)


def test_what_ends_a_request(native):
    def outcome(prompt, **settings):
        update = native.submit(prompt, temperature=0, **settings).read(to_end=True)
        return ids(update), update.finish_reason

    assert outcome(PROMPT, logit_bias={2: 99}) == ([2], "stop")
    assert outcome(PROMPT, logit_bias={7: 99}, stop_tokens=[7], ignore_eos=True) == ([7], "stop")
    assert outcome(PROMPT, max_new_tokens=0) == ([], "length")
    assert outcome(tokens(1197), logit_bias={2: 99}, ignore_eos=True) == ([2, 2, 2], "length")


def test_a_failure_ends_only_its_own_request(native):
    banned = submit(native, PROMPT, logit_bias=dict.fromkeys(range(VOCABULARY), -math.inf))
    assert len(generate(native, PROMPT)) == 12
    update = banned.read(to_end=True)
    assert (update.finish_reason, update.error) == ("error", "the largest logit is -inf")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"prompt": []}, "the prompt has no tokens"),
        ({"prompt": [VOCABULARY]}, "has the token 203"),
        ({"prompt": [-1]}, "has the token -1"),
        ({"prompt": [2**40]}, "the prompt has a number that is far too large"),
        ({"prompt": [1] * 1200}, "fill the whole context"),
        ({"prompt": [1] * 1201}, "the context holds 1200"),
        ({"max_new_tokens": -1}, "max_new_tokens is -1"),
        ({"temperature": math.nan}, "temperature is nan"),
        ({"top_k": -1}, "top_k is -1"),
        ({"top_p": 1.5}, "top_p is 1.5"),
        ({"min_p": -0.5}, "min_p is -0.5"),
        ({"repetition_penalty": 0}, "repetition_penalty is 0"),
        ({"presence_penalty": math.inf}, "presence_penalty is inf"),
        ({"logit_bias": {VOCABULARY: 1}}, "logit_bias has the token 203"),
        ({"logit_bias": {1: math.nan}}, "logit_bias is nan"),
        ({"stop_tokens": [-3]}, "stop_tokens is -3"),
        ({"logprobs": 21}, "logprobs is 21"),
    ],
)
def test_a_bad_argument_is_named(native, settings, complaint):
    with pytest.raises(ValueError, match=complaint):
        native.submit(**{"prompt": PROMPT} | settings)
