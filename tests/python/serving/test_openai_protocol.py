"""Through OpenAI's own client, which here checks each reply against its types."""

import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from serving import tiny
from serving.tiny import END, PROSE, chat_prompt, eager_logprobs, eager_text, eager_tokens, said

from benchmarks.serving import CHAT, COMPLETIONS, chunks_of

MODEL = "tiny-chat"
GREEDY = {"model": MODEL, "temperature": 0}


def encode(text):
    return tiny.chat_tokenizer().encode(text)


def streamed_reply(client, messages, **options):
    chunks = client.chat.completions.create(messages=messages, stream=True, **options)
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def test_the_model_is_listed(client, folder):
    (listed,) = client.models.list()
    assert (listed.id, listed.max_model_len) == (MODEL, tiny.CONTEXT)
    assert client.models.retrieve(str(folder)).id == str(folder)
    with pytest.raises(openai.NotFoundError, match=f"This server has '{MODEL}'"):
        client.completions.create(model="gpt-4", prompt="a")


def test_a_reply_is_eagers(client):
    messages = [{"role": "system", "content": PROSE[1]}, *said("火 🔥")]
    prompt = chat_prompt(messages)
    for _ in range(2):
        reply = client.chat.completions.create(messages=messages, max_tokens=20, **GREEDY)
        (choice,) = reply.choices
        assert (choice.message.content, choice.finish_reason) == (eager_text(prompt, 20), "length")
    usage = reply.usage
    assert (usage.prompt_tokens, usage.total_tokens) == (len(prompt), len(prompt) + 20)
    assert 0 < usage.prompt_tokens_details.cached_tokens < len(prompt)


def test_nine_streams_at_once_are_each_eagers(client):
    conversations = [said(PROSE[0][: 8 * n + 1]) for n in range(9)]
    with ThreadPoolExecutor(9) as threads:
        texts = threads.map(
            lambda m: streamed_reply(client, m, max_completion_tokens=24, **GREEDY), conversations
        )
        assert list(texts) == [eager_text(chat_prompt(m), 24) for m in conversations]


def test_a_stream_has_a_role_then_text_then_its_end_and_usage(server):
    body = {"messages": said("a"), "max_tokens": 9, "stream": True, "ignore_eos": True}
    status, text = server.ask(CHAT, body | {"stream_options": {"include_usage": True}})
    first, *middle, last, usage = chunks = chunks_of(text)
    assert status == 200
    assert len({chunk["id"] for chunk in chunks}) == 1
    assert first["choices"][0]["delta"] == {"role": "assistant", "content": ""}
    assert {(c["usage"], c["choices"][0]["finish_reason"]) for c in middle} == {(None, None)}
    assert (last["choices"][0]["delta"], last["choices"][0]["finish_reason"]) == ({}, "length")
    assert (usage["choices"], usage["usage"]["completion_tokens"]) == ([], 9)
    assert not any("usage" in chunk for chunk in chunks_of(server.ask(CHAT, body)[1]))


def test_the_clients_own_accumulator_rebuilds_the_reply(client):
    options = {"messages": said("a"), "model": MODEL, "max_tokens": 30, "n": 2, "seed": 3}
    options |= {"logprobs": True, "logit_bias": {str(END): 3}}
    with client.chat.completions.stream(**options) as stream:
        for _ in stream:
            pass
        rebuilt = stream.current_completion_snapshot.choices
    whole = client.chat.completions.create(**options).choices
    assert whole[0].message.content != whole[1].message.content
    for ours, theirs in zip(whole, rebuilt, strict=True):
        assert ours.message.content == theirs.message.content
        assert ours.finish_reason == theirs.finish_reason
        assert [e.token for e in ours.logprobs.content] == [
            e.token for e in theirs.logprobs.content
        ]


def test_a_stream_never_splits_a_character(client):
    first, second = encode("ñ")[1:]
    options = {"model": MODEL, "seed": 0, "max_tokens": 200, "logprobs": True}
    options["logit_bias"] = {str(first): 100, str(second): 100}
    chunks = list(client.chat.completions.create(messages=said("a"), stream=True, **options))
    scored = [chunk.choices[0].logprobs.content for chunk in chunks if chunk.choices[0].logprobs]
    written = bytes(byte for entries in scored for entry in entries for byte in entry.bytes)
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert text == written.decode(errors="replace")
    assert text.count("ñ") == written.count("ñ".encode()) > 10


def test_stop_strings_and_tokens_end_a_reply(client):
    options = {"model": MODEL, "seed": 1, "max_tokens": 60, "extra_body": {"ignore_eos": True}}
    text = streamed_reply(client, said("a"), **options)
    stop = text[20:27]
    assert streamed_reply(client, said("a"), stop=stop, **options) == text[: text.index(stop)]
    reply = client.chat.completions.create(messages=said("a"), stop=["", stop], **options)
    assert reply.choices[0].finish_reason == "stop"
    assert reply.usage.completion_tokens < 60
    ended = client.chat.completions.create(messages=said("a"), logit_bias={END: 100}, **GREEDY)
    assert (ended.choices[0].message.content, ended.choices[0].finish_reason) == ("", "stop")
    assert ended.usage.completion_tokens == 1


def test_log_probabilities_are_eagers(client):
    prompt = chat_prompt(said("a"))
    reply = client.chat.completions.create(
        messages=said("a"), max_tokens=8, logprobs=True, top_logprobs=3, **GREEDY
    )
    expected = eager_logprobs(prompt + eager_tokens(prompt, 8))[len(prompt) - 1 : -1]
    for entry, row in zip(reply.choices[0].logprobs.content, expected, strict=True):
        best = row.topk(3).values.tolist()
        assert [top.logprob for top in entry.top_logprobs] == pytest.approx(best, abs=1e-4)
        assert (entry.token, entry.logprob) == (
            entry.top_logprobs[0].token,
            pytest.approx(best[0], abs=1e-4),
        )


@pytest.mark.parametrize("as_tokens", [False, True])
@pytest.mark.parametrize("new_tokens", [0, 1])
def test_an_echoed_prompt_is_scored(server, as_tokens, new_tokens):
    text = "Strike<|im_end|> the steel"
    tokens, shown = encode(text), "<s>" * as_tokens + text
    body = {"prompt": tokens if as_tokens else text, "max_tokens": new_tokens, "echo": True}
    body |= {"logprobs": 2, "logit_bias": {encode("x")[1]: 100}}
    (choice,) = json.loads(server.ask(COMPLETIONS, body)[1])["choices"]
    assert choice["text"] == shown + "x" * new_tokens
    tokens = tokens + encode("x")[1:] * new_tokens
    expected = eager_logprobs(tokens)[range(len(tokens) - 1), tokens[1:]].tolist()
    scores = choice["logprobs"]
    assert scores["token_logprobs"][0] is scores["top_logprobs"][0] is None
    assert scores["token_logprobs"][1:] == pytest.approx(expected, abs=1e-4)
    for token, offset, top in list(
        zip(*map(scores.get, ("tokens", "text_offset", "top_logprobs")), strict=True)
    )[1:]:
        assert choice["text"].startswith(token, offset)
        assert token in top
    chunks = chunks_of(server.ask(COMPLETIONS, body | {"stream": True})[1])
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == choice["text"]


@pytest.mark.parametrize("convert", [str, encode])
def test_completions_take_text_or_tokens_singly_or_several(client, convert):
    expected = [eager_text(encode(text), 16) for text in PROSE]
    one = client.completions.create(prompt=convert(PROSE[0]), **GREEDY)
    assert one.choices[0].text == expected[0]
    several = client.completions.create(prompt=list(map(convert, PROSE)), n=2, **GREEDY)
    assert [(c.index, c.text) for c in several.choices] == [(i, expected[i // 2]) for i in range(4)]
    assert several.usage.prompt_tokens == sum(len(encode(text)) for text in PROSE)


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"temperature": 1.5, "top_p": 0.5}, {}),
        ({"top_k": 4, "min_p": 0.2}, {}),
        ({"presence_penalty": -2, "frequency_penalty": -1}, {}),
        ({"repetition_penalty": 0.3}, {}),
        ({"top_k": -1}, {"top_k": 0}),
        ({"top_p": 0}, {"top_p": 1, "temperature": 0}),
    ],
)
def test_sampling_parameters_reach_the_engine(server, engine, sent, meant):
    body = {"prompt": "a", "max_tokens": 40, "seed": 5} | sent
    (choice,) = json.loads(server.ask(COMPLETIONS, body)[1])["choices"]
    assert choice["text"] == engine.complete("a", max_new_tokens=40, seed=5, **sent | meant)


def test_what_clients_send_as_a_matter_of_course_changes_nothing(client, server):
    plain = [{"role": "system", "content": "a\nb"}, *said("c")]
    first = client.chat.completions.create(messages=plain, max_tokens=4, **GREEDY).choices[0]
    plain += [{"role": "assistant", "content": first.message.content}, *said("d")]
    parts = [{"type": "text", "text": text} for text in "ab"]
    messages = [{"role": "developer", "content": parts}, plain[1] | {"name": "Ann"}]
    messages += [first.message.model_dump() | {"tool_calls": []}, plain[3]]
    body = {"messages": messages, "max_tokens": 8.0, "max_completion_tokens": 8, "n": 1}
    body |= {"temperature": 0, "top_p": 1, "presence_penalty": 0, "stop": [], "logit_bias": {}}
    body |= {"tools": [], "tool_choice": "auto", "response_format": {"type": "text"}, "user": "u"}
    body |= {"store": False, "logprobs": False, "top_logprobs": 0, "stream": False}
    body |= dict.fromkeys(("model", "seed", "audio", "stream_options", "reasoning_effort"))
    # With a byte order mark, as PowerShell sends it.
    status, text = server.ask(CHAT, json.dumps(body, ensure_ascii=False).encode("utf-8-sig"))
    assert status == 200, text
    assert json.loads(text)["choices"][0]["message"]["content"] == eager_text(chat_prompt(plain), 8)


IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}


@pytest.mark.parametrize(
    ("path", "fields", "parameter"),
    [
        (CHAT, {"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        (CHAT, {"tool_choice": "required"}, "tool_choice"),
        (CHAT, {"response_format": {"type": "json_object"}}, "response_format"),
        (CHAT, {"store": True}, "store"),
        (CHAT, {"reasoning_effort": "low"}, "reasoning_effort"),
        (CHAT, {"temprature": 0}, "temprature"),
        (CHAT, {"\ud83d": 0}, "\ud83d"),
        (CHAT, {"stream_options": {"continuous_usage": True}}, "stream_options.continuous_usage"),
        (CHAT, {"messages": said([IMAGE])}, "messages[0].content[0].type"),
        (CHAT, {"messages": [{"role": "tool", "content": "a"}]}, "messages[0].role"),
        (CHAT, {"messages": [{"content": "a"}]}, "messages[0].role"),
        (CHAT, {"messages": said(None)}, "messages[0].content"),
        (CHAT, {"messages": said("half \ud83d")}, "messages[0].content"),
        (CHAT, {"messages": [*said("a"), {"role": "system", "content": "b"}]}, "messages"),
        (CHAT, {"messages": ["a"]}, "messages[0]"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": None}, "messages"),
        (CHAT, {"max_tokens": 0}, "max_tokens"),
        (CHAT, {"max_tokens": 1, "max_completion_tokens": 2}, "max_tokens"),
        (CHAT, {"max_tokens": tiny.CONTEXT}, "messages"),
        (CHAT, {"top_logprobs": 2}, "logprobs"),
        (CHAT, {"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        (CHAT, {"logprobs": True, "n": 100, "max_tokens": 100_000}, "logprobs"),
        (CHAT, {"chat_template_kwargs": {"a": [[]]}}, "chat_template_kwargs.a"),
        (CHAT, {"chat_template_kwargs": {"messages": "a"}}, "messages"),
        (COMPLETIONS, {"suffix": "a"}, "suffix"),
        (COMPLETIONS, {"best_of": 2}, "best_of"),
        (COMPLETIONS, {"prompt": []}, "prompt"),
        (COMPLETIONS, {"prompt": [1, "a"]}, "prompt"),
        (COMPLETIONS, {"prompt": [[1], [352]]}, "prompt[1]"),
        (COMPLETIONS, {"prompt": ["a"] * 65, "n": 2}, "prompt"),
        (COMPLETIONS, {"n": True}, "n"),
        (COMPLETIONS, {"max_tokens": 1.5}, "max_tokens"),
        (COMPLETIONS, {"temperature": "0"}, "temperature"),
        (COMPLETIONS, {"temperature": 10**400}, "temperature"),
        (COMPLETIONS, {"seed": 2**64}, "seed"),
        (COMPLETIONS, {"stream": "false"}, "stream"),
        (COMPLETIONS, {"stop": [1]}, "stop"),
        (COMPLETIONS, {"logit_bias": {"352": 1}}, "logit_bias"),
        (COMPLETIONS, {"logit_bias": {"1": 101}}, "logit_bias.1"),
        ("/v1/embeddings", {}, "model"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_parameter_is_refused_by_name(server, path, fields, parameter):
    body = {"messages": said("a")} if path == CHAT else {"prompt": "a"}
    status, text = server.ask(path, body | fields)
    error = json.loads(text)["error"]
    assert (status, error["param"], error["type"]) == (400, parameter, "invalid_request_error")
    assert f"'{parameter}'" in error["message"]


def test_metrics_count_requests_and_tokens(server):
    answered = f'firesteel_requests_total{{route="{COMPLETIONS}",status="200"}}'
    before = server.wait_until_idle()
    server.ask(COMPLETIONS, {"prompt": [1, 2, 3], "max_tokens": 5, "ignore_eos": True})
    assert server.ask("/v1/private-words")[0] == 404
    assert server.ask(CHAT)[0] == 405
    assert server.ask("/health") == (200, '{"status":"ok"}')
    grown = {name: value - before.get(name, 0) for name, value in server.metrics().items()}
    assert grown[answered] == grown["firesteel_first_token_seconds_count"] == 1
    assert grown["firesteel_prompt_tokens_total"] == 3
    assert grown["firesteel_generated_tokens_total"] == 5
    assert not any("private" in name for name in grown)
