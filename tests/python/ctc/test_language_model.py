"""ARPA and KenLM files.

KenLM 0.3.0 wrote the binaries from fire.arpa, with `build_binary probing` and `build_binary trie`.
"""

import gzip
import itertools
import os
from pathlib import Path

import pytest

from firesteel.ctc import LanguageModel

DATA = Path(__file__).parents[2] / "data/ctc"
ARPA = (DATA / "fire.arpa").read_bytes()
BINARY = (DATA / "fire.bin").read_bytes()

# As kenlm.Model.score gives them.
SCORES = {
    "": -1.3,
    "the fire": -0.65,
    "flint and steel": -1.45,
    "the steel and the fir": -6.25,
    "ash and café steal": -8.4,
    "the steel fire": -2.9,
}


def load(tmp_path, contents):
    (tmp_path / "model").write_bytes(contents)
    return LanguageModel(tmp_path / "model")


@pytest.mark.parametrize(
    "contents",
    [
        ARPA,
        BINARY,
        b"\xef\xbb\xbf" + ARPA.replace(b"\n", b" \r\n").rstrip(),
        b"Made with a toolkit that signs its work.\n\n" + ARPA.replace(b"\t", b"  "),
        ARPA.replace(b"\n\n", b"\n").replace(b"ngram 1=", b"ngram  1=   ").replace(b"unk", b"UNK"),
        ARPA.replace(b"-99", b"-inf").replace(b"-0.35\n", b"-3.5E-01\n").replace(b"\t0.", b"\t+."),
    ],
    ids=["arpa", "binary", "windows", "remarks", "other_toolkit", "numbers"],
)
def test_scores_are_those_of_kenlm(contents, tmp_path):
    model = load(tmp_path, contents)
    assert (model.order, model.words[0], model.words[-1]) == (3, "<unk>", "café")
    assert {own: model.score(own) for own in SCORES} == pytest.approx(SCORES, abs=1e-5)
    assert model.score("the fire", bos=False, eos=False) == pytest.approx(-0.8 - 0.4)


def test_the_binary_and_the_text_agree_on_every_three_words():
    text, binary = LanguageModel(DATA / "fire.arpa"), LanguageModel(DATA / "fire.bin")
    for sentence in map(" ".join, itertools.product(text.words, repeat=3)):
        assert binary.score(sentence) == text.score(sentence)


def test_pruned_models_unigram_models_and_those_without_unknown_words(tmp_path):
    pruned = ARPA.replace(b"2=9", b"2=8").replace(b"-0.5\tand steel\t-0.05\n", b"")
    assert load(tmp_path, pruned).score("flint and steel") == pytest.approx(
        -0.9 - 0.1 - 0.05 - 0.35
    )
    model = load(tmp_path, b"\\data\\\nngram 1=2\n\\1-grams:\n-1 </s>\n-2 fire\n\\end\\\n")
    assert (model.order, model.score("fire fire"), model.score("ash")) == (1, -5, -101)


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"", "it is empty"),
        (b"fire F I R E |\n", "a text file, not a KenLM binary or an ARPA model"),
        (gzip.compress(ARPA), "compressed with gzip.*Unpack it first"),
        (ARPA.decode().encode("utf-16"), "UTF-16"),
        ((DATA / "fire.trie").read_bytes(), "of the kind 'trie'.*build_binary probing"),
        (BINARY.replace(b"version 5", b"version 4"), "another version"),
        (ARPA[: ARPA.index(b"-0.2\tthe fire </s>")], "cut short"),
        (ARPA.replace(b"2=9", b"2=10"), "promises 10 2-grams, not 9"),
        (ARPA.replace(b"2=9", b"2=8"), "promises only 8"),
        (ARPA.replace(b"2=9", b"2=99999999999"), "too short for so many"),
        (ARPA.replace(b"-1.1", b"-1,1"), r"line 11 \(-1,1 fire -0.3\): a number is wrong"),
        (ARPA.replace(b"-1.1", b"nan"), "a logarithm"),
        (ARPA.replace(b"-1.1", b"0.1"), "cannot be positive"),
        (ARPA.replace(b"\tfir\t", b"\tfire\t"), "listed twice"),
        (ARPA.replace(b"and the", b"the fire"), "listed twice"),
        (ARPA.replace(b"and the", b"and ash"), "word 2 is not among the 1-grams"),
        (ARPA + ARPA, "a second model"),
    ],
    ids=lambda own: own if isinstance(own, str) else "",
)
def test_files_that_will_not_do(contents, words, tmp_path):
    with pytest.raises(ValueError, match=f"model: .*{words}"):
        load(tmp_path, contents)


def test_a_damaged_binary_is_refused_or_gives_numbers(tmp_path):
    for length in range(0, len(BINARY), 7):
        with pytest.raises(ValueError, match="model: "):
            load(tmp_path, BINARY[:length])
    refusals = 0
    for place in range(80, 144):
        try:
            load(tmp_path, BINARY[:place] + b"\x7f" + BINARY[place + 1 :]).score("the fire and ash")
        except ValueError:
            refusals += 1
    assert refusals > 40


def test_a_mapped_file_that_changes_is_not_read(tmp_path):
    model = load(tmp_path, BINARY)
    os.truncate(tmp_path / "model", 0)
    with pytest.raises(RuntimeError, match="written after it was opened"):
        model.score("fire")
    with pytest.raises(FileNotFoundError):
        LanguageModel(tmp_path / "missing")
