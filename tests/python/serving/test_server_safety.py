import asyncio
import http.client
import json
import signal
import socket
from contextlib import ExitStack, closing
from pathlib import Path

import openai
import pytest
from serving.tiny import CONTEXT, said

from benchmarks.serving import (
    CHAT,
    COMPLETIONS,
    MALFORMED,
    Server,
    chunks_of,
    eventually,
    mixed_requests,
)
from firesteel.llm._server import requests
from firesteel.llm._server.errors import Refusal
from firesteel.llm._server.metrics import Metrics
from firesteel.llm._server.outcomes import Outcomes

SHORT = {"prompt": "a", "max_tokens": 2}
ENDLESS = {"prompt": "a", "max_tokens": CONTEXT - 2, "ignore_eos": True}
# About a kilobyte for each token, so that the sockets' buffers are soon full.
WORDY = {"stream": True, "logprobs": 20}
LEFT = f'firesteel_requests_total{{route="{COMPLETIONS}",status="499"}}'
PAGE = "http://localhost:3000"


@pytest.fixture(scope="module")
def strict(folder):
    """With limits that a test can reach."""
    limits = ("--max-sequences", 1, "--max-waiting", 1, "--max-body-bytes", 100_000)
    allowed = ("--allow-origin", PAGE + "/", "--allow-host", "LLM.example.com")
    with Server(folder, "--threads", 1, *limits, *allowed) as running:
        yield running
        assert running.log().count("\n") == 1


def head(length):
    lines = [f"POST {COMPLETIONS} HTTP/1.1", "Host: localhost", f"Content-Length: {length}"]
    return "\r\n".join([*lines, "", ""]).encode()


def answer_on(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.read().decode()


def without_reading(server, body):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    connection.connect(("127.0.0.1", server.port))
    data = json.dumps(body).encode()
    connection.sendall(head(len(data)) + data)
    return connection


def test_it_listens_on_loopback_and_never_loads_torch(server):
    assert server.url.startswith("http://127.0.0.1:")
    assert server.ask(CHAT, {"messages": said("a"), "max_tokens": 1})[0] == 200
    assert "libtorch" not in Path(f"/proc/{server.process.pid}/maps").read_text()


def test_a_key_guards_all_but_health(folder):
    environment = {"FIRESTEEL_API_KEY": "flint\n"}
    flags = ("--threads", 1, "--name", "mine", "--log-requests")
    with Server(folder, *flags, environment=environment) as server:
        for given in ("", "Bearer", "Bearer flin", "Bearer flint2", "Basic flint", "Bearer é"):
            for path, body in (COMPLETIONS, SHORT), ("/metrics", None), ("/v1/models", None):
                assert server.ask(path, body, given and {"Authorization": given})[0] == 401
        assert server.ask("/health")[0] == 200
        headers = {"Host": "llm.example.com"}
        with openai.OpenAI(base_url=server.url, api_key="flint", default_headers=headers) as client:
            assert [model.id for model in client.models.list()] == ["mine"]
            assert client.completions.create(model="mine", **SHORT).model == "mine"
        assert "flint" not in server.log()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://example.com", "Content-Type": "text/plain"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:3001"}, 403),
        ({"Host": "rebound.example.com:8000"}, 403),
        ({"Host": "localhost.example.com"}, 403),
        ({"Host": "127.0.0.1.example.com"}, 403),
        ({"Host": "example.notlocalhost"}, 403),
        ({"Origin": PAGE}, 200),
        ({"Host": "llm.example.com:443"}, 200),
        ({"Host": "LOCALHOST:8000"}, 200),
        ({"Host": "llm.localhost"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "upstream"}, 200),
    ],
    ids=str,
)
def test_without_a_key_a_web_page_is_refused(strict, headers, status):
    assert strict.ask(COMPLETIONS, SHORT, headers)[0] == status
    assert strict.ask("/metrics", None, headers)[0] == status


def test_only_an_allowed_page_passes_the_preflight(strict, server):
    asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-any"}
    cases = (strict, PAGE, PAGE), (strict, "https://example.com", None), (server, PAGE, None)
    for target, origin, allowed in cases:
        with closing(http.client.HTTPConnection("127.0.0.1", target.port)) as connection:
            connection.request("OPTIONS", CHAT, headers=asks | {"Origin": origin})
            assert connection.getresponse().getheader("Access-Control-Allow-Origin") == allowed


@pytest.mark.parametrize(
    "body", [*MALFORMED, b"[]", b"9" * 50_000, b'{"a":' * 20_000], ids=lambda b: ascii(b[:30])
)
def test_a_malformed_body_is_refused(server, body):
    status, text = server.ask(COMPLETIONS, body)
    assert (status, json.loads(text)["error"]["type"]) == (400, "invalid_request_error")


def test_a_large_body_is_refused_before_it_is_read(strict):
    with strict.connect() as connection:
        connection.sendall(head(10**12))
        assert answer_on(connection)[0] == 413
    assert strict.ask(COMPLETIONS, iter([b" " * 40_000] * 3))[0] == 413
    assert strict.ask(COMPLETIONS, b" " * 5_000_000)[0] == 413
    assert strict.ask(COMPLETIONS, json.dumps(SHORT).encode().ljust(100_000))[0] == 200


def test_unfinished_large_bodies_have_a_budget_that_small_ones_do_not_need(server):
    most = 4 << 20
    large = json.dumps(SHORT).encode().ljust(100_000)
    with ExitStack() as clients:
        # A probe can push out one that is still arriving, so it may take a few more than 32.
        for _ in range(64):
            clients.enter_context(server.connect()).sendall(head(most) + b" " * (most - 1))
            if (status := server.ask(COMPLETIONS, large)[0]) != 200:
                break
        assert (status, server.ask(COMPLETIONS, SHORT)[0]) == (429, 200)
    eventually(lambda: server.ask(COMPLETIONS, large)[0] == 200)


def test_a_full_queue_refuses_at_once_and_recovers(strict):
    strict.wait_until_idle()
    with closing(strict.send(COMPLETIONS, ENDLESS)):
        strict.wait_for(sequences_running=1)
        # One of the two would fit, and must not be left behind.
        assert strict.ask(COMPLETIONS, ENDLESS | {"n": 2})[0] == 429
        strict.wait_for(sequences_running=1, sequences_waiting=0)
        queued = strict.send(COMPLETIONS, SHORT)
        strict.wait_for(sequences_waiting=1)
        with closing(strict.send(COMPLETIONS, SHORT | {"stream": True})) as refused:
            response = refused.getresponse()
            assert (response.status, response.getheader("Retry-After")) == (429, "1")
    with closing(queued):
        assert queued.getresponse().status == 200
    assert strict.ask(COMPLETIONS, SHORT | {"n": 3})[0] == 400


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_pages(server, stream):
    before = server.wait_until_idle()
    with closing(server.send(COMPLETIONS, ENDLESS | {"stream": stream, "n": 2})):
        assert server.wait_for(sequences_running=2)["firesteel_cache_pages_used"] > 0
    grown = {name: now - before.get(name, 0) for name, now in server.wait_until_idle().items()}
    assert grown[LEFT] == 1
    assert grown["firesteel_generated_tokens_total"] < CONTEXT / 2


def test_slow_clients_hold_up_nobody_and_lose_nothing(server):
    body = json.dumps(SHORT).encode()
    wordy = {"prompt": "a", "max_tokens": 400, "n": 12, "ignore_eos": True} | WORDY
    made = server.wait_until_idle()["firesteel_generated_tokens_total"]
    with server.connect() as writer, without_reading(server, wordy) as reader:
        writer.sendall(head(len(body)) + body[:5])
        server.wait_for(generated_tokens_total=made + 4800, cache_pages_used=0)
        assert server.ask(COMPLETIONS, SHORT)[0] == 200
        writer.sendall(body[5:])
        assert answer_on(writer)[0] == 200
        chunks = chunks_of(answer_on(reader)[1])
        assert (
            sum(len((c["choices"][0]["logprobs"] or {}).get("tokens", ())) for c in chunks) == 4800
        )


def test_stalled_clients_are_dropped(folder):
    with (
        Server(folder, "--threads", 1, "--client-timeout", 1) as server,
        server.connect() as silent,
        server.connect() as in_headers,
        server.connect() as in_body,
        without_reading(server, ENDLESS | WORDY),
    ):
        in_headers.sendall(head(9)[:30])
        in_body.sendall(head(9) + b"{")
        assert answer_on(in_body)[0] == 408
        assert silent.recv(1) == in_headers.recv(1) == b""
        assert server.wait_until_idle()[LEFT] == 1


def test_prompts_are_not_logged(server):
    server.ask(CHAT + "?whisper", {"messages": said("whisper"), "max_tokens": 1})
    server.ask(CHAT, {"messages": said("whisper\ud800"), "whisper": 1})
    server.ask(CHAT, b'{"whisper')
    server.ask("/whisper")
    with server.connect() as connection:
        connection.sendall(b"whisper\r\n\r\n")
        assert answer_on(connection)[0] == 400
    assert f"{CHAT} 200" in server.log()
    assert "whisper" not in server.log()


@pytest.mark.parametrize("is_streaming", [False, True])
def test_a_fault_reaches_its_client_but_its_words_are_not_logged(engine, capsys, is_streaming):
    words, sent = "whisper", []

    async def failing(scope, receive, send):
        if is_streaming:
            await send({"type": "http.response.start", "status": 200})
        raise KeyError(words)

    async def send(message):
        sent.append(message)

    app = Outcomes(failing, Metrics(engine._model), [CHAT], logs=True)
    asyncio.run(app({"type": "http", "path": CHAT}, None, send))
    start, end = sent
    assert start["status"] == (200 if is_streaming else 500)
    assert words in json.loads(end["body"].removeprefix(b"data: "))["error"]["message"]
    log = capsys.readouterr().err
    assert "KeyError" in log and f"{CHAT} 500" in log and words not in log


def test_biases_are_limited_over_all_choices(engine, monkeypatch):
    # The tiny vocabulary cannot reach the real limit.
    monkeypatch.setattr(requests, "MOST_BIASES", 5)
    reader = requests.Reader(engine._model, ["tiny"], 16)
    body = SHORT | {"logit_bias": {"1": 1, "2": 1}}
    assert reader.completion(json.dumps(body | {"n": 2}).encode()).n == 2
    with pytest.raises(Refusal, match="'logit_bias' must be at most 1 long for 3 choices"):
        reader.completion(json.dumps(body | {"n": 3}).encode())


def test_mixed_requests_are_all_answered_and_leave_nothing_behind(server):
    files = server.wait_until_idle()["process_open_fds"]
    outcomes = mixed_requests(server, range(200))
    assert [is_right for _, is_right in outcomes] == [True] * 5
    eventually(lambda: server.wait_until_idle()["process_open_fds"] <= files)


def test_a_second_interrupt_ends_it_quietly(folder):
    with Server(folder, "--threads", 1) as server, closing(server.send(COMPLETIONS, ENDLESS)):
        server.wait_for(sequences_running=1)
        server.process.send_signal(signal.SIGINT)
        with pytest.raises(ConnectionError):
            eventually(lambda: server.ask("/health")[0] != 200)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait() == -signal.SIGINT
        assert server.log().count("\n") == 1


def test_sigterm_lets_running_requests_finish(folder):
    body = json.dumps(SHORT).encode()
    flags = ("--threads", 1, "--max-sequences", 1)
    with Server(folder, *flags) as server, server.connect() as sending, server.connect():
        # The stream cannot end before the signal, as it waits behind this.
        with closing(server.send(COMPLETIONS, ENDLESS)):
            server.wait_for(sequences_running=1)
            sending.sendall(head(len(body)) + body[:5])
            stream = server.send(COMPLETIONS, ENDLESS | {"max_tokens": 50, "stream": True})
            server.wait_for(sequences_waiting=1)
            server.process.send_signal(signal.SIGTERM)
            with pytest.raises(ConnectionError):
                eventually(lambda: server.ask("/health")[0] != 200)
        with closing(stream):
            last = chunks_of(stream.getresponse().read().decode())[-1]
        assert last["choices"][0]["finish_reason"] == "length"
        sending.sendall(body[5:])
        assert answer_on(sending)[0] == 200
        assert server.process.wait() == 0
