"""The decoder, and one search with it."""

import math
import operator
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firesteel._core import ctc as _native
from firesteel.ctc._language_model import LanguageModel
from firesteel.ctc._vocabulary import LexiconSource, Tokens, list_words

_MOST_BEAM_WIDTH = 100_000
# Between two native calls, Ctrl-C gets its turn.
_HYPOTHESES_IN_A_CALL = 100_000


@dataclass(frozen=True)
class Hypothesis:
    """Scores are natural logarithms."""

    words: list[str]
    tokens: list[int]
    """Without blanks and repeats, and with at most one separator between two words."""
    frames: list[int]
    """Where each token starts."""
    score: float
    acoustic_score: float
    language_score: float
    """The language model's, before its weight."""

    @property
    def text(self) -> str:
        return " ".join(self.words)


class Decoder:
    """Finds the likeliest transcripts. Any number of threads may use one."""

    def __init__(
        self,
        tokens: Sequence[str] | Mapping[str, int],
        *,
        blank: int | str | None = None,
        separator: str = "|",
        lexicon: LexiconSource | None = None,
        language_model: LanguageModel | str | os.PathLike[str] | None = None,
        beam_width: int = 64,
        beam_threshold: float = 25.0,
        language_weight: float = 0.5,
        word_score: float = 0.0,
        unknown_score: float = -1.0,
    ) -> None:
        self._beam_width = operator.index(beam_width)
        for name, value, is_right, wanted in (
            ("beam_width", beam_width, 0 < beam_width <= _MOST_BEAM_WIDTH, "from 1 to 100000"),
            ("beam_threshold", beam_threshold, beam_threshold >= 0, "0 or more"),
            ("language_weight", language_weight, 0 <= language_weight < math.inf, "0 or more"),
            ("word_score", word_score, math.isfinite(word_score), "finite"),
            ("unknown_score", unknown_score, -math.inf < unknown_score <= 0, "0 or less"),
        ):
            if not is_right:
                raise ValueError(f"{name} must be {wanted}, not {value}")
        self._tokens = Tokens(tokens, blank, separator)
        model = language_model
        if model is not None and not isinstance(model, LanguageModel):
            model = LanguageModel(model)
        words = list_words(self._tokens, lexicon, model)
        self._lexicon = None if lexicon is None else words.texts
        self._native = _native.Decoder(
            list(zip(words.token_spellings, self._tokens.starts_word, strict=True)),
            self._tokens.blank,
            words.entries,
            None if model is None else model.native,
            _native.Settings(
                self._beam_width,
                beam_threshold,
                language_weight,
                word_score,
                unknown_score if model else 0,
                lexicon is None,
            ),
        )

    def decode(self, frames: Any, count: int = 1) -> list[Hypothesis]:
        """Up to `count` transcripts, the best first, from logits of shape [frames, tokens]."""
        stream = self.stream()
        stream.feed(frames)
        return stream.best(count)

    def stream(self) -> "Stream":
        """A search that takes its frames piece by piece."""
        return Stream(self)


class Stream:
    def __init__(self, decoder: Decoder) -> None:
        self._tokens, self._lexicon = decoder._tokens, decoder._lexicon
        self._step = max(_HYPOTHESES_IN_A_CALL // decoder._beam_width, 1)
        self._search = _native.BeamSearch(decoder._native)
        self._lock = threading.Lock()

    def feed(self, frames: Any) -> None:
        """Takes a tensor or an array [frames, tokens] of logits or log probabilities."""
        logits = _as_logits(frames, len(self._tokens.names))
        with self._lock:
            for start in range(0, len(logits), self._step):
                self._search.feed(logits[start : start + self._step])

    def best(self, count: int = 1) -> list[Hypothesis]:
        """What `decode` gives for the frames so far. More may follow."""
        if operator.index(count) < 1:
            raise ValueError(f"count must be 1 or more, not {count}")
        with self._lock:
            found = self._search.best(min(count, 2**62))
        return [Hypothesis(self._words_of(own[0], own[1]), *own[1:]) for own in found]

    def _words_of(self, words: list[int], tokens: list[int]) -> list[str]:
        if self._lexicon is None:
            return self._tokens.join(tokens)
        return [self._lexicon[word] for word in words]


def _as_logits(frames: Any, width: int) -> NDArray[np.float32]:
    if hasattr(frames, "detach"):
        frames = frames.detach().float().cpu().numpy()
    logits = np.ascontiguousarray(frames, dtype=np.float32)
    if logits.ndim != 2 or logits.shape[1] != width:
        advice = ". Decode each recording of a batch alone" if logits.ndim == 3 else ""
        raise ValueError(
            f"the frames must have the shape [frames, {width}], with a column for each token, "
            f"not {list(logits.shape)}{advice}"
        )
    is_usable = np.isfinite(logits.max(axis=1))
    if not is_usable.all():
        raise ValueError(f"frame {is_usable.argmin()} holds NaN or +inf, or nothing but -inf")
    if logits.size and logits.min() >= 0 and np.allclose(logits.sum(axis=1), 1, atol=1e-2):
        raise ValueError("the frames hold probabilities. Pass the logits, or the logarithms")
    return logits
