"""An n-gram model of words."""

import functools
import os

from firesteel._core.ctc import NgramModel


class LanguageModel:
    """Loads ARPA text or a KenLM binary. Several decoders and threads may share one."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        os.stat(path)  # For the usual OSError.
        self.native = NgramModel.load(os.fsencode(path))

    @property
    def order(self) -> int:
        return self.native.order

    @functools.cached_property
    def words(self) -> list[str]:
        """The first is always <unk>."""
        try:
            return [word.decode() for word in self.native.words()]
        except UnicodeDecodeError as error:
            raise ValueError(
                f"{self.path}: the word {error.object!r} is not UTF-8. Convert the ARPA file"
            ) from None

    def score(self, sentence: str, bos: bool = True, eos: bool = True) -> float:
        """The log10 of its probability, as kenlm gives it: from <s>, and with </s>."""
        return self.native.score(sentence.split() + ["</s>"] * eos, bool(bos))
