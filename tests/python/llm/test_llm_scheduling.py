"""Batching, pages, prefixes and guesses change the speed, and never the text."""

import os
import random
import select
import shutil

import pytest
from llm.language_models import check_greedy, generate, ids, make, start, submit, tokens

from firesteel._core import llm
from firesteel.llm._export import export_model


@pytest.fixture(scope="module")
def draft_folder(llama, tmp_path_factory):
    """The model without its last layer, which is often right."""
    draft = make("llama", tie_word_embeddings=True, num_hidden_layers=1)
    draft.load_state_dict(llama.state_dict(), strict=False)
    folder = tmp_path_factory.mktemp("draft")
    export_model(draft, folder)
    return folder


def test_lengths_around_pages_blocks_and_parts(llama, native):
    lengths = (1, 2, 15, 16, 17, 33, 63, 64, 257, 505, 1020)
    check_greedy(llama, native, [tokens(length, length) for length in lengths])


@pytest.mark.parametrize("cpu", ["sse2", pytest.param("avx2", marks=pytest.mark.long)])
def test_narrower_vectors(llama, llama_folder, cpu, monkeypatch, tmp_path):
    if os.uname().machine != "x86_64":
        pytest.skip("these are x86's")
    monkeypatch.setenv("FIRESTEEL_CPU", cpu)
    engine = start(shutil.copytree(llama_folder, tmp_path / "copy"))
    check_greedy(llama, engine, [tokens(3), tokens(530)])


def test_a_prefix_is_computed_once(llama, llama_folder):
    engine = start(llama_folder)
    shared = tokens(70)
    updates = check_greedy(llama, engine, [shared + tokens(9, seed) for seed in (1, 2, 3)])
    assert [update.cached_tokens for update in updates] == [0, 64, 64]

    # The reply is kept too, as the next turn of a chat needs.
    turn = shared + tokens(9, 1) + ids(updates[0])
    [update] = check_greedy(llama, engine, [turn])
    assert update.cached_tokens == 80
    # Equal pages after another start are not the same.
    [update] = check_greedy(llama, engine, [[1, *shared[1:]]])
    assert update.cached_tokens == 0
    assert engine.statistics()["pages_used"] == 0


def test_the_prefix_cache_can_be_turned_off(llama, llama_folder):
    engine = start(llama_folder, prefix_cache=False)
    assert not any(update.cached_tokens for update in check_greedy(llama, engine, [tokens(40)] * 2))
    assert engine.statistics()["pages_cached"] == 0


def test_idle_pages_stop_growing(llama_folder):
    engine = start(llama_folder, context_length=64)
    for seed in range(30):
        generate(engine, tokens(50, seed), 1)
    assert engine.statistics()["pages_cached"] <= 8 < engine.statistics()["pages_total"]


def test_sequences_make_way_when_pages_run_out(llama, llama_folder):
    engine = start(llama_folder, cache_tokens=128)
    check_greedy(llama, engine, [tokens(10, seed) for seed in range(4)], 100)
    assert engine.statistics()["preemptions"] > 0
    assert engine.context_length == 128


@pytest.mark.parametrize("has_draft", [False, True])
def test_guesses_save_steps(llama, llama_folder, draft_folder, has_draft):
    engine = start(llama_folder, speculate=5, draft=os.fsencode(draft_folder) * has_draft)
    check_greedy(llama, engine, [tokens(500)], 150)
    counts = engine.statistics()
    assert 0 < counts["accepted_tokens"] < counts["drafted_tokens"]
    assert counts["steps"] <= 152 - counts["accepted_tokens"]


def test_a_perfect_draft_is_always_right(llama, llama_folder):
    engine = start(llama_folder, draft=os.fsencode(llama_folder))
    for _ in range(2):  # The second time, both models take the prompt from the cache.
        check_greedy(llama, engine, [tokens(40), tokens(70, 1)], 40)
    counts = engine.statistics()
    assert counts["accepted_tokens"] == counts["drafted_tokens"] > 100


@pytest.mark.parametrize("has_draft", [False, True])
def test_a_crowd_gets_what_each_would_alone(native, llama_folder, draft_folder, has_draft):
    chance = random.Random(0)
    jobs = [
        (
            tokens(chance.randrange(60), chance.randrange(2))
            + tokens(chance.randrange(1, 9), seed),
            chance.randrange(40),
            {
                "temperature": chance.choice([0, 0.5]),
                "top_k": 3,
                "seed": seed,
                "frequency_penalty": chance.choice([0, 0.1]),
                "stop_tokens": tokens(4, seed),
                "prompt_logprobs": seed % 7 == 0,
            },
        )
        for seed in range(60)
    ]
    draft = os.fsencode(draft_folder) * has_draft
    engine = start(llama_folder, cache_tokens=200, step_tokens=23, speculate=3, draft=draft)
    requests = [submit(engine, prompt, count, **settings) for prompt, count, settings in jobs]
    for request in requests[::5]:
        request.cancel()
    for request, (prompt, count, settings) in zip(requests, jobs, strict=True):
        update, alone = request.read(to_end=True), generate(native, prompt, count, **settings)
        if update.finish_reason == "cancelled":
            assert ids(update) == alone[: len(update.tokens)]
            continue
        assert ids(update) == alone
        assert [token.id for token in update.prompt] == prompt[1:] * settings["prompt_logprobs"]
    assert engine.statistics()["pages_used"] == 0


def test_the_queue_is_bounded_and_leavers_free_it(llama_folder):
    engine = start(llama_folder, max_sequences=1, max_waiting=1, step_tokens=1)
    requests = []
    with pytest.raises(llm.QueueFull):
        for seed in range(50):
            requests.append(submit(engine, tokens(600, seed), 600))
    assert len(requests) >= 2
    requests.clear()
    assert len(generate(engine, [5])) == 12
    assert engine.statistics()["pages_used"] == 0


def test_closing_cancels(llama_folder):
    engine = start(llama_folder, max_sequences=1, step_tokens=1)
    requests = [submit(engine, tokens(600, seed), 600) for seed in range(40)]
    engine.close()
    assert requests[-1].read().finish_reason == "cancelled"
    with pytest.raises(ValueError, match="closed"):
        engine.submit([1])


def test_an_event_loop_hears_of_news(llama_folder):
    engine = start(llama_folder)
    descriptor = engine.fileno()
    request = submit(engine, [4], 1)
    assert select.select([descriptor], [], [], 600)[0]
    assert engine.take_ready() == [request.id]
    assert request.read(0).finish_reason == "length"
    assert not select.select([descriptor], [], [], 0)[0]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_to_make_its_own(native):
    if (child := os.fork()) == 0:
        try:
            native.submit([1])
        except ValueError as error:
            os._exit(0 if "forked" in str(error) else 1)
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
