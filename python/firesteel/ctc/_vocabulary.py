"""The acoustic model's tokens, and how they spell the words of a lexicon or a language model."""

import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from firesteel.ctc._language_model import LanguageModel

LexiconSource = str | os.PathLike[str] | Iterable[str]

_WORD_START = "\N{LOWER ONE EIGHTH BLOCK}"  # SentencePiece's mark.
_BLANKS = ("<pad>", "[pad]", "<blank>", "<blk>", "<ctc_blank>")
_MARKERS = ("<unk>", "<s>", "</s>")


class Tokens:
    def __init__(
        self, tokens: Sequence[str] | Mapping[str, int], blank: int | str | None, separator: str
    ) -> None:
        if isinstance(tokens, Mapping):
            if set(tokens.values()) != set(range(len(tokens))):
                raise ValueError(f"the tokens must be numbered from 0 to {len(tokens) - 1}")
            tokens = sorted(tokens, key=tokens.__getitem__)
        if isinstance(tokens, str) or not tokens or not all(isinstance(own, str) for own in tokens):
            raise TypeError("tokens must be a list of strings, or a dict from each to its number")
        self.names = list(tokens)
        self.blank = _find_blank(self.names, blank)
        self.texts = [
            "" if name in (separator, " ") else name.removeprefix(_WORD_START) for name in tokens
        ]
        self.starts_word = [text != name for text, name in zip(self.texts, tokens, strict=True)]
        self.texts[self.blank], self.starts_word[self.blank] = "", False

        # Those such as <unk> say nothing of the alphabet's case.
        plain = "".join(text for text in self.texts if len(text) == 1 or text[:1] not in "<[")
        self._has_one_case = plain in (plain.lower(), plain.upper())

    def fold(self, text: str) -> str:
        """The same for texts that these tokens cannot tell apart."""
        return unicodedata.normalize("NFD", text.lower() if self._has_one_case else text)

    def join(self, numbers: Iterable[int]) -> list[str]:
        """The words that they spell."""
        words: list[str] = []
        for number in numbers:
            if not words or (self.starts_word[number] and words[-1]):
                words.append("")
            words[-1] += self.texts[number]
        return words


def _find_blank(names: list[str], blank: int | str | None) -> int:
    if blank is None:
        likely = [name for name in names if name.lower() in _BLANKS]
        if likely and names[0] not in likely:
            raise ValueError(f"say which token is the blank: blank={likely[0]!r} or blank=0")
        return 0
    if blank in names:
        return names.index(str(blank))
    if isinstance(blank, str) or not -len(names) <= blank < len(names):
        raise ValueError(f"the blank {blank!r} is not among the {len(names)} tokens")
    return int(blank) % len(names)


class Words(NamedTuple):
    """As the native decoder takes them. A spelling is of code points, or of tokens' numbers."""

    texts: list[str]
    entries: list[tuple[list[int], int, int]]
    token_spellings: list[list[int]]


def list_words(tokens: Tokens, lexicon: LexiconSource | None, model: LanguageModel | None) -> Words:
    by_letters = [list(map(ord, tokens.fold(text))) for text in tokens.texts]
    if lexicon is None and model is None:
        return Words([], [], by_letters)
    if not any(tokens.starts_word):
        raise ValueError("no token ends a word, as a lexicon or a model needs: pass `separator`")
    if lexicon is None:
        assert model is not None
        # Of "The" and "the", tokens of one case can write only one.
        best: dict[str, int] = {}
        for number, word in enumerate(model.words):
            rival = best.setdefault(tokens.fold(word), number)
            if rival != number and _alone(model, word) > _alone(model, model.words[rival]):
                best[tokens.fold(word)] = number
        spelled = _spell_by_letters(tokens, [model.words[own] for own in best.values()], model.path)
    else:
        name, lines = _read_lexicon(lexicon)
        if any(len(fields) > 1 for _, fields in lines):
            spelled = _spell_by_tokens(tokens, lines, name)
            by_letters = [[number] if text else [] for number, text in enumerate(tokens.texts)]
        else:
            words = [fields[0] for _, fields in lines]
            spelled = _spell_by_letters(tokens, words, name)
            if lost := sorted(set(words).difference(_MARKERS, (word for word, _ in spelled))):
                message = f"{name}: the tokens cannot spell {len(lost)} words, such as {lost[:3]}"
                warnings.warn(message, stacklevel=3)

    numbers = {word: n for n, word in enumerate(dict.fromkeys(word for word, _ in spelled))}
    in_model = _find_in_model(list(numbers), model)
    entries = [(spelling, numbers[word], in_model[numbers[word]]) for word, spelling in spelled]
    return Words(list(numbers), entries, by_letters)


def _alone(model: LanguageModel, word: str) -> float:
    return model.native.score([word], False)


def _read_lexicon(source: LexiconSource) -> tuple[str, list[tuple[int, list[str]]]]:
    """Its name, and the number and the fields of each line."""
    name = "the lexicon"
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        try:
            source = Path(source).read_text(encoding="utf-8-sig").split("\n")
        except UnicodeDecodeError as error:
            raise ValueError(f"{name} is not UTF-8 text: {error}") from None
    return name, [(n, fields) for n, line in enumerate(source, 1) if (fields := line.split())]


def _spell_by_letters(tokens: Tokens, words: list[str], name: str) -> list[tuple[str, list[int]]]:
    alphabet = set(tokens.fold("".join(text for text in tokens.texts if text not in _MARKERS)))
    spelled = [
        (word, list(map(ord, folded)))
        for word in words
        if word not in _MARKERS and alphabet.issuperset(folded := tokens.fold(word))
    ]
    if not spelled:
        raise ValueError(f"{name} has no word that the tokens can spell")
    return spelled


def _spell_by_tokens(
    tokens: Tokens, lines: list[tuple[int, list[str]]], name: str
) -> list[tuple[str, list[int]]]:
    numbered = [(own, number) for number, own in enumerate(tokens.names) if number != tokens.blank]
    numbers = {tokens.fold(own): number for own, number in numbered} | dict(numbered)
    if all(re.search(".[,;].", fields[0]) for _, fields in lines):
        raise ValueError(f"{name}: put spaces or a tab after each word, not a comma or a semicolon")
    spelled = []
    for line, (word, *pieces) in lines:
        try:
            spelling = [numbers[own if own in numbers else tokens.fold(own)] for own in pieces]
        except KeyError as error:
            raise ValueError(
                f"{name}, line {line}: {error} is no token. A line is one word, and then perhaps "
                "its tokens with spaces between them"
            ) from None
        while spelling and not tokens.texts[spelling[-1]]:
            spelling.pop()
        if not spelling or any(tokens.starts_word[own] for own in spelling[1:]):
            raise ValueError(
                f"{name}, line {line}: {word!r} needs the tokens of one word, as other lines have"
            )
        spelled.append((word, [own for own in spelling if tokens.texts[own]]))
    return spelled


def _find_in_model(words: list[str], model: LanguageModel | None) -> list[int]:
    """Each word's number there, if need be in another case. That of an unknown word is 0."""
    if model is None:
        return [0] * len(words)

    def loosely(word: str) -> str:
        return unicodedata.normalize("NFD", word.lower())

    exact = {word: number for number, word in enumerate(model.words)}
    loose = {loosely(word): number for word, number in exact.items()}
    numbers = [exact.get(word) or loose.get(loosely(word), 0) for word in words]
    if not any(numbers):
        raise ValueError(f"{model.path} has none of the lexicon's words, such as {words[0]!r}")
    return numbers
