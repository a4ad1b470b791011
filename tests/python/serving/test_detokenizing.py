"""Tokens to text, against the library's decoding of the whole, for each kind of vocabulary."""

import random

import pytest
import tokenizers
from serving.tiny import PROSE, SPECIAL, byte_level_tokenizer
from tokenizers import decoders, models, pre_tokenizers, trainers

from firesteel.llm._continuation import StopStrings
from firesteel.llm._tokenizer import Detokenizer, Tokenizer

TEXTS = [*PROSE, "a  b\n\n\tc ", "火 and 🔥🔥, é́ \ufffd\ufffd the end", "<0x41> Ġ ▁"]


def trained(model, trainer, pre_tokenizer, decoder, **options):
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizer, decoder
    tokenizer.train_from_iterator(PROSE, trainer(vocab_size=90, show_progress=False, **options))
    return tokenizer


def with_byte_fallback():
    """As in Llama 2, Phi-3 and Gemma."""
    names = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *"▁the", "▁t", "he", "▁the"]
    vocabulary = {name: token for token, name in enumerate([*names, "\ufffd"])}
    merges = [("▁", "t"), ("h", "e"), ("▁t", "he")]
    tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
    return tokenizer


VOCABULARIES = {
    "byte level": byte_level_tokenizer,
    "byte fallback": with_byte_fallback,
    "metaspace": lambda: trained(
        models.BPE(), trainers.BpeTrainer, pre_tokenizers.Metaspace(), decoders.Metaspace()
    ),
    "word piece": lambda: trained(
        models.WordPiece(),
        trainers.WordPieceTrainer,
        pre_tokenizers.Whitespace(),
        decoders.WordPiece(),
        special_tokens=["[UNK]"],
    ),
    "end of word": lambda: trained(
        models.BPE(),
        trainers.BpeTrainer,
        pre_tokenizers.Whitespace(),
        decoders.BPEDecoder(),
        end_of_word_suffix="</w>",
    ),
}


def load(backend):
    return Tokenizer(backend.to_str().encode())


def pieces_of(tokenizer, tokens, after=()):
    detokenizer = Detokenizer(tokenizer, after)
    return [*map(detokenizer.add, tokens), detokenizer.finish()]


@pytest.mark.parametrize("kind", VOCABULARIES)
def test_the_pieces_add_up_to_the_text(kind):
    backend = VOCABULARIES[kind]()
    for text in TEXTS:
        tokens = backend.encode(text).ids
        assert "".join(pieces_of(load(backend), tokens)) == backend.decode(tokens)


@pytest.mark.parametrize("kind", VOCABULARIES)
def test_a_continuation_keeps_the_space_after_its_prompt(kind):
    backend = VOCABULARIES[kind]()
    tokens = backend.encode(PROSE[0]).ids
    for cut in range(len(tokens)):
        rest = "".join(pieces_of(load(backend), tokens[cut:], after=tokens[:cut]))
        assert backend.decode(tokens[:cut]) + rest == backend.decode(tokens)


def test_any_tokens_at_all_decode_as_in_the_library():
    backend, draw = byte_level_tokenizer(), random.Random(0)
    tokenizer = load(backend)
    for _ in range(300):
        tokens = draw.choices(range(backend.get_vocab_size() + 5), k=40)
        assert "".join(pieces_of(tokenizer, tokens)) == backend.decode(tokens)


@pytest.mark.parametrize("kind", ["byte level", "byte fallback"])
def test_a_character_comes_with_its_last_byte(kind):
    backend = VOCABULARIES[kind]()
    tokens = backend.encode("t€").ids[-3:]
    assert pieces_of(load(backend), tokens) == ["", "", "€", ""]
    assert pieces_of(load(backend), tokens[:2]) == ["", "", "\ufffd"]


def test_the_work_for_a_token_does_not_grow_in_a_run_of_broken_characters():
    tokenizer = load(backend := byte_level_tokenizer())
    lengths = []

    class Counting:
        id_to_token = backend.id_to_token

        def decode(self, tokens):
            lengths.append(len(tokens))
            return backend.decode(tokens)

    tokenizer.backend = Counting()
    tokens = backend.encode("€").ids[-1:] * 500 + [0] * 500 + backend.encode("a" * 500).ids
    assert "".join(pieces_of(tokenizer, tokens)) == "\ufffd" * 500 + "a" * 500
    assert sum(lengths) <= 4 * len(tokens)


def test_stop_strings_are_found_however_the_text_is_cut():
    draw = random.Random(0)
    for _ in range(2000):
        stops = ["".join(draw.choices("abc", k=draw.randint(1, 5))) for _ in range(2)]
        finder, text, shown = StopStrings(stops), "", ""
        while len(text) < 20 and not finder.found:
            piece = "".join(draw.choices("abc", k=draw.randint(0, 3)))
            text, shown = text + piece, shown + finder.add(piece)
            assert not finder.held or any(stop.startswith(finder.held) for stop in stops)
        places = [text.find(stop) for stop in stops if stop in text]
        assert finder.found == bool(places)
        assert shown + finder.held == text[: min(places, default=None)]
