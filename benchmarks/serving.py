"""Measures `firesteel-llm serve` from outside, on a folder that `firesteel-llm export` wrote.

python -m benchmarks.serving start DIR    # from starting the process to the first token
python -m benchmarks.serving cost DIR     # tokens a second over HTTP, beside the engine alone
python -m benchmarks.serving soak DIR     # memory over 10,000 mixed requests
"""

import argparse
import collections
import http.client
import json
import os
import random
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from firesteel.llm import Engine

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
PATIENCE_SECONDS = 300
WORDS = ("fire", "steel", "flint", "spark", "tinder", "café", "火", "🔥", "\n", "<|im_end|>")
MALFORMED = (
    b"",
    b'{"prompt": "cut o',
    b"\xff\xfe\xfd",
    b"[" * 50_000,
    b'{"prompt": 7}',
    b'{"prompt": "\\ud83d"}',
    b'{"prompt": [99999999]}',
    b'{"prompt": "a", "temperature": NaN}',
    b'{"prompt": "a", "max_tokens": 99999999}',
    b'{"prompt": "a", "mirostat": 2}',
)


def eventually(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {PATIENCE_SECONDS} s")
        time.sleep(0.005)


class Server:
    """A process of `firesteel-llm serve` on a free port."""

    def __init__(
        self, folder: Path, *flags: object, environment: Mapping[str, str] | None = None
    ) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        command = [sys.executable, "-m", "firesteel.llm", "serve", folder, "--port", 0, *flags]
        inherited = {k: v for k, v in os.environ.items() if k != "FIRESTEEL_API_KEY"}
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdout=self._log,
            stderr=self._log,
            env={**inherited, **(environment or {})},
        )
        while not (found := re.search(r"http://\S+:(\d+)/v1", self.log())):
            if self.process.poll() is not None:
                raise RuntimeError(self.log())
            time.sleep(0.005)
        self.url, self.port = found[0], int(found[1])

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        self._log.close()

    def log(self) -> str:
        return os.pread(self._log.fileno(), 1 << 24, 0).decode()

    def send(
        self, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data, dict(headers or {}))
        return connection

    def ask(
        self, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> tuple[int, str]:
        with closing(self.send(path, body, headers)) as connection:
            response = connection.getresponse()
            return response.status, response.read().decode()

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE_SECONDS)

    def metrics(self) -> dict[str, float]:
        lines = [line for line in self.ask("/metrics")[1].splitlines() if line[0] != "#"]
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}

    def wait_for(self, **values: float) -> dict[str, float]:
        """Until these of its metrics have these values."""
        wanted = {f"firesteel_{name}": value for name, value in values.items()}
        eventually(lambda: wanted.items() <= self.metrics().items())
        return self.metrics()

    def wait_until_idle(self) -> dict[str, float]:
        return self.wait_for(sequences_running=0, sequences_waiting=0, cache_pages_used=0)


def chunks_of(stream: str) -> list[Any]:
    *events, done = stream.removesuffix("\n\n").split("\n\n")
    if done != "data: [DONE]":
        raise ValueError(f"the stream ends with {done!r}")
    return [json.loads(event.removeprefix("data: ")) for event in events]


def _request(draw: random.Random) -> tuple[str, dict[str, Any]]:
    text = " ".join(draw.choices(WORDS, k=draw.randint(1, 24)))
    body: dict[str, Any] = {"max_tokens": draw.randint(1, 16), "ignore_eos": True}
    body |= {"n": draw.choice((1, 1, 2)), "temperature": draw.choice((0, 1))}
    if draw.random() < 0.5:
        return COMPLETIONS, body | {"prompt": text, "logprobs": draw.choice((None, 3))}
    messages = [{"role": "user", "content": text}]
    return CHAT, body | {"messages": messages, "logprobs": draw.random() < 0.5}


def _whole(server: Server, draw: random.Random) -> bool:
    path, body = _request(draw)
    status, text = server.ask(path, body)
    wanted: int = body["max_tokens"] * body["n"]
    return status == 200 and int(json.loads(text)["usage"]["completion_tokens"]) == wanted


def _streamed(server: Server, draw: random.Random) -> bool:
    path, body = _request(draw)
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    status, text = server.ask(path, body)
    wanted: int = body["max_tokens"] * body["n"]
    return status == 200 and int(chunks_of(text)[-1]["usage"]["completion_tokens"]) == wanted


def _malformed(server: Server, draw: random.Random) -> bool:
    status, text = server.ask(COMPLETIONS, draw.choice(MALFORMED))
    return status == 400 and "error" in json.loads(text)


def _leaves_reply(server: Server, draw: random.Random) -> bool:
    path, body = _request(draw)
    body |= {"max_tokens": 512, "stream": draw.random() < 0.7}
    with closing(server.send(path, body)) as connection:
        if body["stream"]:
            with connection.getresponse() as response:
                return response.status == 200 and response.readline().startswith(b"data: ")
        time.sleep(draw.random() / 200)
    return True


def _leaves_request(server: Server, draw: random.Random) -> bool:
    request = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000\r\n\r\n"
    with server.connect() as connection:
        connection.sendall((request + b" " * 100)[: draw.randint(1, len(request) + 100)])
    return True


CLIENTS: dict[Callable[[Server, random.Random], bool], int] = {
    _whole: 35,
    _streamed: 35,
    _malformed: 15,
    _leaves_reply: 10,
    _leaves_request: 5,
}


def mixed_requests(server: Server, seeds: range) -> collections.Counter[tuple[str, bool]]:
    """Twelve at a time. Counts each kind of client, by whether it got what it should."""

    def one(seed: int) -> tuple[str, bool]:
        draw = random.Random(seed)
        (client,) = draw.choices(list(CLIENTS), list(CLIENTS.values()))
        return client.__name__[1:], client(server, draw)

    with ThreadPoolExecutor(12) as threads:
        return collections.Counter(threads.map(one, seeds))


def soak(folder: Path, requests: int) -> None:
    outcomes: collections.Counter[tuple[str, bool]] = collections.Counter()
    # A small cache is soon touched all over, so that any later growth is a leak.
    with Server(folder, "--cache-tokens", 4096, "--context-length", 1024) as server:
        step = max(requests // 10, 1)
        for first in range(0, requests, step):
            outcomes += mixed_requests(server, range(first, min(first + step, requests)))
            now = server.wait_until_idle()
            resident, files = now["process_resident_memory_bytes"] / 2**20, now["process_open_fds"]
            print(f"{outcomes.total():6} requests: {resident:.1f} MiB, {files:.0f} open files")
        print(server.log(), end="")
    for (kind, is_right), count in sorted(outcomes.items()):
        print(f"{kind}: {count} {'right' if is_right else 'WRONG'}")
    if not all(is_right for _, is_right in outcomes):
        sys.exit(1)


def start(folder: Path, rounds: int) -> None:
    messages = [{"role": "user", "content": "How do I light a fire?"}]

    def by_server() -> float:
        with Server(folder) as server:
            status, text = server.ask(CHAT, {"messages": messages, "max_tokens": 1})
            if status != 200:
                raise RuntimeError(text)
            return time.perf_counter()

    def by_python() -> float:
        code = "import firesteel.llm, sys; engine = firesteel.llm.Engine(sys.argv[1]); "
        code += f"print(engine.chat({messages}, max_new_tokens=1), flush=True)"
        with subprocess.Popen(
            [sys.executable, "-c", code, folder], stdout=subprocess.PIPE
        ) as child:
            if not (child.stdout and child.stdout.readline()):
                raise RuntimeError("no token came")
            return time.perf_counter()

    for run in (by_server, by_python):
        run()
        seconds = []
        for _ in range(rounds):
            begun = time.perf_counter()
            seconds.append(run() - begun)
        print(f"{run.__name__}: median {statistics.median(seconds):.2f} s, most {max(seconds):.2f}")


def cost(folder: Path, rounds: int, new_tokens: int = 128) -> None:
    """The client shares the server's cores, so it parses nothing until the end."""
    with Server(folder) as server, Engine(folder) as engine, ThreadPoolExecutor(8) as threads:

        def by_engine(first: int) -> None:
            engine.generate([first], max_new_tokens=new_tokens, temperature=0, ignore_eos=True)

        def by_server(first: int) -> None:
            body = {"prompt": [first], "max_tokens": new_tokens, "temperature": 0, "stream": True}
            chunks_of(server.ask(COMPLETIONS, body | {"ignore_eos": True})[1])

        for streams in (1, 8):
            rates: dict[object, list[float]] = {by_engine: [], by_server: []}
            for _ in range(rounds):
                for run in (by_engine, by_server):
                    begun = time.perf_counter()
                    list(threads.map(run, range(100, 100 + streams)))
                    rates[run].append(streams * new_tokens / (time.perf_counter() - begun))
            alone, served = map(statistics.median, rates.values())
            print(f"{streams} at once: {alone:.0f} tokens/s, {served / alone:.2f}x of it over HTTP")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measure", choices=("start", "cost", "soak"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--requests", type=int, default=10_000)
    arguments = parser.parse_args()
    if arguments.measure == "soak":
        soak(arguments.folder, arguments.requests)
    else:
        {"start": start, "cost": cost}[arguments.measure](arguments.folder, arguments.rounds)


if __name__ == "__main__":
    main()
