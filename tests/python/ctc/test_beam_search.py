"""The decoder against a sum over every alignment."""

import itertools
import math
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from firesteel.ctc import Decoder, LanguageModel

ARPA = Path(__file__).parents[2] / "data/ctc/fire.arpa"
UNPRUNED = {"beam_width": 100_000, "beam_threshold": math.inf}
LETTERS = ["<pad>", "<unk>", "|", *"ACDEFHILNRSTÉ"]


def exhaustive(logits, key_of):
    """The log probability of each key that `key_of` gives the labels. The blank is 0."""
    chances = logits.double().softmax(1).tolist()
    totals = defaultdict(float)
    for path in itertools.product(range(logits.shape[1]), repeat=len(logits)):
        labels = tuple(label for label, _ in itertools.groupby(path) if label)
        totals[key_of(labels)] += math.prod(
            row[own] for row, own in zip(chances, path, strict=True)
        )
    return {key: math.log(total) for key, total in totals.items() if total > 0}


def by_words(logits, tokens):
    def words_of(labels):
        text = "".join(tokens[label] for label in labels)
        return tuple(text.replace("|", " ").replace("▁", " ").split())

    return exhaustive(logits, words_of)


def assert_ranks(found, key_of, expected):
    assert {key_of(own): own.score for own in found} == pytest.approx(expected, abs=1e-6)
    assert [own.score for own in found] == pytest.approx(sorted(expected.values(), reverse=True))


def spoken(text, doubts=()):
    """Two frames for each letter, and a blank. A doubt makes another letter a little likelier."""
    logits = torch.zeros(len(text), 3, len(LETTERS))
    for place, letter in enumerate(text):
        logits[place, :2, LETTERS.index(letter)] = logits[place, 2, 0] = 12
    for place, letter in doubts:
        logits[place, :2, LETTERS.index(letter)] = 12.2
    return logits.flatten(0, 1)


@pytest.mark.parametrize("seed", range(12))
def test_it_ranks_every_labelling_as_an_exhaustive_search_does(seed):
    torch.manual_seed(seed)
    logits = torch.randn(seed % 7, 2 + seed % 3) * (0.5 + seed % 4)
    if seed > 8:
        logits[1, seed % 2] = -math.inf
    tokens = list("-abc")[: logits.shape[1]]
    expected = exhaustive(logits, tuple)
    found = Decoder(tokens, **UNPRUNED).decode(logits, 10**9)
    assert_ranks(found, lambda own: tuple(own.tokens), expected)
    assert tuple(Decoder(tokens).decode(logits)[0].tokens) == max(expected, key=expected.get)


@pytest.mark.parametrize("tokens", [["-", "a", "b", "|"], ["-", "▁a", "b", "▁"]])
def test_labellings_with_the_same_words_are_one_transcript(tokens):
    logits = torch.randn(6, 4)
    found = Decoder(tokens, **UNPRUNED).decode(logits, 10**9)
    assert_ranks(found, lambda own: tuple(own.words), by_words(logits, tokens))


@pytest.mark.parametrize("lexicon", [None, ["fir", "Fire", "if"]])
def test_so_it_does_with_a_language_model(lexicon):
    tokens, logits, model = list("-fire|"), torch.randn(6, 6), LanguageModel(ARPA)
    expected = {}
    for words, acoustic in by_words(logits, tokens).items():
        if lexicon and not set(words) <= {"fir", "fire", "if"}:
            continue
        unknown = 0 if lexicon else sum(len(own) for own in words if own not in model.words)
        language = model.score(" ".join(words)) * math.log(10)
        expected[" ".join(words)] = acoustic + 0.7 * language + 1.5 * len(words) - 2 * unknown
    weights = {"language_weight": 0.7, "word_score": 1.5, "unknown_score": -2}
    decoder = Decoder(tokens, lexicon=lexicon, language_model=model, **weights, **UNPRUNED)
    assert_ranks(decoder.decode(logits, 10**9), lambda own: own.text.lower(), expected)


def test_on_a_long_recording_the_score_is_that_of_ctc_loss():
    logits = torch.randn(300, 20) * 8
    [best] = Decoder([*"abcdefghijklmnopqrs", "_"], blank=-1, beam_width=500).decode(logits)
    logs, lengths = logits.double().log_softmax(1), ([300], [len(best.tokens)])
    loss = F.ctc_loss(logs[:, None], torch.tensor([best.tokens]), *lengths, 19, reduction="sum")
    assert -loss - 0.3 < best.acoustic_score <= -loss + 1e-9


def test_the_model_and_the_lexicon_overrule_a_doubtful_letter():
    logits = spoken("|FLINT||AND|STEEL|", doubts=[(15, "A"), (5, "D")])
    assert Decoder(LETTERS).decode(logits)[0].text == "FLIND AND STEAL"
    words = ["flint", "and", "steel", "steal"]
    assert Decoder(LETTERS, lexicon=words).decode(logits)[0].text == "flint and steal"
    [best] = Decoder(LETTERS, language_model=ARPA).decode(logits.bfloat16().requires_grad_())
    assert best.text == "FLINT AND STEEL"
    assert best.frames == [3 * place for place in (*range(1, 7), *range(8, 17))]
    assert best.language_score == pytest.approx(math.log(10) * (-0.9 - 0.1 - 0.05 - 0.05 - 0.35))
    assert Decoder(LETTERS, language_model=ARPA).decode(spoken("THE|CAT"))[0].text == "THE CAT"


def test_the_model_chooses_among_words_that_sound_alike():
    lexicon = ["steal S T I L |", "steel\tS T I L |", "and A N D", "and A N |"]
    decoder = Decoder(LETTERS, lexicon=lexicon, language_model=ARPA)
    assert [own.text for own in decoder.decode(spoken("AN|STIL"), 2)] == ["and steel", "and steal"]
    assert decoder.decode(spoken("STIL|AND"))[0].text == "steal and"


def test_a_recording_that_ends_within_a_word_still_has_an_answer():
    decoder = Decoder(LETTERS, lexicon=["the", "flint"], beam_width=1, beam_threshold=1)
    assert decoder.decode(spoken("THE|FL"))[0].text == "the"


def test_pieces_and_threads_give_what_one_call_gives():
    logits = spoken("THE|FIRE|AND|THE|CAFÉ") + 3 * torch.randn(63, len(LETTERS))
    decoder = Decoder(
        {name: n for n, name in reversed(list(enumerate(LETTERS)))}, language_model=ARPA
    )
    expected, stream = decoder.decode(logits, 5), decoder.stream()
    for end, piece in zip((20, 20, 63), logits.split([20, 0, 43]), strict=True):
        stream.feed(piece.numpy())
        assert stream.best(5) == decoder.decode(logits[:end], 5)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(decoder.decode, [logits] * 6)) == [expected[:1]] * 6


@pytest.mark.parametrize(
    ("frames", "words"),
    [
        (np.zeros((1, 5, 3)), "each recording of a batch alone"),
        (np.zeros((3, 5)), r"\[frames, 3\]"),
        ([[0, 0, 0], [0, math.nan, 0]], "frame 1 holds NaN"),
        ([[-math.inf] * 3], "nothing but -inf"),
        ([[0.2, 0.3, 0.5]], "hold probabilities"),
    ],
)
def test_frames_that_will_not_do(frames, words):
    with pytest.raises(ValueError, match=words):
        Decoder(["-", "a", "b"]).decode(frames)


@pytest.mark.parametrize(
    ("tokens", "settings", "words"),
    [
        (["a", "|", "[PAD]"], {}, r"blank='\[PAD\]' or blank=0"),
        (["-", "a"], {"blank": 2}, "not among the 2 tokens"),
        ({"-": 0, "a": 2}, {}, "numbered from 0 to 1"),
        (["-", "a"], {"beam_width": 0}, "beam_width must be from 1"),
        (["-", "a"], {"language_weight": math.nan}, "language_weight must be"),
        (["-", "a"], {"lexicon": ["a"]}, "no token ends a word"),
        (["-", "x", "|"], {"language_model": ARPA}, "no word that the tokens can spell"),
        (LETTERS, {"lexicon": ["cat"], "language_model": ARPA}, "none of the lexicon's words"),
        (LETTERS, {"lexicon": ["fire F I R E", "", "fur F U R"]}, "line 3: 'u' is no token"),
        (LETTERS, {"lexicon": ["fire,F I R E"]}, "not a comma or a semicolon"),
        (LETTERS, {"lexicon": ["fire F I R E", "fir"]}, "line 2: 'fir' needs the tokens"),
    ],
)
def test_settings_that_will_not_do(tokens, settings, words):
    with pytest.raises(ValueError, match=words):
        Decoder(tokens, **settings)


def test_a_lexicon_as_windows_saves_it(tmp_path):
    path = tmp_path / "words.txt"
    path.write_bytes("cafe\u0301 \r\n\r\nthe\r\nfjord".encode("utf-8-sig"))
    with pytest.warns(UserWarning, match=r"cannot spell 1 words, such as \['fjord'\]"):
        decoder = Decoder(LETTERS, lexicon=path, language_model=ARPA)
    [best] = decoder.decode(spoken("THE|CAFÉ"))
    assert best.text == "the cafe\u0301"
    assert best.language_score == pytest.approx(
        math.log(10) * LanguageModel(ARPA).score("the café")
    )
    path.write_text("the", encoding="utf-16")
    with pytest.raises(ValueError, match="not UTF-8"):
        Decoder(LETTERS, lexicon=path)
