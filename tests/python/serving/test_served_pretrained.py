"""Downloads real models. test_openai_protocol.py has the same on a tiny one."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import torch
import transformers
from serving.tiny import said

from benchmarks.serving import Server
from firesteel.llm._command import main

NEW_TOKENS = 48
PROMPTS = [
    "To light a fire, you first",
    "What is the capital of France?",
    "Write a Python function that reverses a list.",
    "火を起こすには、まず",
    "Repeat these emoji: 🔥🪵🏕️🔥🪵🏕️",
    "1, 1, 2, 3, 5, 8,",
    "Traduis en français : the summer was very hot",
    "Flint and steel have made fire since the Iron Age. " * 30 + "Who used them?",
    "Flint and steel have made fire since the Iron Age. " * 30 + "How do they work?",
]


@pytest.mark.long
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_greedy_text_is_eagers_alone_and_among_nine_streams(name, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    options = {"model": name, "max_tokens": NEW_TOKENS, "temperature": 0}

    def eager(prompt):
        tokens = tokenizer.encode(prompt)
        if tokenizer.chat_template:
            tokens = tokenizer.apply_chat_template(
                said(prompt), add_generation_prompt=True, return_dict=False
            )
        whole = model.generate(torch.tensor([tokens]), max_new_tokens=NEW_TOKENS, do_sample=False)
        return tokenizer.decode(whole[0, len(tokens) :], skip_special_tokens=True)

    def whole(prompt):
        if not tokenizer.chat_template:
            return client.completions.create(prompt=prompt, **options).choices[0].text
        reply = client.chat.completions.create(messages=said(prompt), **options)
        return reply.choices[0].message.content

    def streamed(prompt):
        if not tokenizer.chat_template:
            chunks = client.completions.create(prompt=prompt, stream=True, **options)
            return "".join(chunk.choices[0].text for chunk in chunks)
        chunks = client.chat.completions.create(messages=said(prompt), stream=True, **options)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    expected = list(map(eager, PROMPTS))
    main(["export", name, "--output", str(tmp_path / "model")])
    with Server(tmp_path / "model") as server, ThreadPoolExecutor(9) as threads:
        client = openai.OpenAI(base_url=server.url, api_key="none", max_retries=0)
        assert list(threads.map(streamed, PROMPTS)) == expected
        # In fewer steps than two such streams would take in turn, so they did run together.
        assert server.metrics()["firesteel_steps_total"] < 2 * NEW_TOKENS
        assert list(map(whole, PROMPTS)) == expected


@pytest.mark.long
def test_embeddings_are_eagers_on_a_pretrained_model(tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name).requires_grad_(False)
    main(["export", name, "--output", str(tmp_path / "model")])
    with Server(tmp_path / "model") as server:
        client = openai.OpenAI(base_url=server.url, api_key="none", max_retries=0)
        reply = client.embeddings.create(model=name, input=PROMPTS, extra_body={"truncate": True})
    for prompt, item in zip(PROMPTS, reply.data, strict=True):
        tokens = tokenizer(prompt, truncation=True, max_length=256, return_tensors="pt")
        expected = torch.nn.functional.normalize(model(**tokens).last_hidden_state.mean(1))[0]
        torch.testing.assert_close(torch.tensor(item.embedding), expected)
