"""Beam search over the frames of a CTC model. docs/ctc.md is the manual. It needs no PyTorch."""

from firesteel.ctc._decoder import Decoder, Hypothesis, Stream
from firesteel.ctc._language_model import LanguageModel

__all__ = ["Decoder", "Hypothesis", "LanguageModel", "Stream"]
