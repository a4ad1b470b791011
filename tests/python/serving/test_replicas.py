"""examples/nginx.conf, with only its ports changed."""

import contextlib
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from serving.tiny import chat_prompt, eager_text, said

from benchmarks.serving import Server, eventually

CHECKOUT = Path(__file__).parents[3]


@contextlib.contextmanager
def balancer(folder, replicas):
    found = subprocess.run(CHECKOUT / "scripts/find-nginx.sh", capture_output=True, text=True)
    if found.returncode != 0:
        pytest.skip(f"there is no nginx: {found.stderr}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    config = (CHECKOUT / "examples/nginx.conf").read_text()
    for old, new in {8001: replicas[0].port, 8002: replicas[1].port, 8080: port}.items():
        config = config.replace(f"127.0.0.1:{old}", f"127.0.0.1:{new}")
    (folder / "nginx.conf").write_text(config)
    command = [found.stdout.strip(), "-p", folder, "-e", "stderr", "-c", folder / "nginx.conf"]
    with subprocess.Popen(command) as nginx:
        try:
            eventually(lambda: (folder / "nginx.pid").exists() or nginx.poll() is not None)
            yield openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="-", max_retries=0)
        finally:
            nginx.terminate()


def test_replicas_share_the_load_and_one_can_leave(folder, tmp_path):
    expected = [eager_text(chat_prompt(said(word)), 20) for word in "abcd"]

    def ask(word, **options):
        options = {"model": "tiny-chat", "temperature": 0, "max_tokens": 20, **options}
        return client.chat.completions.create(messages=said(word), stream=True, **options)

    def reply(word):
        return "".join(chunk.choices[0].delta.content or "" for chunk in ask(word))

    with (
        Server(folder, "--threads", 1) as first,
        Server(folder, "--threads", 1) as second,
        balancer(tmp_path, [first, second]) as client,
        ThreadPoolExecutor(4) as threads,
    ):
        # Chunks come through while their replies go on, and leaving reaches the replicas.
        with contextlib.ExitStack() as streams:
            for word in "ab":
                endless = ask(word, max_tokens=None, extra_body={"ignore_eos": True})
                next(streams.enter_context(endless))
            for replica in (first, second):
                replica.wait_for(sequences_running=1)
        for replica in (first, second):
            replica.wait_until_idle()

        replies = threads.map(reply, "abcd" * 10)
        assert next(replies) == expected[0]
        first.process.send_signal(signal.SIGTERM)
        assert list(replies) == (expected * 10)[1:]
        assert first.process.wait() == 0
        assert list(threads.map(reply, "abcd")) == expected
