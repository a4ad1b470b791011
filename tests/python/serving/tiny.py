"""Tiny random models with real tokenizers. Each is exported once for all of pytest's workers."""

import fcntl
import functools
import json
import os
from pathlib import Path

import tokenizers
import torch
import transformers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

SPECIAL = ["<s>", "<|im_start|>", "<|im_end|>"]
START, TURN, END = range(3)
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{% if message.role == 'system' and not loop.first %}"
    "{{ raise_exception('the system speaks first') }}{% endif %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{{ prefill }}{% endif %}"
)
PROSE = [
    "Strike the steel against the flint, and catch the spark in dry tinder.",
    "The user asks the assistant how a fire is lit; the system answers at the café.",
]
# To fill it takes far longer than any test waits, so a request without a limit is still running.
CONTEXT = 1 << 17


def byte_level_tokenizer():
    """As in GPT-2 and Llama 3."""
    tokenizer = tokenizers.Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=340, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([*PROSE, "火 🔥 " * 2], trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", START)])
    return tokenizer


@functools.cache
def chat_tokenizer():
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=byte_level_tokenizer(),
        bos_token="<s>",
        eos_token="<|im_end|>",
        chat_template=TEMPLATE,
    )


@functools.cache
def chat_model():
    config = transformers.LlamaConfig(
        vocab_size=352,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        max_position_embeddings=CONTEXT,
        initializer_range=0.2,
        bos_token_id=START,
        eos_token_id=END,
    )
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return transformers.LlamaForCausalLM(config).eval().requires_grad_(False)


def eager_tokens(prompt, count):
    tokens = torch.tensor([prompt])
    options = {"max_new_tokens": count, "do_sample": False, "pad_token_id": END}
    whole = chat_model().generate(tokens, attention_mask=torch.ones_like(tokens), **options)
    return whole[0, len(prompt) :].tolist()


def eager_text(prompt, count):
    return chat_tokenizer().decode(eager_tokens(prompt, count), skip_special_tokens=True)


def eager_logprobs(tokens):
    """Row i is the distribution of token i + 1."""
    return chat_model()(torch.tensor([tokens])).logits[0].log_softmax(-1)


def chat_prompt(messages, **options):
    return chat_tokenizer().apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False, **options
    )


def said(text):
    return [{"role": "user", "content": text}]


@functools.cache
def embedding_parts():
    letters = "abcdefghijklmnopqrstuvwxyz"
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *letters, *(f"##{letter}" for letter in letters)]
    backend = tokenizers.Tokenizer(models.WordPiece({name: i for i, name in enumerate(names)}))
    backend.normalizer = normalizers.BertNormalizer()
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    config = transformers.BertConfig(
        vocab_size=len(names),
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=32,
    )
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = transformers.BertModel(config).eval().requires_grad_(False)
    return model, transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="[PAD]")


def eager_embedding(text):
    model, tokenizer = embedding_parts()
    tokens = tokenizer(text, truncation=True, max_length=32, return_tensors="pt").input_ids
    return torch.nn.functional.normalize(model(tokens).last_hidden_state.mean(1))[0].numpy()


def _save_chat(folder):
    for part in (chat_model(), chat_tokenizer()):
        part.save_pretrained(folder)


def _save_embedding(folder):
    """As sentence-transformers lays it out."""
    for part in embedding_parts():
        part.save_pretrained(folder)
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    files = {
        "modules.json": [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for i, (path, kind) in enumerate(kinds.items())
        ],
        "sentence_bert_config.json": {"max_seq_length": 32, "do_lower_case": False},
        "1_Pooling/config.json": {"word_embedding_dimension": 16, "pooling_mode_mean_tokens": True},
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))


def exported(name):
    """The folder of "tiny-chat" or "tiny-embedding", written by the command."""
    from firesteel.llm._command import main

    # conftest.py puts the cache in the worker's temporary folder, whose parent all workers share.
    own = Path(os.environ["FIRESTEEL_CACHE_DIR"]).parent
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    source, folder = shared / "sources" / name, shared / f"{name}-exported"
    with open(shared / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            {"tiny-chat": _save_chat, "tiny-embedding": _save_embedding}[name](source)
            main(["export", str(source), "--output", str(folder)])
    return folder
