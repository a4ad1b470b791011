import openai
import pytest
from serving.tiny import exported

from benchmarks.serving import Server
from firesteel.llm import Engine


@pytest.fixture(scope="session")
def folder(private_cache):
    return exported("tiny-chat")


@pytest.fixture(scope="module")
def engine(folder):
    with Engine(folder, threads=1) as opened:
        yield opened


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder, "--threads", 1, "--log-requests") as running:
        yield running
        assert "A request failed" not in running.log()
        assert "Traceback" not in running.log()


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(
        base_url=server.url, api_key="none", max_retries=0, _strict_response_validation=True
    ) as opened:
        yield opened
