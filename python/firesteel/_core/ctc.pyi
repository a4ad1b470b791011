"""The sources are in src/ctc. Nothing here checks its arguments: firesteel.ctc does."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

# Words, tokens, frames, and the whole, the acoustic and the model's score.
Found: TypeAlias = tuple[list[int], list[int], list[int], float, float, float]

class NgramModel:
    @staticmethod
    def load(path: bytes, /) -> NgramModel: ...
    @property
    def order(self) -> int: ...
    def words(self) -> list[bytes]: ...
    def score(self, words: list[str], starts_sentence: bool, /) -> float: ...

class Settings:
    def __init__(
        self,
        beam_width: int,
        beam_threshold: float,
        model_weight: float,
        word_score: float,
        unknown_score: float,
        allows_unknown_words: bool,
        /,
    ) -> None: ...

class Decoder:
    def __init__(
        self,
        tokens: list[tuple[list[int], bool]],
        blank: int,
        lexicon: list[tuple[list[int], int, int]],
        model: NgramModel | None,
        settings: Settings,
        /,
    ) -> None: ...

class BeamSearch:
    def __init__(self, decoder: Decoder, /) -> None: ...
    def feed(self, frames: NDArray[np.float32], /) -> None: ...
    def best(self, count: int, /) -> list[Found]: ...
