import numpy
import openai
import pytest
from serving.tiny import eager_embedding, embedding_parts, exported, said

from firesteel.llm import Engine, PromptTooLong

MODEL = "tiny-embedding"
TEXTS = ["Flint", "strike the steel", ""]
LONG_TEXT = "tinder " * 10


@pytest.fixture(scope="module")
def folder(private_cache):
    return exported(MODEL)


def assert_eagers(vectors, texts):
    numpy.testing.assert_allclose(vectors, list(map(eager_embedding, texts)), atol=1e-5)


# Left to itself, the client asks for base64, and decodes it.
@pytest.mark.parametrize("options", [{}, {"encoding_format": "float", "dimensions": 16}])
def test_embeddings_are_eagers(server, options):
    with openai.OpenAI(base_url=server.url, api_key="none") as client:
        tokens = embedding_parts()[1](TEXTS).input_ids
        for given, texts in (TEXTS, TEXTS), (tokens, TEXTS), (TEXTS[0], TEXTS[:1]):
            reply = client.embeddings.create(model=MODEL, input=given, **options)
            assert_eagers([item.embedding for item in reply.data], texts)
        assert reply.usage.prompt_tokens == reply.usage.total_tokens == len(tokens[0])


def test_a_batch_of_many_turns_keeps_its_order(client):
    reply = client.embeddings.create(model=MODEL, input=TEXTS * 100, encoding_format="float")
    assert [item.index for item in reply.data] == list(range(300))
    assert_eagers([item.embedding for item in reply.data[-3:]], TEXTS)


def test_too_long_a_text_is_refused_unless_it_may_be_cut(client):
    options = {"model": MODEL, "input": ["a", LONG_TEXT], "encoding_format": "float"}
    with pytest.raises(openai.BadRequestError) as refusal:
        client.embeddings.create(**options)
    assert (refusal.value.param, refusal.value.code) == ("input[1]", "context_length_exceeded")
    reply = client.embeddings.create(**options, extra_body={"truncate": True})
    assert_eagers([item.embedding for item in reply.data], options["input"])


def test_what_the_model_cannot_do_is_refused(client):
    with pytest.raises(openai.BadRequestError, match="'dimensions' is supported only as 16"):
        client.embeddings.create(model=MODEL, input="a", dimensions=8)
    with pytest.raises(openai.BadRequestError, match="only gives embeddings"):
        client.chat.completions.create(model=MODEL, messages=said("a"))


def test_python_gets_an_array(folder):
    with Engine(folder, threads=1) as engine:
        assert_eagers(engine.embed(TEXTS), TEXTS)
        assert_eagers([engine.embed(LONG_TEXT, truncate=True)], [LONG_TEXT])
        assert engine.embed([]).shape == (0, 16)
        with pytest.raises(PromptTooLong):
            engine.embed([LONG_TEXT])
